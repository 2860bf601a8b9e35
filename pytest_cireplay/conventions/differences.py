"""Formats a Difference for reports and exports."""

from pytest_cireplay.model.plan import Difference, DifferenceReason
from pytest_cireplay.text import to_one_line


def format_difference(difference: Difference) -> str:
    """Return the Difference on one line: what differs, what each side has, and why."""
    ci = to_one_line(difference.ci or "", 240)
    local = to_one_line(difference.local or "", 240)
    why = to_one_line(difference.why, 500)
    if difference.reason == DifferenceReason.STEP_NOT_RUN:
        return f"{difference.aspect} not run: {ci or difference.name} - {why}"
    name = to_one_line(difference.name or "", 80)
    subject = f"{difference.aspect} {name}".rstrip()
    sides = []
    if ci:
        sides.append(f"CI {ci}")
    if local:
        sides.append(f"here {local}")
    if not sides:
        return f"{subject}: {why}"
    return f"{subject}: {', '.join(sides)} - {why}"
