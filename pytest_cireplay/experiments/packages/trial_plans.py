"""Rewrites a side's plan so that its tests run with a trial's packages.

`add_install_step` adds a step after the setup, which overrides the requirements and reuses the side's
checkpoint. `replace_pins` reruns the whole job with other pins, for a step that both installs and tests.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from pytest_cireplay.experiments.engine.plan_edits import find_first_test_step, insert_before_tests
from pytest_cireplay.experiments.packages.side import Packages, Side, format_requirement, is_same_release
from pytest_cireplay.model.ci import Package
from pytest_cireplay.model.plan import BASH, PlannedStep, ReplayPlan
from pytest_cireplay.model.result import Outcome, Result
from pytest_cireplay.shell.programs import unwrap_launchers

_INSTALL_STEP_TITLE = "Install the trial's packages"
_NO_ENVIRONMENT_MARKER = "the tests' environment is made by the step that tests"
_UV_RUN = re.compile(r"^[^#\n]*?\b(uv run [^\n;|&]*)", re.MULTILINE)
_WORD = re.compile(r"""(?:\$\{\{.*?\}\}|"[^"]*"|'[^']*'|\S)+""")  # a shell word, including its quotes

# The probe adds no pins to these commands. An install is retried without the side's cutoff date, which may
# predate the trial's release, or need upload times that the index lacks.
_PREAMBLE = f"""\
[ -x "$python" ] || {{ echo "{_NO_ENVIRONMENT_MARKER}"; exit 1; }}
unset UV_CONSTRAINT UV_OVERRIDE UV_REQUIRE_HASHES UV_RESOLUTION UV_EXCLUDE_NEWER
echo UV_NO_SYNC=1 >> "$GITHUB_ENV"
uv_pip() {{
  action=$1; shift
  CIREPLAY_NO_PINS=1 "$CIREPLAY_UV" --color never pip "$action" \\
    --python "$python" --break-system-packages "$@"
}}
uv_install() {{
  uv_pip install "$@" 2>/dev/null ||
    (export CIREPLAY_NO_DATE=1; uv_pip install "$@")
}}"""


@dataclass(frozen=True)
class Trial:
    """One combination of the two sides' packages to run the tests with."""

    packages: Packages  # the whole environment, except exempt packages
    releases: Packages = field(default_factory=dict)  # installed over `packages`, with their dependencies
    # names in `packages` that may take any version compatible with `releases`
    unpinned: frozenset[str] = frozenset()

    @property
    def pinned_packages(self) -> Packages:
        """Return the packages that keep their version, unless one of `releases` requires another."""
        return {name: package for name, package in self.packages.items() if name not in self.unpinned}


def add_install_step(side: Side, trial: Trial) -> ReplayPlan:
    """Return the plan of `side` with a step that installs the packages of `trial` before the tests."""
    test_steps = side.plan.steps[find_first_test_step(side.plan) :]
    lines = [
        f"python={shlex.quote(side.environment.executable or '')}",
        _PREAMBLE,
        *_iter_install_commands(side, trial),
    ]
    install = PlannedStep(title=_INSTALL_STEP_TITLE, script="\n".join(lines), shell=BASH, is_generated=True)
    return insert_before_tests(
        _prepare_trial_plan(side.plan), *_create_uv_environment_steps(test_steps), install
    )


def replace_pins(side: Side, trial: Trial) -> ReplayPlan:
    """Return the side's plan with the trial's packages as its pins. The job decides which it installs."""
    pins = {pin.name: pin for pin in side.plan.pins if pin.name not in side.packages}
    pins |= {**trial.pinned_packages, **trial.releases}
    return replace(_prepare_trial_plan(side.plan), pins=tuple(pins[name] for name in sorted(pins)))


def has_install_step_failed(result: Result) -> bool:
    """Return whether the step from `add_install_step` failed."""
    return result.outcome == Outcome.ERROR and result.failed_step == _INSTALL_STEP_TITLE


def is_environment_missing(result: Result) -> bool:
    """Return whether the install step failed because the tests' environment did not exist yet."""
    return has_install_step_failed(result) and _NO_ENVIRONMENT_MARKER in result.output


def _prepare_trial_plan(plan: ReplayPlan) -> ReplayPlan:
    """Return the plan without CI's outcome: CI never ran a trial, so no verdict compares the two."""
    return replace(plan, cell=replace(plan.cell, outcome=None), reports_dependencies=False)


def _iter_install_commands(side: Side, trial: Trial) -> Iterator[str]:
    """Yield the commands that turn the side's environment into the trial's."""
    installed = side.packages
    # A trial release is installed only once, together with its dependencies.
    pinned = {name: package for name, package in trial.pinned_packages.items() if name not in trial.releases}
    removed = sorted(installed.keys() - pinned.keys())
    if removed:
        yield shlex.join(["uv_pip", "uninstall", "--", *removed])
    changed = [
        pinned[name] for name in sorted(pinned) if not is_same_release(pinned[name], installed.get(name))
    ]
    if changed:
        yield _format_install_command(side, changed, options=["--no-deps"])
    if trial.releases:
        yield _format_install_command(side, list(trial.releases.values()), names=sorted(trial.unpinned))


def _format_install_command(
    side: Side, packages: Sequence[Package], *, options: Sequence[str] = (), names: Sequence[str] = ()
) -> str:
    indexes = side.get_indexes(*packages)
    argv = ["uv_install", *options]
    if indexes.extra:
        argv.append("--index-strategy=unsafe-best-match")
    for url in indexes.extra:
        argv += ["--extra-index-url", url]
    for url in indexes.find_links:
        argv += ["--find-links", url]
    return shlex.join([*argv, "--", *map(format_requirement, packages), *names])


def _create_uv_environment_steps(steps: Sequence[PlannedStep]) -> list[PlannedStep]:
    """Return a step that only creates the environment of the tests' `uv run`, which ignores pins."""
    for step in steps:
        match = _UV_RUN.search((step.script or "").replace("\\\n", " "))
        if match is None:
            continue
        words = tuple(_WORD.findall(match[1]))
        launched = unwrap_launchers(words)[1]
        if words[-len(launched) :] != launched:
            launched = launched[1:]  # `unwrap_launchers` puts `python` before a script or `-m`.
        uv_run = words[: len(words) - len(launched)]
        script = " ".join([*uv_run, "true || true"])
        return [replace(step, script=script, is_generated=True, runs_tests=False, failed=False, id=None)]
    return []
