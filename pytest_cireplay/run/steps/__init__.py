"""Runs a job's steps as a runner does."""
