"""Formats the comment at the top of an export. In every format, a comment starts with `#`."""

import textwrap

from pytest_cireplay.conventions.differences import format_difference
from pytest_cireplay.export.cell import Export
from pytest_cireplay.text import to_one_line

NO_SANDBOX_WARNING = (
    "It runs CI's steps as you, with no sandbox: they can reach your files and your network. They start in a "
    "copy of the project, with a scratch home, and `sudo` and `apt-get` do nothing as root. Read them first."
)


def format_comment(text: str, indent: str = "") -> list[str]:
    """Return `text` as comment lines, none of which can end the comment or continue on the next line."""
    lines = textwrap.wrap(
        to_one_line(text, 2000), 106, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return [f"# {line}".rstrip("\\ ") for line in lines]


def format_heading(export: Export) -> list[str]:
    """Return the lines that name the cell, the source of its versions and its differences from CI."""
    plan = export.plan
    job = plan.cell.ci
    of_repository = f" of {job.repository}" if job and job.repository else ""
    lines = format_comment(
        f"Replays the CI cell {plan.cell.id}{of_repository}, on Python {plan.python or '3'}."
    )
    lines += format_comment(_describe_versions(export))
    if job and job.failed_tests:
        lines += format_comment(f"Failed in CI: {', '.join(test.id for test in job.failed_tests[:5])}")
    if plan.pass_env:
        lines += format_comment(f"It takes these variables from you: {', '.join(plan.pass_env)}")
    lines.append("# Differences from CI:" if plan.differences else "# Differences from CI: none known.")
    for difference in plan.differences:
        lines += format_comment(f"- {format_difference(difference)}", indent="  ")
    return lines


def _describe_versions(export: Export) -> str:
    if export.not_replayed_reason is None:
        return "It pins the versions that a replay of the cell resolved."
    versions = "only the versions that CI's log shows" if export.plan.pins else "no versions"
    return f"It pins {versions}, as the cell was not replayed: {export.not_replayed_reason}"
