"""The merged catalog, and the way from an exposed name to a server."""
