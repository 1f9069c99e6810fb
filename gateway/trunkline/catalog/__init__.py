"""The merged catalog: what each caller sees, and where each name and URI leads."""
