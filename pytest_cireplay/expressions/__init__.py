"""Evaluates GitHub's expression language, for reading a workflow and for running its steps."""
