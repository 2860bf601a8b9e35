"""The process that `startup.py` substitutes for `pytest --ci-replay`."""

import sys

from pytest_cireplay.plugin.session import run_pytest

arguments = sys.argv[1:]
separator_index = arguments.index("--") if "--" in arguments else len(arguments)
sys.exit(run_pytest(arguments[:separator_index], arguments[separator_index + 1 :]))
