"""Reads the repository that contains a workflow file: its other workflows, actions and version files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_cireplay import limits
from pytest_cireplay.decoding import read_text
from pytest_cireplay.expressions.values import Assumed, to_text
from pytest_cireplay.model.ci import ResolvedReferences
from pytest_cireplay.sources.yaml_documents import Yaml, load_yaml

WORKFLOW_DIRECTORY = ".github/workflows"


class Repository:
    """Reads files from the project's repository or, if `reference` is set, from a fetched repository."""

    def __init__(
        self,
        root: Path,
        references: ResolvedReferences,
        reference: str | None = None,
        *,
        name: str | None = None,
    ) -> None:
        self.root = root.resolve()
        self.name = re.sub(r"[^A-Za-z0-9_.-]", "-", name or self.root.name) or "project"
        self.reference = reference  # "owner/name@ref"
        self.references = references
        self.documents: dict[str, Yaml] = {}  # the files in use, by their names
        self._parsed: dict[str, Yaml] = {}
        self._fetched: dict[str, Repository] = {}

    @classmethod
    def find_enclosing(cls, workflow: Path | None, references: ResolvedReferences) -> Repository:
        """Return the repository that contains the file `workflow`, or else the current directory."""
        parents = workflow.absolute().parents if workflow else ()
        for directory in parents:
            if directory.name == ".github":
                return cls(directory.parent, references)
        return cls(Path.cwd(), references)

    def get_fetched(self, reference: str) -> Repository | None:
        """Return the repository "owner/name@ref", or None if it has not been fetched."""
        if reference not in self._fetched and reference in self.references.directories:
            self._fetched[reference] = Repository(
                Path(self.references.directories[reference]), self.references, reference
            )
        return self._fetched.get(reference)

    def list_workflows(self) -> list[str]:
        """Return the paths of the workflow files, relative to the root."""
        paths = self.root.glob(f"{WORKFLOW_DIRECTORY}/*.y*ml")
        return sorted(f"{WORKFLOW_DIRECTORY}/{path.name}" for path in paths)

    def load_composite_action(self, directory: str) -> Mapping[str, Any] | None:
        """Return the action in `directory`, or None if there is none or it is not a composite action."""
        action = self.load_action(directory)
        runs = action.get("runs") if action else None
        return action if isinstance(runs, Mapping) and runs.get("using") == "composite" else None

    def load_action(self, directory: str) -> Mapping[str, Any] | None:
        """Return the metadata of the action in `directory`, or None if there is none."""
        return self.load_document(f"{directory}/action.yml") or self.load_document(f"{directory}/action.yaml")

    def read(self, name: str) -> str | None:
        """Return a file's text, or None if the repository has no such file. Nothing outside it is read."""
        try:
            path = (self.root / name).resolve()
            is_repository_file = path.is_relative_to(self.root) and path.is_file()
            if not is_repository_file or path.stat().st_size > limits.DOCUMENT_BYTES:
                return None
            return read_text(path)
        except OSError, ValueError, RuntimeError:  # RuntimeError is a symlink loop.
            return None

    def load_document(self, name: str) -> Mapping[str, Any] | None:
        """Return the mapping in a YAML file, if there is one, and note the file as in use.

        Raises SourceError.
        """
        mapping = self.peek_document(name)
        if name in self._parsed:
            self.documents[name] = self._parsed[name]
        return mapping

    def peek_document(self, name: str) -> Mapping[str, Any] | None:
        """Return the same as `load_document`, without recording the file as in use."""
        if name not in self._parsed:
            text = self.read(name)
            if text is None:
                return None
            self._parsed[name] = load_yaml(text, name, numbers_as_written=False)
        data = self._parsed[name].data
        return data if isinstance(data, Mapping) else None

    def hash_files(self, patterns: Sequence[Any]) -> Assumed:
        """Approximate `hashFiles`. A replay needs to know only whether its result is empty."""
        for name in map(to_text, patterns):
            is_glob = re.search(r"[*?\[!]", name)
            if is_glob or self.read(name) is not None:
                return Assumed("hashFiles()", "0" * 64)
        return Assumed("hashFiles()", "")
