"""Plans one cell: decides where it runs, has a planner create its steps, and applies the user's settings."""

import re
import shlex
from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path

from pytest_cireplay.conventions import pytorch, toxenv
from pytest_cireplay.conventions.overrides import find_override
from pytest_cireplay.conventions.pytorch import builds
from pytest_cireplay.conventions.values import get_value
from pytest_cireplay.errors import CellError
from pytest_cireplay.model.ci import Cell, Job
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.plan import (
    Backend,
    Difference,
    Omissions,
    ReplayPlan,
    Selection,
    Skip,
    SkipReason,
)
from pytest_cireplay.model.settings import Settings
from pytest_cireplay.plan import actions, bare, checks, runner, tests, torch_build
from pytest_cireplay.plan.checkout import get_checkout_options
from pytest_cireplay.plan.draft import Draft, Tree
from pytest_cireplay.plan.installation import create_installation_step
from pytest_cireplay.plan.missing_programs import find_missing_programs
from pytest_cireplay.plan.overrides import apply_clock_and_seeds, apply_overrides
from pytest_cireplay.plan.pins import choose_pins
from pytest_cireplay.plan.placement import place_cell, runs_ci_steps
from pytest_cireplay.plan.system import choose_system
from pytest_cireplay.plan.tox_backend import wrap_steps_in_tox
from pytest_cireplay.plan.wheel_job import plan_wheel_job
lazy from pytest_cireplay.plan.job_steps import plan_job_steps
lazy from pytest_cireplay.plan.logged_steps import build_logged_program
lazy from pytest_cireplay.plan.program import Program, build_program, get_defining_job
lazy from pytest_cireplay.plan.pythons import choose_default_python
lazy from pytest_cireplay.plan.replayable import find_skip_message
lazy from pytest_cireplay.plan.workflow_edits import apply_workflow_edits

_URL = re.compile(r"https?://[^\s\"'`;|&<>)]+")
_SQLITE_EXTENSION = re.compile(r"spatialite|libsqlite3-mod-|sqlite[-_]vec|load_extension")
_BUILDS_THE_TREE = re.compile(r"\binstall\b.* [\"']?\.(?![\w/.])|\b(?:tox|nox|sync)\b")
# A job with one of these words in its name is assumed not to run the project's tests.
_OTHER_WORK = {"docs", "doc", "lint", "benchmark", "benchmarks", "upload", "deploy", "publish"}


def plan_cell(cell: Cell, tree: Tree, machine: Machine, *, is_needed: bool = False) -> ReplayPlan:
    """Return the cell's plan.

    The plan has `error` set if planning failed, and `skip` set if the cell cannot run. `is_needed` means that
    the cell runs because another job uses its artifacts or outputs.
    """
    plan = _plan_revision(cell, tree, machine, is_needed=is_needed)
    job = cell.ci
    if job and job.evidence == "log" and job.commit and job.definition != job.ci_definition:
        at_commit = replace(cell, ci=replace(job, definition=job.ci_definition, is_removed=False))
        plan = replace(plan, baseline=_plan_revision(at_commit, tree, machine, is_needed=is_needed))
    return plan


