"""Measures Trunkline beside a direct connection and other gateways: `python -m benchmarks`."""
