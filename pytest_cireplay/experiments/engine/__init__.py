"""Runs variants of a plan and evaluates their results. Both `why` and `bisect` are built on it."""
