"""Where each client keeps its rules, and how it writes them. One module a client."""
