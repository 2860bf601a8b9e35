"""Analyzes failures: computes a replay's verdict, triages a run, and compares two jobs."""
