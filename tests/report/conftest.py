import pytest

from pytest_cireplay.model.ci import Cell, Job
from pytest_cireplay.model.plan import Difference
from pytest_cireplay.model.result import InnerTest, Result


@pytest.fixture
def make_results():
    """Return a factory for four results, with `text` in every field that a source or a cell controls."""

    def create_results(text="KeyError: 'shape'"):
        def make_cell(python, accelerator, outcome):
            job = Job(
                evidence="log", source="a.log", name=text, url=text, cause=f"CI saw {text}", traceback=text
            )
            return Cell(
                id=f"py{python}-{accelerator}",
                python=python,
                accelerator=accelerator,
                outcome=outcome,
                ci=job,
            )

        failed = InnerTest(
            id=f"t.py::test_a[{text}]", outcome="failed", message=text, traceback=f"t.py:3\nE {text}"
        )
        difference = Difference(
            aspect="package", name="numpy", ci="2.1.0", local="2.1.3", why=f"yanked {text}"
        )
        return [
            Result(
                cell=make_cell("3.9", "cpu", "success"), outcome="passed", backend="venv", verdict="confirmed"
            ),
            Result(
                cell=make_cell("3.9", "cuda", None),
                outcome="skipped",
                backend="venv",
                reason=f"no GPU {text}",
            ),
            Result(
                cell=make_cell("3.12", "cpu", "failure"),
                outcome="failed",
                backend="venv",
                verdict="reproduced",
                python="3.12.4",
                packages={"numpy": "2.1.3", "pytest": text},
                tests=(failed, InnerTest(id="t.py::test_b", outcome="passed")),
                differences=(difference,),
            ),
            Result(
                cell=make_cell("3.12", "cuda", "failure"),
                outcome="error",
                backend="docker",
                verdict="inconclusive",
                failed_step=text,
                output=text,
            ),
        ]

    return create_results
