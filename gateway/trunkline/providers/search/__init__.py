"""Tool search: the few tools that stand in for a large catalog, and the ranking behind them."""
