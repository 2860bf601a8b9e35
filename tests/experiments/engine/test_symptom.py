from pytest_cireplay.experiments.engine.symptom import list_local_symptoms
from pytest_cireplay.model.bisect import Status
from pytest_cireplay.model.ci import Cell, Failure
from pytest_cireplay.model.result import Outcome, Result


def make_lint_result(*findings):
    return Result(
        cell=Cell(id="lint"),
        backend="venv",
        outcome=Outcome.FAILED,
        failed_step="Run ruff check",
        failure=Failure(findings=findings),
    )


def test_only_first_linter_finding_is_tracked_and_reported():
    [symptom] = list_local_symptoms(make_lint_result("a.py: F401", "b.py: E501"))
    assert symptom.classify_result(make_lint_result("a.py: F401")) is Status.FAILED
    assert symptom.classify_result(make_lint_result("b.py: E501")) is Status.PASSED
    assert symptom.subject == "Counting only its first finding (a.py: F401), the step `ruff check`"
