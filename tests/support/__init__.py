"""What the tests share: ways to start the gateway, and servers to put behind it."""
