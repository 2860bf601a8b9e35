"""Defines the state that a job's steps pass to later ones."""

from dataclasses import asdict, dataclass, field
from typing import Any

from pytest_cireplay.model.plan import Difference


@dataclass(kw_only=True)
class JobState:
    """The state of a job between two steps. It is plain data, which a checkpoint keeps as JSON."""

    env: dict[str, str] = field(default_factory=dict)  # what was written to GITHUB_ENV
    # The values that CI's log shows for the variables in `env`. In a step, the local values replace them.
    logged: dict[str, str] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)  # what was written to GITHUB_PATH, latest first
    fallback_path: list[str] = field(default_factory=list)  # directories after the system's own
    steps: dict[str, Any] = field(default_factory=dict)  # the `steps` context

    pythons: dict[str, str] = field(default_factory=dict)  # the directory of each requested version
    # the identity of each version's base interpreter
    interpreters: dict[str, str] = field(default_factory=dict)
    tools: list[str] = field(default_factory=list)  # the cached programs that the cell links to

    step_titles: list[str] = field(default_factory=list)  # of the steps that ran
    # the fields of each step that ran, with expressions evaluated
    steps_as_run: list[dict[str, Any]] = field(default_factory=list)
    excused: list[str] = field(default_factory=list)
    differences: list[dict[str, Any]] = field(default_factory=list)

    def add_differences(self, *differences: Difference) -> None:
        """Record `differences` from CI."""
        self.differences += [asdict(difference) for difference in differences]
