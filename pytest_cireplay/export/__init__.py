"""Writes plans as standalone files."""
