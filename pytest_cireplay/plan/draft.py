"""Defines the mutable state of planning one cell, and the working tree that it is planned for."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pytest_cireplay.model.capabilities import Capabilities
from pytest_cireplay.model.ci import Cell, Service
from pytest_cireplay.model.plan import BASH, Difference, DifferenceReason, Layout, PlannedStep
from pytest_cireplay.model.project import Project
from pytest_cireplay.model.settings import Settings
from pytest_cireplay.plan.metadata import Metadata, read_metadata
lazy from pytest_cireplay.plan.program import Program


@dataclass(frozen=True)
class Tree:
    """The working tree and its settings, which all cells of a replay share."""

    project: Project
    settings: Settings
    cells: tuple[Cell, ...] = ()  # every cell of the sources, selected or not
    edited: bool = False  # it has uncommitted edits

    @property
    def directory(self) -> Path:
        """Return the project's directory."""
        return self.project.root / self.project.directory

    @cached_property
    def metadata(self) -> Metadata:
        """Return the metadata that the project's files declare."""
        return read_metadata(self.directory)

    def contains(self, path: str) -> bool:
        """Return whether `path`, relative to the project's directory, exists and is inside the tree."""
        try:
            found = (self.directory / path).resolve()
            return not Path(path).is_absolute() and found.is_relative_to(self.project.root) and found.exists()
        except OSError, ValueError:
            return False


@dataclass(kw_only=True)
class Draft:
    """The mutable fields of one cell's plan, which the planners fill in."""

    cell: Cell
    tree: Tree
    layout: Layout
    capabilities: Capabilities
    shares_network: bool = False
    has_engine: bool = False  # a Docker engine can run the job's services
    program: Program | None = None  # set only if the cell runs CI's steps
    is_needed: bool = False  # another job uses this cell's artifacts or outputs
    needs: dict[str, Cell] = field(default_factory=dict)  # the cells whose artifacts it downloads, by id
    # The remaining fields are copied to the plan.
    services: list[Service] = field(default_factory=list)
    steps: list[PlannedStep] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    omitted_steps: list[str] = field(default_factory=list)
    omitted_later_steps: list[str] = field(default_factory=list)
    omitted_ids: list[str] = field(default_factory=list)
    lacks_packages: bool = False
    read_only_mounts: list[str] = field(default_factory=list)  # host paths that the cell may read
    differences: list[Difference] = field(default_factory=list)

    @property
    def project_directory(self) -> str:
        """Return the project's directory as the steps see it."""
        return f"{self.layout.checkout}/{self.tree.project.directory}".removesuffix("/.")

    def create_step(self, title: str, script: str, *, tests: bool = False, in_ci: bool = True) -> PlannedStep:
        """Return a generated step. It runs in bash, in the project's directory."""
        return PlannedStep(
            title=title,
            script=script,
            shell=BASH,
            working_directory=self.project_directory,
            is_generated=True,
            runs_tests=tests,
            may_install=not tests,
            counts_for_verdict=in_ci,
        )

    def add_step_difference(
        self, step: str, why: str, *, ci: str | None = None, local: str | None = None
    ) -> None:
        """Add a Difference for the step with the title `step`."""
        self.differences.append(Difference(aspect="step", name=step, ci=ci, local=local, why=why))

    def add_not_run_difference(self, title: str, why: str, *, ci: str | None = None) -> None:
        """Add a Difference for the step with that `title`, which CI ran and the replay does not."""
        reason = DifferenceReason.STEP_NOT_RUN
        self.differences.append(
            Difference(aspect="step", name=title, ci=ci, local="not run", why=why, reason=reason)
        )
