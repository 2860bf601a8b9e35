"""Saves the state after each set-up step, so that a later run can resume from it."""
