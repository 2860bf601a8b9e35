"""Compiles the modules that DIRECTORY/sources.json lists, and copies the bytecode to DIRECTORY/INDEX.

Usage: PYTHON compile.py DIRECTORY

A module whose compilation warns is omitted, since its bytecode would hide the warning from the tests.
"""

import contextlib
import json
import py_compile
import shutil
import sys
import warnings


def main(directory: str) -> None:
    """Compile each listed module that has no errors or warnings."""
    warnings.simplefilter("error")
    with open(f"{directory}/sources.json", encoding="utf-8") as file:
        sources = json.load(file)
    for index, source in enumerate(sources):
        with contextlib.suppress(py_compile.PyCompileError, OSError):
            compiled = py_compile.compile(
                source, doraise=True, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH
            )
            shutil.copy2(str(compiled), f"{directory}/{index}")


if __name__ == "__main__":
    main(sys.argv[1])
