"""Builds the copy's `.git` as CI's checkout did. The user's repository is only read.

The objects are copied to a store in the cache, which has only those that the commits refer to. So a cell sees
no stash, no previously staged file, and no remote, hook or credential.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_cireplay.errors import CellError
from pytest_cireplay.hostgit.process import check_git, quote_alternates, split_entries
from pytest_cireplay.model.plan import History
from pytest_cireplay.project import query_git
from pytest_cireplay.run.tree.snapshot import Snapshot
from pytest_cireplay.run.tree.staging import SHA256_CONFIG, StagedTree
from pytest_cireplay.store.files import read_regular_file, remove_path, write_atomically
from pytest_cireplay.store.layout import compute_key

# Resetting a file's access time changes its ctime, and a container may show another owner.
_CONFIG = "[core]\n\tcheckStat = minimal\n\ttrustctime = false\n[gc]\n\tauto = 0\n"
_EDITS_PACK = "edits"
_IDENTITY = {f"GIT_{role}_{key}": "cireplay" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}


@dataclass(frozen=True, kw_only=True)
class GitDirectory:
    """The contents of the copy's `.git`."""

    texts: Mapping[str, str]  # each file but the index, by its name in `.git`
    tree: str  # the id of the index's tree
    is_dirty: bool
    origin: Mapping[str, str]  # the files of a bare repository that replaces `origin`


def build_git_directory(
    snapshot: Snapshot, history: History, store: Path, objects_in_cell: str, origin: str
) -> GitDirectory | None:
    """Fill `store` with the objects that the copy needs. The cell sees them at `objects_in_cell`."""
    if not snapshot.trees or snapshot.project.commit is None:
        return None
    staged = snapshot.trees[""]
    repository = _Repository(staged, store)
    repository.drop_removed_files(staged.untracked)
    tree = staged.tree_id
    has_edits = tree != repository.head_tree
    head = repository.head
    if history.requires_clean_tree and has_edits:
        head = _commit_edits(repository, tree)
    commits, boundary_commits = _list_fetched_commits(repository, head, history.depth)
    needs_references = history.tags or history.fetches
    tags, branches = _list_references(repository) if needs_references else ({}, {})
    if needs_references or not history.depth:
        repository.pack_objects("pack", [repository.head, *tags.values(), *branches.values()], walk=True)
    elif committed := [commit for commit in commits if commit != head or head == repository.head]:
        repository.pack_objects("pack", committed, walk=False)
    else:
        repository.pack_objects("pack", [repository.head_tree], walk=False)
    if has_edits:
        repository.pack_objects(_EDITS_PACK, [tree, f"^{repository.head_tree}"], walk=False)

    checked_out = dict(tags) if history.tags else {}
    if not history.depth:
        checked_out |= {f"refs/remotes/origin/{name}": commit for name, commit in branches.items()}
    texts = _build_repository_files(
        head, objects_in_cell, checked_out, [*boundary_commits, *repository.shallow_commits]
    )
    texts["config"] += f'[remote "origin"]\n\turl = {origin}\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n'
    if len(snapshot.trees) > 1:
        texts["config"] += _disable_submodule_updates(repository, tree, snapshot.trees.keys())
    heads = {f"refs/heads/{name}": commit for name, commit in branches.items()}
    bare = _build_repository_files(head, objects_in_cell, tags | heads, repository.shallow_commits)
    is_dirty = has_edits and not history.requires_clean_tree
    return GitDirectory(texts=texts, tree=tree, is_dirty=is_dirty, origin=bare)


