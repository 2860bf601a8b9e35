"""Connects the stages for the front ends, and decides when a plan runs more than once."""
