"""Parses GitHub's job names, runner labels, matrix values and messages."""
