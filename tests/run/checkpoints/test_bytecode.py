"""Imported modules are compiled once, and cached bytecode hides no edit and no compiler warning."""

import pytest
from support.project import PYTHON

pytestmark = pytest.mark.sandbox

CHECK_SCRIPT = """
    import os, sys, warnings
    was_compiled = any(name.startswith("big.") for name in os.listdir("__pycache__")) if os.path.isdir("__pycache__") else False
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        import big, noisy
    print("saw", big.VALUE, was_compiled, len(caught))
    if big.VALUE == 2:
        open(big.__spec__.cached, "r+b").write(open(noisy.__spec__.cached, "rb").read())
"""


def test_bytecode_is_cached_without_hiding_edits_or_warnings(project):
    padding = "".join(f"def function_{number}(): return {number}\n" for number in range(2000))
    project.write({"look.py": CHECK_SCRIPT, "noisy.py": "VALUE = 9; SAME = VALUE is 1"})
    step = {"run": "python look.py; exit 1", "env": {"PYTHONDONTWRITEBYTECODE": ""}}
    project.workflow({"uses": "actions/setup-python@v5", "with": {"python-version": PYTHON}}, step)
    observed = [
        project.write({"big.py": f"{padding}VALUE = {value}"}).run().seen[0] for value in (1, 1, 1, 2, 3)
    ]
    assert observed == ["1 False 1", "1 True 1", "1 True 1", "2 True 1", "3 True 1"]
    project.run()
    assert "compile.py" not in project.run("-vv").err
