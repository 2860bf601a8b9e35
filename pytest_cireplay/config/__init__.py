"""Reads the user's settings for cireplay, pip and uv."""
