"""Copies the working tree into a cell, with a git directory like that of CI's checkout."""
