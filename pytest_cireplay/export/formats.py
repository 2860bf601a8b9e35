"""Checks that a format supports a cell, and calls that format's writer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_cireplay.conventions import toxenv
from pytest_cireplay.errors import CellError
from pytest_cireplay.export import dockerfile, requirements, script, toxfile
from pytest_cireplay.export.cell import Export
from pytest_cireplay.export.privacy import remove_private_data
from pytest_cireplay.export.static_steps import remove_expressions
from pytest_cireplay.model.plan import DifferenceReason, ReplayPlan
from pytest_cireplay.model.project import Project

FORMATS = ("tox", "dockerfile", "script", "requirements")


def prepare_export(output_format: str, export: Export, project: Project) -> Export:
    """Return `export` without private data.

    If `output_format` does not support it, its plan has an `error`.
    """
    export = remove_private_data(export, project.root)
    if export.plan.skip or export.plan.error:
        return export
    try:
        _check_python_and_strict(export.plan)
        if output_format != "requirements":
            _check_standalone(export.plan)
            export = remove_expressions(export)
            script.format_cell_section(export, project)  # raises CellError for an unsupported step
    except CellError as error:
        return replace(export, plan=replace(export.plan, error=str(error)))
    return export


def render_export(
    output_format: str, exports: Sequence[Export], project: Project, output: Path | None
) -> str:
    """Return the file's text for `exports` from `prepare_export`. Only the tox format accepts several."""
    first = exports[0]
    not_run_message = first.plan.not_run_message
    if not_run_message and len(exports) == 1:
        raise CellError(f"{first.plan.cell.id} cannot be exported: {not_run_message}")
    if output_format == "tox":
        return toxfile.render_tox_file(
            exports, project, ini=output is not None and output.suffix.lower() == ".ini"
        )
    if output_format == "requirements":
        return requirements.render_requirements(first, project)
    if output_format == "dockerfile":
        return dockerfile.render_dockerfile(first, project)
    return script.render_script(first, project)


def _check_python_and_strict(plan: ReplayPlan) -> None:
    if not toxenv.list_base_pythons(plan.python):
        raise CellError(f"{plan.python!r} is not a Python version. Use one such as 3.12 or 3.13t.")
    if plan.strict and plan.differences:
        aspects = ", ".join(
            dict.fromkeys(difference.name or difference.aspect for difference in plan.differences)
        )
        raise CellError(f"--strict: it differs from CI in {aspects}.")


def _check_standalone(plan: ReplayPlan) -> None:
    """Raise CellError if `plan` needs more than its steps, since its export could then pass wrongly."""
    job = plan.cell.ci
    if job is None:
        return
    if plan.services or (job.services and plan.network != "host"):
        raise CellError(
            "an export cannot start the job's services. "
            "Start them yourself, and export a script with --network host."
        )
    if any(step.transfers_artifacts for step in plan.steps):
        raise CellError(
            "it downloads another job's artifact, and an export contains one job. "
            "Put the files in the project, and leave the download out with --skip-step."
        )
    # If a step installs the project's release, a replay installs the working tree instead. An export does
    # not.
    is_replaced = any(
        difference.reason == DifferenceReason.PROJECT_REPLACED for difference in plan.differences
    )
    is_downloaded = any("download-artifact" in (step.uses or "") for step in job.steps)
    if is_replaced or (plan.had_built_copy and not is_downloaded):
        raise CellError(
            f"CI installed a built copy of {plan.project_name}, so an export would not test your tree. "
            'Set project = "." in [tool.cireplay].'
        )