def _plan_revision(cell: Cell, tree: Tree, machine: Machine, *, is_needed: bool) -> ReplayPlan:
    """Return the plan for one revision of the workflow: the `definition` of the cell's job."""
    settings = tree.settings
    if cell.ci and cell.ci.workflow_error:
        return ReplayPlan(cell=cell, error=f"the job's workflow no longer runs it: {cell.ci.workflow_error}")
    if cell.ci and cell.ci.is_removed:
        message = "your workflow no longer has this cell. Replay the workflow for its new ones."
        return ReplayPlan(cell=cell, skip=Skip(SkipReason.REMOVED_FROM_WORKFLOW, message))
    program = None
    if cell.ci and cell.ci.definition:
        cell = apply_workflow_edits(cell)
    if cell.ci and runs_ci_steps(cell):
        program = _build_program(cell.ci)
        failed_step = None if program.lacks_failed_step else cell.ci.failed_step
        cell = replace(cell, ci=replace(cell.ci, env=program.job.env, failed_step=failed_step))
    try:
        changed, overridden = apply_overrides(cell, settings.set)
    except CellError as error:
        return ReplayPlan(cell=cell, error=str(error))
    plan = place_cell(changed, settings, machine)
    if changed.python != cell.python:
        plan = replace(plan, replaced_python=cell.python)
    draft = Draft(
        cell=changed,
        tree=tree,
        program=program,
        layout=runner.get_layout(_apply_program_steps(cell.ci, program), tree.project),
        capabilities=plan.capabilities,
        shares_network=plan.network == "host",
        has_engine=machine.engine is not None and machine.engine.os == "linux",
        is_needed=is_needed,
        differences=overridden,
    )
    try:
        if not is_needed and (why := _find_skip_message(draft)):
            return replace(plan, skip=Skip(SkipReason.NOTHING_TO_REPLAY, why))
        plan = _complete_plan(_choose_steps(plan, draft), draft, machine)
        plan = apply_clock_and_seeds(plan, settings.set)
    except CellError as error:
        plan = replace(plan, error=plan.error or str(error))
    differences = dict.fromkeys([*plan.differences, *draft.differences])
    return replace(plan, differences=tuple(each for each in differences if not _is_provided(each, settings)))


def _build_program(job: Job) -> Program:
    defining = get_defining_job(job)
    if defining.evidence == "workflow" and not defining.uses:
        return build_program(job)
    return build_logged_program(job)


def _apply_program_steps(job: Job | None, program: Program | None) -> Job | None:
    """Return the job with the steps that run here, which a partial log may not show."""
    return replace(job, steps=program.job.steps) if job and program else job


def _find_skip_message(draft: Draft) -> str | None:
    """Return why the cell has nothing to replay, on any machine, or None if it has."""
    cell, job, settings = draft.cell, draft.cell.ci, draft.tree.settings
    if builds.is_libtorch(cell) or (cell.python is None and pytorch.is_build_cell(cell)):
        return "it has no Python: it builds libtorch, which has no Python tests."
    if job is None:
        return None
    if draft.program:
        if job.evidence != "workflow" and job.conclusion != "success":
            return None  # A job that did not pass in CI is always replayed.
        return find_skip_message(draft.program, has_selection=bool(settings.selection.tests))
    if pytorch.is_build_cell(cell) or settings.selection.tests or settings.tests or _may_run_tests(cell, job):
        return None
    return "the source does not show what this job runs. Add its log to the sources."


def _may_run_tests(cell: Cell, job: Job) -> bool:
    """Return whether the project's tests can replace a job whose steps are unknown."""
    if job.failed_tests or job.packages:
        return True
    words = set(re.findall(r"[a-z]+", (job.name or "").lower()))
    return cell.python is not None and job.evidence != "workflow" and not words & _OTHER_WORK


def _choose_steps(plan: ReplayPlan, draft: Draft) -> ReplayPlan:
    """Fill `draft` with the planner for this kind of cell. Return `plan` with its Python chosen."""
    job = draft.cell.ci
    if job:
        checks.check_project(job, draft.tree)
        if difference := checks.find_commit_difference(job, draft.tree):
            draft.differences.append(difference)
    if draft.program:
        plan_job_steps(draft, draft.program)
        return replace(plan, python=plan.python or choose_default_python(draft, draft.program.job))
    checks.check_python(draft.tree, plan.python)
    if job and pytorch.is_build_cell(draft.cell):
        plan_wheel_job(draft, job)
    else:
        _plan_bare_cell(draft, job)
    if plan.backend == Backend.TOX:
        name = toxenv.escape_python_factors(toxenv.build_environment_names([plan])[0], plan.python)
        draft.steps = wrap_steps_in_tox(draft, name, draft.steps)
    return plan


