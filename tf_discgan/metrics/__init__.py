"""Metrics computed from features, one per module. `table.py` registers them."""
