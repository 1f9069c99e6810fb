"""A REST service as a server: each operation of its OpenAPI description is a tool."""
