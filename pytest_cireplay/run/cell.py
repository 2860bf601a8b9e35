"""Runs one plan in the cell's directory, and converts any outcome or error into a Result."""

import platform
import shutil
import sys
import time
import traceback
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pytest_cireplay.errors import CellError, ImageUnavailable, Stopped
from pytest_cireplay.machine import normalize_architecture
from pytest_cireplay.model.conditions import SEAL_MARK
from pytest_cireplay.model.plan import Backend, Difference, DifferenceReason, ReplayPlan
from pytest_cireplay.model.result import Outcome, Result
from pytest_cireplay.project import check_out_commit_copy
from pytest_cireplay.run.cell_directory import CellDirectory
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.devices import reserve_gpu
from pytest_cireplay.run.runtime import Runtime
from pytest_cireplay.run.services import start_plan_services
from pytest_cireplay.run.session import Session
from pytest_cireplay.run.steps.launch import RelaunchInconclusiveError
from pytest_cireplay.run.tools import conda
from pytest_cireplay.run.tree.snapshot import Snapshot
from pytest_cireplay.store.files import make_directory, remove_path
from pytest_cireplay.store.layout import CacheDirectory, build_directory_name
from pytest_cireplay.text import sanitize
lazy from pytest_cireplay.run.images.store import get_unpacked_image

_MAX_OUTPUT_LINES = 200


def run_plan(plan: ReplayPlan, context: Context, excusable_steps: frozenset[str]) -> Result:
    """Run the plan once, with its GPU and services. Any error becomes a Result.

    `excusable_steps` is as in Runtime. Raises only Stopped and RelaunchInconclusiveError.
    """
    empty_result = Result(
        cell=plan.cell, backend=plan.backend, outcome=Outcome.ERROR, differences=plan.differences
    )
    if plan.skip:
        return replace(empty_result, outcome=Outcome.SKIPPED, reason=plan.skip.message)
    if plan.error:
        return replace(empty_result, reason=plan.error)
    started, device = time.monotonic(), None
    try:
        with ExitStack() as stack:
            device = reserve_gpu(plan, context, stack)
            plan, network = start_plan_services(plan, context, stack)
            started = time.monotonic()  # Waiting for the GPU and the services does not count.
            runtime = Runtime(device=device, service_network=network, excusable_steps=excusable_steps)
            result = _run_session(plan, runtime, context)
    except CellError as error:
        result = replace(empty_result, reason=str(error), output=error.output)
    except OSError as error:
        reason = f"{error}. Check the free space and permissions; CIREPLAY_CACHE_DIR moves the cache."
        result = replace(empty_result, reason=reason)
    except Stopped, RelaunchInconclusiveError:
        raise
    except Exception as error:  # An internal error must not lose the other cells' results.
        reason = f"pytest-cireplay itself failed ({type(error).__name__}: {error}). Please report this."
        result = replace(empty_result, reason=reason, output=traceback.format_exc())
    finally:
        context.observer.report_progress(plan.cell.id, None)
    return replace(
        _sanitize_result(result), seconds=time.monotonic() - started, gpu=device.label if device else None
    )


def _fall_back_to_host(plan: ReplayPlan, error: ImageUnavailable) -> ReplayPlan:
    """Return `plan` without its image. One new Difference replaces those about a substituted image."""
    other_differences = [
        each for each in plan.differences if each.reason != DifferenceReason.IMAGE_SUBSTITUTED
    ]
    why = f"the image {plan.image} could not be pulled: {str(error).rstrip('.')}"
    ci = plan.cell.image or "a hosted runner"
    return replace(
        plan,
        image=None,
        lacks_packages=plan.lacks_packages or plan.cell.image is not None,
        differences=(
            *other_differences,
            Difference(aspect="image", ci=ci, local="this machine's system", why=why),
        ),
    )


