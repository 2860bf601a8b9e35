"""Finds the composite action that a step uses: in the project, in a checkout, or in another repository."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_cireplay.conventions.references import get_action_directory, split_uses
from pytest_cireplay.model.ci import Step
from pytest_cireplay.plan import actions
from pytest_cireplay.sources.workflow.repository import Repository


@dataclass(frozen=True, kw_only=True)
class Composite:
    """A composite action, whose steps replace the step that uses it."""

    document: Mapping[str, Any]
    path: str  # its directory on the runner
    origin: Repository  # the repository that `uses: $/...` refers to in the action's steps


@dataclass(kw_only=True)
class CompositeResolver:
    """Finds the composite actions of one job, and records those that are missing or not fetched."""

    project: Repository
    workspace: str
    checkout: str | None = None  # the project's directory in the workspace
    # Maps the workspace directory of each other checkout to its "owner/name@ref".
    checkouts: dict[str, str] = field(default_factory=dict)
    # Maps each "owner/name@ref" in use to its local directory.
    fetched: dict[str, str] = field(default_factory=dict)
    unfetched: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # local actions that do not exist

    def find(self, uses: str, origin: Repository) -> Composite | None:
        """Return the composite action that `uses` names, or None if it is unavailable or of another kind.

        `origin` is the repository that contains the file in which the step is defined.
        """
        if uses.startswith("./"):
            return self._find_in_workspace(uses)
        if uses.startswith("$/") and origin.reference is None:
            return self._find_in_workspace(f"./{self.checkout or '.'}/{uses[2:]}")
        if uses.startswith("$/") and origin.reference:
            return self._find_remote(origin.reference, uses[2:])
        parts = split_uses(uses)
        if parts is None or actions.is_known(Step(title=uses, uses=uses)):
            return None
        return self._find_remote(*parts)

    def record_checkout(self, inputs: Mapping[str, str]) -> None:
        """Record the repository and the target directory of an actions/checkout step with these `inputs`."""
        repository, path = inputs.get("repository", ""), self.get_relative_path(inputs.get("path", ""))
        if repository and "github." not in repository and not repository.endswith(f"/{self.project.name}"):
            self.checkouts[path] = f"{repository}@{inputs.get('ref') or 'HEAD'}"
        elif self.checkout is None:
            self.checkout = path

    def get_relative_path(self, path: str, start: str = ".") -> str:
        """Return the workspace `path` relative to the directory `start`. An outside path stays absolute."""
        workspace = self.workspace.replace("\\", "/")
        path = path.replace("\\", "/")
        if path == workspace or path.startswith(workspace + "/"):
            path = "." + path.removeprefix(workspace)
        if path.startswith("/") or path[1:2] == ":":
            return path
        anchor = "/" + "_/" * (path.count("..") + 1)  # deep enough that no `..` is lost at the root
        return posixpath.relpath(anchor + path, anchor + start)

    def _find_in_workspace(self, uses: str) -> Composite | None:
        """Return the action in a workspace directory, which may lie in another repository's checkout."""
        repository, directory = self.project, self.get_relative_path(uses, self.checkout or ".")
        for checkout_directory, reference in self.checkouts.items():
            relative_path = self.get_relative_path(uses, checkout_directory)
            if relative_path.startswith("..") or (
                checkout_directory == "." and self.checkout not in (None, ".")
            ):
                continue
            if checked_out := self._get_fetched_repository(reference):
                repository, directory = checked_out, relative_path
        if repository.load_action(directory) is None:
            self.missing.append(uses)
        document = repository.load_composite_action(directory)
        path = f"{self.workspace}/{posixpath.normpath(uses)}"
        return Composite(document=document, path=path, origin=repository) if document else None

    def _find_remote(self, reference: str, directory: str) -> Composite | None:
        repository = self._get_fetched_repository(reference)
        document = repository.load_composite_action(directory) if repository else None
        if repository is None or document is None:
            return None
        self.fetched[reference] = str(repository.root)
        path = posixpath.normpath(f"{get_action_directory(reference, self.workspace)}/{directory}")
        return Composite(document=document, path=path, origin=repository)

    def _get_fetched_repository(self, reference: str) -> Repository | None:
        """Return a fetched repository. A missing one is added to `unfetched` for the next pass."""
        repository = self.project.get_fetched(reference)
        if repository is None and split_uses(reference):
            self.unfetched.append(reference)
        return repository