def _plan_bare_cell(draft: Draft, job: Job | None) -> None:
    """Plan a cell of a bare matrix, or a job whose steps the source does not show."""
    cell = draft.cell
    is_build = pytorch.is_build_cell(cell)
    has_accelerator_axis = False
    if installation := get_value(cell.values, "installation"):
        draft.steps.append(create_installation_step(draft, str(installation)))
    elif is_build or (job and builds.is_pytorch_project(job) and not job.packages):
        draft.steps.append(
            draft.create_step("Install torch", shlex.join(builds.build_torch_install_command(cell)))
        )
    elif job is None and cell.accelerator and (torch := torch_build.list_torch_requirements(draft)):
        has_accelerator_axis = True
        draft.steps += torch_build.create_torch_steps(draft, torch)
    # An isolated build would get the default index's torch.
    needs_cell_torch = is_build or (has_accelerator_axis and torch_build.is_built_against_torch(draft.tree))
    draft.steps += bare.create_install_steps(draft, isolated=not needs_cell_torch)
    draft.steps += tests.create_default_steps(draft, prefers_smoke_test=has_accelerator_axis)
    if job:
        why = (
            "the source shows no install steps, so it follows the usual conventions. Add its log or workflow"
        )
        draft.add_step_difference("install", why, local="the project and its test requirements, then pytest")


def _complete_plan(plan: ReplayPlan, draft: Draft, machine: Machine) -> ReplayPlan:
    """Return `plan` with the contents of `draft`, the settings and the facts of CI's job."""
    job, project, settings = draft.cell.ci, draft.tree.project, draft.tree.settings
    failed_tests = tests.find_failed_tests(draft)
    if settings.python:
        _remove_generated_installs(draft)
    _add_override_differences(draft)
    variables = runner.build_runner_variables(draft.cell, project, draft.layout, settings.event, machine.arch)
    is_unconfined = not plan.capabilities.is_confined
    defining_job = draft.program.job if draft.program else None
    plan = choose_system(
        replace(plan, steps=tuple(map(actions.resolve_action, draft.steps))), settings, machine
    )
    plan = replace(
        plan,
        layout=draft.layout,
        checkout_options=get_checkout_options(defining_job, draft.steps, machine),
        history=runner.get_checkout_history(defining_job, draft.steps),
        loads_sqlite_extensions=any(_SQLITE_EXTENSION.search(step.script or "") for step in draft.steps),
        needs=tuple(plan_needed_job(cell, draft.tree, machine) for cell in draft.needs.values()),
        variables=variables | draft.variables,
        env=settings.env,
        pass_env=settings.pass_env,
        selection=tests.get_selection(draft, failed_tests),
        failed_tests=failed_tests,
        project_directory=draft.project_directory,
        omissions=Omissions(
            omitted_steps=tuple(draft.omitted_steps),
            omitted_later_steps=tuple(draft.omitted_later_steps),
            step_ids=tuple(draft.omitted_ids),
            other_gap=_find_other_gap(draft),
        ),
        logged_values=draft.program.logged_values if draft.program else {},
        project_name=draft.tree.metadata.name,
        lacks_packages=draft.lacks_packages or bool(draft.cell.image and plan.image is None),
        as_of=_get_package_date(settings, job),
        index_overrides=_list_index_overrides(draft.tree),
        services=tuple(draft.services),
        repository_overrides=settings.repository,
        read_only_mounts=(*draft.read_only_mounts, *settings.local_indexes),
        needs_consent=is_unconfined
        and not settings.run_steps
        and not all(step.is_generated for step in draft.steps),
        timeout=settings.timeout,
        strict=settings.strict,
    )
    return _apply_job_facts(plan, draft, job) if job else plan


def _find_other_gap(draft: Draft) -> str | None:
    """Return why the planned steps may pass although CI's job would fail, other than an omitted step."""
    job, settings = draft.cell.ci, draft.tree.settings
    if settings.python:
        return "--ci-python replaces the job's installs"
    if settings.set:
        return "--ci-set changes the job"
    if job is None or (draft.program is None and not pytorch.is_build_cell(draft.cell)):
        return "the source does not show the job's steps"
    return job.definition_problem if draft.program else None


