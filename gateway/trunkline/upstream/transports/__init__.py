"""The ways to reach a server: stdio, Streamable HTTP and HTTP+SSE."""
