"""Immutable values that pass between the stages: CI's jobs, the plans and the results."""
