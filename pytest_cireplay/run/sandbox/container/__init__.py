"""Runs a cell in a Docker container."""
