"""Runs a plan: each step unmodified, with the real tools, in an environment that resembles the runner."""
