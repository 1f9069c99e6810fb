"""What must outlast the gateway and be shared by its replicas: grants, accounts, pins and quotas."""
