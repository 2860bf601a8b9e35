"""Finds the package release that makes a passing environment fail. Both `why` and `bisect` use it."""
