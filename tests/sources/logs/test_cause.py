import pytest
from support.joblogs import END, EXIT_1, format_run_step, read_job

CAUSES = {
    "mypy": (
        "a.py:3: error: Bad return  [return-value]\nFound 1 error in 1 file",
        "Found 1 error in 1 file. First error: a.py:3: error: Bad return  [return-value]",
    ),
    "ruff": (
        "a.py:1:8: F401 `os` is unused\nb.py:1:1: E999 broken\nFound 2 errors.",
        "Found 2 errors. First error: a.py:1:8: F401 `os` is unused",
    ),
    "pyright": (
        '  /d/a.py:3:12 - error: "x" is not defined\n1 error, 0 warnings',
        '1 error, 0 warnings. First error: /d/a.py:3:12 - error: "x" is not defined',
    ),
    "sphinx": (
        "i.rst:4: WARNING: undefined label\nbuild finished with problems.\nmake: *** [html] Error 1",
        "build finished with problems. First error: i.rst:4: WARNING: undefined label",
    ),
    "pip's last word": ("ERROR: No matching distribution found for a==9",) * 2,
    "codespell": ("./a.py:3: teh ==> the", "./a.py:3: teh ==> the"),
    "cargo": (
        "error[E0425]: cannot find value `x`\nerror: could not compile `d` (lib) due to 1 previous error",
        "error[E0425]: cannot find value `x`",
    ),
    "apt": (
        "E: Failed to fetch b.deb  404\nE: Unable to fetch some archives, maybe run apt-get update?",
        "E: Failed to fetch b.deb  404",
    ),
    "uv's lock": (
        "The lockfile at `uv.lock` needs to be updated, but `--locked` was provided.",
        "The lockfile at `uv.lock` needs to be updated, but `--locked` was provided.",
    ),
    "a wrapped line": (
        "  \u2570\u2500\u25b6 Because a was not found and you require a,\n      it is unsatisfiable.",
        "Because a was not found and you require a, it is unsatisfiable.",
    ),
    "nox": (
        "nox > Running session t\nnox > Session t aborted: Python interpreter 3.8 not found.",
        "nox > Session t aborted: Python interpreter 3.8 not found.",
    ),
    "exception group": (
        "  | ExceptionGroup: boom (1 sub-exception)\n  +-+---- 1 ----\n    | ValueError: bad\n    +----",
        "ValueError: bad",
    ),
}


@pytest.mark.parametrize("tool", CAUSES)
def test_cause_includes_error_and_not_only_count(tool):
    output, cause = CAUSES[tool]
    assert read_job(format_run_step("./check", output, EXIT_1), END).cause == cause


TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\n'


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("error: no space left\nRetrying", "error: no space left"),
        (f"{TRACEBACK}KeyError: 1\nWaiting\n{TRACEBACK}KeyboardInterrupt", "KeyError: 1"),
        (f"Waiting\n{TRACEBACK}KeyboardInterrupt", None),
    ],
)
def test_a_cancelled_jobs_cause_is_its_last_real_error(output, cause):
    job = read_job(format_run_step("./check", output, "##[error]The operation was canceled."), END)
    assert (job.conclusion, job.cause) == ("cancelled", cause)