class _Repository:
    """The user's repository, with all new objects written to `store`."""

    def __init__(self, staged: StagedTree, store: Path) -> None:
        root = staged.root
        self.root, self.store = root, store
        output = query_git(root, "rev-parse", "HEAD", "HEAD^{tree}", "--git-path", "shallow")
        if output is None:
            raise CellError(f"git cannot read {root}. See what `git status` says there.")
        self.head, self.head_tree, shallow = output.splitlines()
        self.shallow_commits = read_regular_file(root / shallow).split()
        (store / "objects" / "pack").mkdir(parents=True, exist_ok=True)
        store.touch()
        self._objects = {
            "GIT_OBJECT_DIRECTORY": str(store / "objects"),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": quote_alternates(
                staged.user_objects, staged.store / "objects"
            ),
        }

    def run_git(self, *arguments: str, text: str = "", env: Mapping[str, str] | None = None) -> str:
        """Run git and return its stdout."""
        return check_git(self.root, *arguments, stdin=text, env={**self._objects, **(env or {})})

    def drop_removed_files(self, untracked: Sequence[str]) -> None:
        """Delete the uncommitted objects if a path has left `untracked`: it may be an ignored secret now."""
        record = self.store / "untracked"
        previous = set(read_regular_file(record).split("\0")) - {""}
        if not previous.issubset(untracked):
            remove_path(self.store / "packed")
            for path in self.store.glob(f"objects/pack/{_EDITS_PACK}-*"):
                remove_path(path)
        if previous != set(untracked):
            write_atomically(record, "\0".join(untracked))

    def pack_objects(self, name: str, revisions: Sequence[str], *, walk: bool) -> None:
        """Copy the objects of `revisions` that the store lacks into a pack whose file starts with `name`.

        With `walk`, the history of the commits is included.
        """
        marker = self.store / "packed" / compute_key(revisions, walk)
        if marker.exists():
            return
        listing = ["rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--stdin"]
        if not walk:
            listing.append("--no-walk")
        needed = self.run_git(*listing, text="\n".join([*revisions, ""]))
        store_only = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": ""}
        output = self.run_git(
            "cat-file", "--batch-check=present", text=f"{needed}\n".lstrip(), env=store_only
        )
        missing = [line.split()[0] for line in output.splitlines() if line != "present"]
        if missing:
            base = str(self.store / "objects" / "pack" / name)
            self.run_git("pack-objects", "--quiet", "--window=0", base, text="\n".join([*missing, ""]))
        write_atomically(marker, "")


def _disable_submodule_updates(repository: _Repository, tree: str, prefixes: Collection[str]) -> str:
    """Return the configuration that makes `git submodule update` skip the submodules at `prefixes`.

    They have their files and no `.git`, so git would try to clone into a directory that is not empty.
    """
    try:
        listing = repository.run_git("config", "-z", f"--blob={tree}:.gitmodules", "--get-regexp", r"\.path$")
    except CellError:
        return ""  # The tree has nested repositories, but no submodules.
    text = ""
    for entry in split_entries(listing):
        key, _, path = entry.partition("\n")
        if f"{path}/" in prefixes:
            name = key.removeprefix("submodule.").removesuffix(".path")
            text += f"[submodule {json.dumps(name, ensure_ascii=False)}]\n\tupdate = none\n"
    return text


def _list_fetched_commits(repository: _Repository, head: str, depth: int) -> tuple[list[str], list[str]]:
    """Return the commits that a fetch of `head` with `depth` gets, and those at its shallow boundary."""
    if depth <= 1:
        return [head], [head] if depth else []
    lines = repository.run_git("rev-list", "--parents", "--topo-order", head).splitlines()
    parents = {line.split()[0]: line.split()[1:] for line in lines}
    commits, level = {head: None}, [head]
    for _ in range(min(depth - 1, len(parents))):
        next_level = {parent: None for commit in level for parent in parents[commit]}
        level = [commit for commit in next_level if commit not in commits]
        commits |= dict.fromkeys(level)
    return list(commits), [commit for commit in level if parents[commit]]


def _list_references(repository: _Repository) -> tuple[dict[str, str], dict[str, str]]:
    """Return the tags and the remote's branches, or the local branches if there is no remote."""
    lines = repository.run_git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
    references = dict(line.split() for line in lines)
    tags = {name: target for name, target in references.items() if name.startswith("refs/tags/")}
    for prefix in ("refs/remotes/origin/", "refs/heads/"):
        branches = {
            name.removeprefix(prefix): commit
            for name, commit in references.items()
            if name.startswith(prefix)
        }
        branches.pop("HEAD", None)
        if branches:
            break
    return tags, branches


def _commit_edits(repository: _Repository, tree: str) -> str:
    """Commit `tree` on top of HEAD and return the id. HEAD's date is used, so the id is reproducible."""
    date = repository.run_git("log", "-1", "--format=%cI", repository.head)
    env = {**_IDENTITY, "GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
    options = ("--no-gpg-sign", "-p", repository.head, "-m", "Uncommitted edits")
    return repository.run_git("commit-tree", *options, tree, env=env)


def _build_repository_files(
    head: str, objects: str, references: Mapping[str, str], shallow: Sequence[str]
) -> dict[str, str]:
    """Return the files of a repository that borrows its `objects`. `shallow` commits lack their parents."""
    files = {
        "HEAD": f"{head}\n",
        "config": _CONFIG + (SHA256_CONFIG if len(head) == 64 else ""),
        "objects/info/alternates": f"{objects}\n",
        "refs/heads/.keep": "",
        "packed-refs": "".join(f"{target} {name}\n" for name, target in sorted(references.items())),
    }
    if shallow:
        files["shallow"] = "".join(f"{commit}\n" for commit in sorted(set(shallow)))
    return files