def _apply_job_facts(plan: ReplayPlan, draft: Draft, job: Job) -> ReplayPlan:
    """Return `plan` with CI's versions, seeds and timeout, and with CI's commit under `--ci-checkout`."""
    settings = draft.tree.settings
    if settings.checkout and job.commit:
        plan = replace(plan, commit=draft.tree.project.commit)
    if job.timeout_minutes and job.evidence == "workflow":
        plan = replace(plan, job_timeout=60 * job.timeout_minutes)
    return replace(
        plan,
        had_built_copy=_had_built_copy(_apply_program_steps(job, draft.program) or job, draft.tree),
        seeds=job.seeds,
        missing_programs=find_missing_programs(job),
        pins=tuple(choose_pins(draft, job)),
        is_undated=job.evidence == "log" and not (settings.as_of or job.started or job.packages),
    )


def _get_package_date(settings: Settings, job: Job | None) -> datetime | None:
    """Return the user's date, or else the job's start time. None means today's packages."""
    if settings.as_of == "now":
        return None
    return settings.as_of or (job.started if job else None)


def plan_needed_job(cell: Cell, tree: Tree, machine: Machine) -> ReplayPlan:
    """Return the plan of a job that another job needs. The user's selection does not apply to it."""
    settings = replace(
        tree.settings,
        selection=Selection(),
        failed=False,
        set=(),
        install=(),
        project=None,
        python=None,
        strict=False,
        anyway=False,
    )
    return plan_cell(cell, replace(tree, settings=settings), machine, is_needed=True)


def _had_built_copy(job: Job, tree: Tree) -> bool:
    """Return whether CI may have tested a copy of the project from an index or an artifact.

    A project that is a tool, such as tox, may also install its own release only to run its tests.
    """
    name = tree.metadata.name
    if name is None or not tree.metadata.installable or tree.settings.project is not None:
        return False
    if any("download-artifact" in (step.uses or "") for step in job.steps):
        return True
    nightly = f"{name}-nightly"
    scripts = [step.script or "" for step in job.steps]
    if any(nightly in script.replace("_", "-") for script in scripts):
        return True
    if any(_BUILDS_THE_TREE.search(script) for script in scripts):
        return False
    return any(job.packages[each].origin != "local" for each in (name, nightly) if each in job.packages)


def _remove_generated_installs(draft: Draft) -> None:
    """Remove the generated install steps. Install commands in CI's scripts stay, and have no effect."""
    remaining = [
        step for step in draft.steps if step.runs_tests or not step.is_generated or step.service or step.uses
    ]
    draft.add_not_run_difference("install", "--ci-python names an environment, which is used as it is")
    draft.steps = remaining


def _list_index_overrides(tree: Tree) -> tuple[tuple[str, str], ...]:
    """Return the user's globs for CI's indexes, each with its replacement. A directory becomes a URL."""
    overrides = []
    for glob, index in tree.settings.index:
        if index != "default" and "://" not in index:
            index = (tree.directory / Path(index).expanduser()).resolve().as_uri()
        overrides.append((glob, index))
    return tuple(overrides)


def _add_override_differences(draft: Draft) -> None:
    """Add a Difference for each overridden repository, and each overridden index that the steps name."""
    settings = draft.tree.settings
    texts = []
    for step in draft.steps:
        texts += [step.script or "", *step.env.values()]
    texts += draft.variables.values()
    for url in dict.fromkeys(_URL.findall("\n".join(texts))):
        index = find_override(url, settings.index) or url
        if index.rstrip("/") != url.rstrip("/"):
            local = "your default index" if index == "default" else index
            why = "--ci-index overrides it, and that index may have other builds"
            draft.differences.append(Difference(aspect="index", ci=url, local=local, why=why))
    for name, directory in settings.repository:
        why = "--ci-repository overrides it"
        draft.add_step_difference(f"repository {name}", why, ci=f"https://github.com/{name}", local=directory)


def _is_provided(difference: Difference, settings: Settings) -> bool:
    """Return whether `difference` is about a variable that the user's configuration provides."""
    if difference.aspect != "env":
        return False
    name = difference.name or ""
    return name in settings.env or any(fnmatchcase(name, glob) for glob in settings.pass_env)
