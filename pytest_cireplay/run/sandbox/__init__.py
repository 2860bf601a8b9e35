"""Runs a cell's commands under bubblewrap, in a container, or unconfined. `api.py` has the contract."""
