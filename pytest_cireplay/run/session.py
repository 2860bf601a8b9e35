"""Runs one cell: updates its directory, starts its sandbox, runs the steps, and builds the Result."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_cireplay.errors import CellError, IndexUnreachable
from pytest_cireplay.model.plan import HOME, Difference, ReplayPlan
from pytest_cireplay.model.result import FailureKind, Outcome, Result
from pytest_cireplay.run.cell_directory import CONTROL, HISTORY, TOOL_CACHE, CellDirectory
from pytest_cireplay.run.checkpoints import keys as checkpoint_keys
from pytest_cireplay.run.checkpoints.chain import Checkpoints
from pytest_cireplay.run.checkpoints.checkpoint import Checkpoint
from pytest_cireplay.run.checkpoints.layers import LayerStorage
from pytest_cireplay.run.checkpoints.storage import InPlaceStorage, Storage
from pytest_cireplay.run.conclusion import conclude_result, ran_no_selected_test
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.differences import report_unfiltered_steps, report_untracked_files
from pytest_cireplay.run.environment_comparison import compare_packages, compare_python
from pytest_cireplay.run.package_cutoff import get_package_cutoff
from pytest_cireplay.run.runtime import Runtime
from pytest_cireplay.run.sandbox.api import Mount, get_root_view
from pytest_cireplay.run.sandbox.backends import get_sandbox_class
from pytest_cireplay.run.sandbox.mount_points import ensure_directory
from pytest_cireplay.run.steps import launch
from pytest_cireplay.run.steps.events import Environment
from pytest_cireplay.run.steps.job import JobRun
from pytest_cireplay.run.steps.terminal import open_shell
from pytest_cireplay.run.tool_config import ToolConfig
from pytest_cireplay.run.tools.ccache import enable_ccache
from pytest_cireplay.run.tools.existing import inspect_existing_python, list_existing_mounts
from pytest_cireplay.run.tree.copy import TreeCopy, load_checkout_time
from pytest_cireplay.run.tree.history import GitDirectory, build_git_directory
from pytest_cireplay.run.tree.snapshot import Snapshot
from pytest_cireplay.store.files import make_directory, read_record
from pytest_cireplay.store.layout import CacheDirectory, build_directory_name, compute_key
from pytest_cireplay.text import to_one_line


class Session:
    """A cell in its sandbox. Everything that it starts is stopped when `stack` closes."""

    def __init__(
        self,
        plan: ReplayPlan,
        runtime: Runtime,
        context: Context,
        directory: CellDirectory,
        snapshot: Snapshot,
        stack: ExitStack,
    ) -> None:
        self._plan = plan
        self._runtime = runtime
        self._context = context
        self._directory = directory
        self._snapshot = snapshot
        self._sandbox = get_sandbox_class(plan.isolation)(plan, runtime, context, directory, stack)
        storage = self._open_storage(stack)
        self._cutoff = get_package_cutoff(plan, context)
        self._tool_config = ToolConfig(plan, directory, self._sandbox, context.indexes, stack, self._cutoff)
        service_ports = runtime.service_network.ports if runtime.service_network else ()
        self._sandbox.forward_ports(sorted({*self._tool_config.ports, *service_ports}))
        root = snapshot.project.root
        self._object_store = (
            context.cache / CacheDirectory.HISTORIES / build_directory_name(root.name, str(root))
        )
        history = self._get_git_directory()
        copy = directory.get_host_path(plan.layout.checkout)
        # Cells share layers, so their outputs have to be newer than every copy of the tree.
        time_record = (
            context.cache
            / CacheDirectory.LAYERS
            / f"{compute_key('checkout', str(context.project.root))}.json"
        )
        self._tree = TreeCopy(
            copy,
            directory.path / "tree.json",
            snapshot,
            history,
            confined=plan.capabilities.is_confined,
            checkout_time=context.compute_once(time_record, lambda: load_checkout_time(time_record)),
        )
        self._checkpoints = Checkpoints(
            directory,
            self._tree,
            snapshot.untracked,
            storage,
            self._sandbox.overlay,
            uses_bytecode_cache=plan.capabilities.has_host_checkpoints and plan.uses_checkpoints,
        )
        origin = None
        if history and plan.history.fetches:
            origin = (self._get_origin_url(), dict(history.origin))
        self._tool_config.write(snapshot, origin)
        self._sandbox.prepare_system(self._tool_config.get_network_variables())
        if plan.uses_host_system:
            enable_ccache(snapshot, directory, context, plan.cell.id)
        self._differences = [*plan.differences, *self._sandbox.differences, *self._tree.list_differences()]
        self._environment_age: float | None = None

    def run(self) -> Result:
        """Run the cell's steps, and return its Result. Raises RelaunchInconclusiveError."""
        plan = self._plan
        self._check_strictness(self._differences)
        keys, launch_key = self._compute_keys()
        resume = partial(self._resume, keys, launch_key)
        job = resume()
        try:
            job.set_up(keys)
            while self._checkpoints.can_fast_forward:
                job = resume()
                job.set_up(keys)
            if job.is_for_shell and not job.failure:
                steps = filter(None, map(job.prepare_step, plan.steps[len(keys) :]))
                open_shell(list(steps), plan.cell.id, job.shell, self._sandbox, self._directory)
            else:
                self._run_tests(job, len(keys))
            environment = job.find_environment()
            if environment:
                self._checkpoints.bytecode.record_python(environment.executable)
            result = self._build_result(job, environment)
            self._check_strictness(result.differences)
        except CellError as error:
            return self._build_error_result(job, error)
        return conclude_result(result, plan, job)

    def _open_storage(self, stack: ExitStack) -> Storage:
        if self._sandbox.overlay is None:
            return InPlaceStorage(self._directory, self._sandbox)
        storage = LayerStorage(self._directory, self._sandbox.overlay, self._context, self._plan.cell.id)
        if self._plan.uses_checkpoints:  # Otherwise the layers stay for the next run.
            stack.callback(storage.close)  # `close` runs after the sandbox has ended.
        return storage

    def _resume(self, keys: list[str], launch_key: str | None) -> JobRun:
        """Restore the last valid checkpoint, and return a job that continues from it."""
        self._restore_checkpoint(keys, launch_key)
        forced_variables = self._start_sandbox()
        job = JobRun(
            self._plan,
            self._runtime,
            self._context,
            self._directory,
            self._sandbox,
            self._tool_config,
            self._checkpoints,
        )
        job.shell.forced_variables = forced_variables
        if launch_key:
            job.launcher = launch.Launcher(launch_key, self._checkpoints, self._directory, job.shell)
        return job

    def _run_tests(self, job: JobRun, first_index: int) -> None:
        """Run the test steps. If none collects the selected tests, run them again with those tests added."""
        job.run_test_steps(first_index)
        has_user_paths = self._plan.selection.has_user_paths
        if has_user_paths and not job.failure and ran_no_selected_test(self._plan, job.outcomes):
            why = "none of CI's commands covers the tests that you named, so they were pointed at them"
            self._differences.append(Difference(aspect="step", name="selection", why=why))
            self._tool_config.write_probe_settings(beyond_commands=True)
            job.outcomes.clear()
            job.run_test_steps(first_index)

    def _get_git_directory(self) -> GitDirectory | None:
        """Return the contents of the copy's `.git`. Cells that need the same contents share the work."""
        plan, context, store = self._plan, self._context, self._object_store
        objects_in_cell = HISTORY
        if not plan.capabilities.is_confined:
            objects_in_cell = (store / "objects").as_posix()
        arguments = (plan.history, store, objects_in_cell, self._get_origin_url())
        with context.get_mutex(store), context.lock_entry(store, plan.cell.id):
            context.remove_if_refreshing(store)
            return context.compute_once(
                ("git", self._snapshot.project, self._snapshot.key, arguments),
                lambda: build_git_directory(self._snapshot, *arguments),
            )

    def _get_origin_url(self) -> str:
        """Return the URL that the copy has for `origin`."""
        name = self._plan.variables.get("GITHUB_REPOSITORY", "local/project")
        return f"https://github.com/{to_one_line(name).replace(' ', '-')}"

    def _compute_keys(self) -> tuple[list[str], str | None]:
        """Return the keys of the set-up checkpoints, and that of the checkpoint at pytest's start, if any."""
        plan, directory = self._plan, self._directory
        indexes = (
            self._context.indexes.cache_key,
            read_record(directory.gateway),
            self._cutoff and self._cutoff.time,
        )
        install_id = self._context.started if plan.conditions.reinstalls else None
        external_inputs = (self._sandbox.identity, indexes, install_id)
        set_up_keys = checkpoint_keys.compute_set_up_keys(plan, self._snapshot, external_inputs)
        if self._context.interactive or not launch.can_relaunch(plan):
            return set_up_keys, None
        # This checkpoint is not shared, so that another cell's cannot replace it once it is dropped.
        key = checkpoint_keys.compute_launch_key(
            plan, self._snapshot, (external_inputs, directory.path.name), set_up_keys
        )
        if launch.is_relaunch_disabled(key, directory):
            return set_up_keys, None
        return set_up_keys, key

    def _restore_checkpoint(self, set_up_keys: list[str], launch_key: str | None) -> None:
        """Restore the cell's directory to the last valid checkpoint with one of these keys."""
        directory, context, checkpoints = self._directory, self._context, self._checkpoints
        context.observer.report_progress(self._plan.cell.id, "copying the working tree")
        keys = [*set_up_keys, launch_key] if launch_key else set_up_keys
        usable_keys = keys if self._plan.uses_checkpoints else []
        checkpoints.restore_latest(
            usable_keys, self._is_available, needs_new_checkpoint=launch_key is not None
        )
        if checkpoints.chain:
            self._environment_age = time.time() - checkpoints.chain[0].created_at
        root = get_root_view(self._sandbox, directory)
        for name in (HOME, TOOL_CACHE, self._plan.layout.temp):
            ensure_directory(root, name)
        make_directory(directory.exchange, empty=True)

    def _is_available(self, checkpoint: Checkpoint) -> bool:
        """Return whether the checkpoint is recent enough, and its images, tools and interpreters exist."""
        if self._context.refresh and checkpoint.created_at < self._context.started:
            return False
        if checkpoint.saved and not self._sandbox.has_saved(checkpoint.saved):
            return False
        for tool in (*checkpoint.job["tools"], *checkpoint.tool_layers):
            if not (self._directory.tools / tool).exists():
                return False
            (self._directory.tools / Path(tool).parts[0]).touch()  # `cireplay cache` prunes by the last use.
        interpreters = checkpoint.job["interpreters"].items()
        return all(
            self._sandbox.has_interpreter(version or None, identity) for version, identity in interpreters
        )

    def _start_sandbox(self) -> dict[str, str]:
        """Start the sandbox, and return the variables that no step may change."""
        plan, chain = self._plan, self._checkpoints.chain
        mounts, forced_variables = list(self._tool_config.mounts), {}
        if (self._object_store / "objects").is_dir():
            mounts.append(Mount(source=self._object_store / "objects", target=HISTORY))
        if plan.existing_python:
            interpreter = inspect_existing_python(plan.existing_python, self._context)
            mounts += list_existing_mounts(interpreter)
            packages = [directory for directory in interpreter.search_path if directory.endswith("-packages")]
            forced_variables = {
                "PYTHONPATH": self._sandbox.translate_paths(f"{CONTROL}/site"),
                "CIREPLAY_PACKAGES": os.pathsep.join(packages),
                "UV_NO_SYNC": "1",
            }
        self._sandbox.start(chain[-1].saved if chain else None, mounts)
        return forced_variables

    def _build_result(self, job: JobRun, environment: Environment | None) -> Result:
        """Return the Result without its final outcome, reason and tests."""
        plan = self._plan
        result = Result(
            cell=plan.cell,
            backend=plan.backend,
            outcome=Outcome.PASSED,
            differences=tuple(dict.fromkeys(self._collect_differences(job, environment))),
            steps=tuple(dict.fromkeys(job.state.step_titles)),
            omitted_steps=plan.omissions.omitted_steps,
            excused_steps=tuple(job.state.excused),
            suspect_step=job.suspect_step,
            environment_age=self._environment_age,
            packages_as_of=self._cutoff.time if self._cutoff else None,
            shares_layers=self._sandbox.overlay is not None,
        )
        if environment is None:
            return result
        return replace(
            result,
            python=environment.python,
            packages=environment.packages,
            dependency_info=environment.dependency_info,
        )

    def _collect_differences(self, job: JobRun, environment: Environment | None) -> list[Difference]:
        plan, untracked = self._plan, self._snapshot.untracked
        differences = [*self._differences, *(Difference(**fields) for fields in job.state.differences)]
        differences += report_unfiltered_steps(plan, job.outcomes)
        if plan.cell.ci and job.shell.keeps_access_times:
            read_by_set_up = self._checkpoints.list_accessed_files() & untracked
            differences += report_untracked_files({*self._tree.list_accessed(untracked), *read_by_set_up})
        if environment is None:
            return differences
        differences += compare_python(plan, environment.python)
        has_stopped_in_set_up = job.failure and not (
            job.failure.step.runs_tests or job.failure.events.has_session
        )
        if not has_stopped_in_set_up:
            differences += compare_packages(plan, environment.packages, differences, plan.project_name)
        return differences

    def _build_error_result(self, job: JobRun, error: CellError) -> Result:
        return replace(
            self._build_result(job, None),
            outcome=Outcome.ERROR,
            reason=str(error),
            output=error.output,
            failed_step=job.current_step.title if job.current_step else None,
            failure_kind=FailureKind.UNREACHABLE if isinstance(error, IndexUnreachable) else None,
        )

    def _check_strictness(self, differences: Sequence[Difference]) -> None:
        """Raise CellError if there are Differences and the user allows none."""
        if self._plan.strict and differences:
            self._differences = list(differences)
            aspects = ", ".join(
                dict.fromkeys(difference.name or difference.aspect for difference in differences)
            )
            raise CellError(f"--ci-strict: it differs from CI in {to_one_line(aspects)}.")
