"""Applies the workflow's settings, other than its steps, to the cell of a log."""

from dataclasses import replace

from pytest_cireplay.conventions.pythons import get_minor_version
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.plan.program import merge_call_inputs


def apply_workflow_edits(cell: Cell) -> Cell:
    """Return `cell` with the Python, image, system, services and inputs from the tree's workflow."""
    job = cell.ci
    new = job.definition if job else None
    if job is None or new is None or new.ci is None:
        return cell
    job = replace(job, inputs=merge_call_inputs(job))
    old = job.ci_definition
    if old is None or old.ci is None:
        # Without CI's revision of the workflow, only the log shows CI's Python. The log has the more precise
        # version, so only another minor version counts as an edit.
        is_edited = (
            new.python and cell.python and get_minor_version(new.python) != get_minor_version(cell.python)
        )
        return replace(cell, python=new.python if is_edited else cell.python, ci=job)

    changes = {
        name: getattr(new, name)
        for name in ("python", "os", "arch", "image", "needs_gpu")
        if getattr(new, name) != getattr(old, name)
    }
    if "image" in changes:
        job = replace(job, image=new.image, image_digest=None)
    if new.ci.service_settings != old.ci.service_settings:
        job = replace(job, services=new.ci.services, service_settings=new.ci.service_settings)
    return replace(cell, ci=job, **changes)
