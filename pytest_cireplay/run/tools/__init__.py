"""Finds or fetches the interpreters, uv and the other programs that a cell is given."""
