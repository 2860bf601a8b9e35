"""Runs git on the host, where the working tree is untrusted input."""