def _run_session(plan: ReplayPlan, runtime: Runtime, context: Context) -> Result:
    """Lock and prepare the cell's directory, and run a Session in it."""
    context.create_deadline().check_stop()
    if plan.needs_consent:
        _confirm_unconfined_run(plan, context)
    snapshot = _get_snapshot(plan, context)
    if plan.may_fall_back_to_host and plan.image:
        try:
            get_unpacked_image(plan.image, normalize_architecture(platform.machine()), context, plan.cell.id)
        except ImageUnavailable as error:
            plan = _fall_back_to_host(plan, error)
    root = context.project.root
    # A cache that a confined cell wrote is never used by a less confined one.
    scope: list[str] = [plan.isolation]
    if plan.backend == Backend.DOCKER and plan.has_runner_profile:
        scope.append("runner")  # The runner user cannot write to directories that root created.
    downloads = context.cache / CacheDirectory.DOWNLOADS / build_directory_name(root.name, str(root), *scope)
    with ExitStack() as stack:
        preferred = _get_preferred_directory(plan, snapshot, context)
        path = stack.enter_context(context.lock_first_free_entry(preferred, plan.cell.id))
        stack.enter_context(context.get_mutex(path))
        if context.is_first(("seal", path)) and (path / SEAL_MARK).exists():
            remove_path(path)  # A sealed cell is offline, so it could not install new dependencies.
        context.remove_if_refreshing(downloads)
        directory = CellDirectory(
            make_directory(path),
            make_directory(downloads),
            make_directory(context.cache / CacheDirectory.TOOLS),
        )
        for writable_directory in (path, downloads):
            writable_directory.chmod(0o700)  # A container's root may leave a set-user-id program there.
            writable_directory.touch()
        session = Session(plan, runtime, context, directory, snapshot, stack)
        if plan.conditions.clock:
            _provide_libfaketime(directory, context, plan.cell.id)
        return session.run()


def _get_snapshot(plan: ReplayPlan, context: Context) -> Snapshot:
    """Return the files of the working tree or of the plan's commit, with any that an experiment adds."""
    project, job = context.project, plan.cell.ci
    if plan.commit:
        parents = job.parents if job and job.commit == plan.commit else ()
        project = check_out_commit_copy(project, plan.commit, job.repository if job else None, parents)
    snapshot = context.select_workspace(project, plan.checkout_options)
    if added := plan.conditions.untracked_files:
        snapshot = snapshot.merge_files(context.get_snapshot(context.project), added)
    return snapshot


def _get_preferred_directory(plan: ReplayPlan, snapshot: Snapshot, context: Context) -> Path:
    """Return the directory in the cache that the cell runs in, unless another replay is using it."""
    project, variant = snapshot.project, []
    if plan.conditions.directory:  # All commits share it, to reuse valid checkpoints.
        project, variant = context.project, [plan.conditions.directory]
    name = build_directory_name(
        plan.cell.id, project.root, project.directory, plan.backend, plan.isolation, *variant
    )
    return context.cache / CacheDirectory.CELLS / name


def _provide_libfaketime(directory: CellDirectory, context: Context, cell: str) -> None:
    """Copy libfaketime into the control directory, where the probe looks for it."""
    if sys.platform != "linux":
        raise CellError("changing the clock needs libfaketime, which is available only on Linux.")
    prefix = conda.install_package("libfaketime", directory.tools / "program-libfaketime-host", context, cell)
    shutil.copyfile(prefix / "lib" / "faketime" / "libfaketimeMT.so.1", directory.control / "libfaketime.so")


def _confirm_unconfined_run(plan: ReplayPlan, context: Context) -> None:
    """Show CI's scripts to the user, and raise CellError unless they agree to run them."""
    scripts = "\n".join(step.script for step in plan.steps if step.script and not step.is_generated)
    warning = f"There is no sandbox here. {plan.cell.id} would run this as you:"
    question = f"{warning}\n\n{sanitize(scripts)}\n\nRun it?"
    observer = context.observer
    with context.get_mutex("consent"):
        # Ask once, since a rerun of the whole step and a control run have the same scripts.
        if not context.compute_once(
            ("consent", question), lambda: observer.can_ask and observer.confirm(question)
        ):
            raise CellError(
                f"CI's steps need a sandbox or an engine, and none can start here: {plan.sandbox_problem}. "
                "Or read `cireplay plan`, and pass --ci-run-steps to run them as you."
            )


def _sanitize_result(result: Result) -> Result:
    """Return the result without the escape codes and credentials that a cell may have printed."""

    def clean(text: str | None) -> str | None:
        return text and sanitize(text)

    tests = [
        replace(test, id=sanitize(test.id), message=clean(test.message), traceback=clean(test.traceback))
        for test in result.tests
    ]
    differences = [
        replace(
            difference,
            name=clean(difference.name),
            ci=clean(difference.ci),
            local=clean(difference.local),
            why=sanitize(difference.why),
        )
        for difference in result.differences
    ]
    return replace(
        result,
        reason=clean(result.reason),
        problem=clean(result.problem),
        output=sanitize("\n".join(result.output.splitlines()[-_MAX_OUTPUT_LINES:])),
        tests=tuple(tests),
        differences=tuple(differences),
    )
