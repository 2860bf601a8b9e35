"""Code that runs inside a cell. It imports only the standard library, as of Python 3.8."""

from pathlib import Path

GUEST_DIRECTORY = Path(__file__).parent
