"""Distributes cells over the workers that pytest-xdist starts, on this machine or on others."""
