"""Lists the files that a commit of the working tree would have: with edits, without ignored files."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from pytest_cireplay.errors import CellError
from pytest_cireplay.model.plan import Difference
from pytest_cireplay.model.project import Project
from pytest_cireplay.project import GITLINK, is_work_tree
from pytest_cireplay.run.tree import plain
from pytest_cireplay.run.tree.plain import EXECUTABLE, LINK, REGULAR
from pytest_cireplay.run.tree.staging import StagedTree, stage_work_tree

_EMPTY_BLOB_IDS = tuple(hashlib.new(algorithm, b"blob 0\0").hexdigest() for algorithm in ("sha1", "sha256"))


@dataclass(frozen=True)
class Snapshot:
    """The files of a working tree at one moment, or the part of them that a checkout creates."""

    project: Project
    digests: Mapping[str, str]  # by POSIX path from the root: the mode, the blob id, and any conversion
    untracked: frozenset[str] = frozenset()
    submodules: tuple[str, ...] = ()  # the directories of submodules that are not checked out
    # By path prefix: "" is the project's, and "vendor/lib/" a submodule's. Empty without git.
    trees: Mapping[str, StagedTree] = field(default_factory=dict)
    external: Mapping[str, Path] = field(default_factory=dict)  # files to copy, which no tree has
    lfs_object_ids: Mapping[str, str] = field(default_factory=dict)  # of the LFS files in `external`
    skipped: tuple[str, ...] = ()  # the paths outside a sparse checkout
    autocrlf: bool = False
    differences: tuple[Difference, ...] = ()

    @cached_property
    def key(self) -> str:
        """Return a digest of the names and content of all files."""
        return _hash_lines([self._listing, *map(self.digests.__getitem__, self._names)])

    @cached_property
    def links(self) -> list[str]:
        """Return the symbolic links."""
        return [name for name, digest in self.digests.items() if digest.startswith(LINK)]

    @cached_property
    def structure_digest(self) -> str:
        """Return a digest of what a step can observe without reading a file: names, modes and links."""
        items = self.digests.items()
        executable = [name for name, digest in items if digest.startswith(EXECUTABLE)]
        empty = [name for name, digest in items if digest.startswith(_EMPTY_BLOB_IDS, len(REGULAR))]
        links = [f"{name} {self.digests[name]}" for name in self.links]
        groups = [executable, empty, links, self.submodules]
        return _hash_lines([self._listing, *("\n".join(sorted(group)) for group in groups)])

    @cached_property
    def _names(self) -> list[str]:
        return sorted(self.digests)

    @cached_property
    def _listing(self) -> str:
        """Return all names as one string, which is much faster to search than a list."""
        return "\0".join([*self._names, ""])

    def has_path_containing(self, text: str) -> bool:
        """Return whether the path of any file contains `text`."""
        return text in self._listing

    def find_by_suffix(self, *suffixes: str) -> list[str]:
        """Return the paths that end with one of `suffixes`."""
        if not any(f"{suffix}\0" in self._listing for suffix in suffixes):
            return []
        return [name for name in self._names if name.endswith(suffixes)]

    def get_source_path(self, name: str) -> Path | None:
        """Return the file to copy for `name`, or None if git checks it out."""
        return self.external.get(name) or (None if self.trees else self.project.root / name)

    def group_by_tree(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Return `names` by the prefix of the tree that has them, each relative to that tree."""
        groups: dict[str, list[str]] = {}
        remaining = list(names)
        for prefix in sorted(self.trees, key=len, reverse=True):
            if members := [name.removeprefix(prefix) for name in remaining if name.startswith(prefix)]:
                groups[prefix] = members
                remaining = [name for name in remaining if not name.startswith(prefix)]
        return groups

    def read_unconverted(self, name: str) -> bytes:
        """Return the content of a file, without the conversions of a checkout."""
        if source := self.get_source_path(name):
            return source.read_bytes()
        [prefix] = self.group_by_tree([name])
        return self.trees[prefix].read_blobs([self.digests[name].split()[1]])[0]

    def merge_files(self, other: Snapshot, names: Iterable[str]) -> Snapshot:
        """Return a copy with the regular files of `other` in `names` whose paths do not exist here."""
        added = []
        for name in names:
            is_regular = name in other.digests and not other.digests[name].startswith(LINK)
            # A symlink instead of a parent directory would make the copy write outside the cell.
            is_blocked = any(parent.as_posix() in self.digests for parent in Path(name).parents)
            if is_regular and not is_blocked and not os.path.lexists(self.project.root / name):
                added.append(name)
        return replace(
            self,
            digests={**self.digests, **{name: other.digests[name] for name in added}},
            external={**self.external, **{name: other.project.root / name for name in added}},
        )


def take_snapshot(project: Project, cache: Path, outputs: Iterable[Path] = ()) -> Snapshot:
    """List the files of the project and of all its submodules. LFS files are pointers.

    `cache` and `outputs` are omitted if they are inside the tree.
    """
    root, excluded = project.root, (cache, *outputs)
    if project.git:
        return _stage_recursively(project, cache, excluded)
    if root in (Path.home().resolve(), Path(root.anchor)):
        raise CellError(
            f"{root} is not a project, and all of it would be copied. Run this in the project's directory."
        )
    names = _select_untracked(list(plain.list_files(root, cache)), root, excluded)
    return Snapshot(project, plain.hash_files(root, cache, names))


def _stage_recursively(project: Project, cache: Path, excluded: Sequence[Path]) -> Snapshot:
    trees: dict[str, StagedTree] = {}
    digests: dict[str, str] = {}
    untracked: set[str] = set()
    empty_submodules = []
    pending = [""]
    while pending:
        prefix = pending.pop()
        root = project.root / prefix
        tree, entries = stage_work_tree(root, cache, partial(_select_untracked, root=root, excluded=excluded))
        trees[prefix] = tree
        files = plain.parse_index_entries(entries)
        gitlinks = [name for name, digest in files.items() if digest.startswith(GITLINK)]
        for name in (*gitlinks, *tree.nested_repositories):
            files.pop(name, None)
            if is_work_tree(root / name):
                pending.append(f"{prefix}{name}/")
            else:
                empty_submodules.append(prefix + name)
        digests |= {prefix + name: digest for name, digest in files.items()} if prefix else files
        untracked.update(prefix + name for name in tree.untracked if name in files)
    return Snapshot(project, digests, frozenset(untracked), tuple(empty_submodules), trees)


def _select_untracked(names: list[str], root: Path, excluded: Sequence[Path]) -> list[str]:
    """Return `names` without virtual environments, tool caches and `excluded`, which git may not ignore."""
    excluded_names = [path.relative_to(root).as_posix() for path in excluded if path.is_relative_to(root)]
    environments = [name.removesuffix("pyvenv.cfg") for name in names if name.endswith("/pyvenv.cfg")]
    directories = (*environments, *(f"{path}/" for path in excluded_names))
    return [
        name
        for name in names
        if name not in excluded_names
        and not name.startswith(directories)
        and plain.NEVER_COPIED.isdisjoint(name.split("/"))
    ]


def is_content_digest(digest: str) -> bool:
    """Return whether `digest` is a regular file's, and equals `compute_file_digest` of its copy."""
    return not digest.startswith(LINK) and len(digest) == len(REGULAR + _EMPTY_BLOB_IDS[0])


def _hash_lines(lines: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(lines))).hexdigest()[:20]
