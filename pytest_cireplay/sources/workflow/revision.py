"""Reads the workflows and actions of one commit, without checking it out."""

import hashlib
import posixpath
from functools import cached_property
from pathlib import Path
from typing import override

from pytest_cireplay import limits
from pytest_cireplay.model.ci import ResolvedReferences
from pytest_cireplay.project import query_git
from pytest_cireplay.sources.workflow.repository import WORKFLOW_DIRECTORY, Repository


class Revision(Repository):
    """The project's repository at `commit`."""

    def __init__(
        self, root: Path, references: ResolvedReferences, commit: str, *, name: str | None = None
    ) -> None:
        super().__init__(root, references, name=name)
        self._commit = commit
        self._texts: dict[str, str | None] = {}

    @override
    def list_workflows(self) -> list[str]:
        return sorted(path for path in self._workflow_blobs if path.endswith((".yml", ".yaml")))

    @override
    def read(self, name: str) -> str | None:
        name = posixpath.normpath(name)
        if name not in self._texts:
            self._texts[name] = self._read_blob(name)
        return self._texts[name]

    def matches_working_tree(self) -> bool:
        """Return whether each file that has been read has the same text in the working tree."""
        working_tree = Repository(self.root, self.references)
        return all(
            (working_tree.read(name) or "").rstrip() == (text or "").rstrip()
            for name, text in self._texts.items()
        )

    @cached_property
    def _workflow_blobs(self) -> dict[str, str]:
        listing = query_git(self.root, "ls-tree", "-z", self._commit, f"{WORKFLOW_DIRECTORY}/") or ""
        entries = (entry.partition("\t") for entry in listing.split("\0") if entry)
        return {path: fields.split()[2] for fields, _, path in entries}

    def _read_blob(self, name: str) -> str | None:
        # A project may have a hundred workflows, so git is started only for those that have changed.
        text = super().read(name)
        if text is not None and _hash_blob(text) == self._workflow_blobs.get(name):
            return text
        text = query_git(self.root, "cat-file", "blob", f"{self._commit}:{name}")
        if text is None or len(text) > limits.DOCUMENT_BYTES:
            return None
        return text.removeprefix("\ufeff") + "\n"


def _hash_blob(text: str) -> str:
    content = text.encode(errors="replace")
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()
