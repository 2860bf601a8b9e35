"""Packs the part of a repository that is sent to a worker: no remotes, hooks, stashes or credentials."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_cireplay.hostgit.process import check_git, quote_alternates
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.project import Project
from pytest_cireplay.project import has_commit, query_git
from pytest_cireplay.run.tree.staging import SHA256_CONFIG
from pytest_cireplay.store.files import write_atomically

# The worker stages the received files, and its user's settings must not change the result.
_CONFIG = "[core]\nautocrlf = false\nexcludesFile = /dev/null\nattributesFile = /dev/null\n"
_GIT_PATHS = ("--git-path", "objects", "--git-path", "index", "--git-path", "shallow")
_LIST_OBJECTS = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any")
_REFERENCES = ("for-each-ref", "--format=%(objectname) %(refname)")


@dataclass(frozen=True, kw_only=True)
class RequiredHistory:
    """The commits whose files the cells may read."""

    depth: int = 1  # the number of commits from HEAD; 0 is all of them, and the branches
    commits: tuple[str, ...] = ()  # CI's commits, at which a cell also runs to prove a fix or excuse a step
    lfs: bool = True  # the content of LFS files


def compute_required_history(plans: Iterable[ReplayPlan]) -> RequiredHistory:
    """Return the history that the plans require: all that CI's checkout had, if they run CI's steps.

    Generated steps read only the tags.
    """
    depths, commits = {1}, set()
    lfs = False
    for plan in plans:
        lfs |= _needs_lfs(plan)
        if not all(step.is_generated for step in plan.steps):
            depths.add(0 if plan.history.fetches else plan.history.depth)
        job = plan.cell.ci
        if job and job.commit:
            commits |= {job.commit, *job.parents}
    return RequiredHistory(depth=0 if 0 in depths else max(depths), commits=tuple(sorted(commits)), lfs=lfs)


def _needs_lfs(plan: ReplayPlan) -> bool:
    options = plan.checkout_options
    return (options.enabled and options.lfs) or any(map(_needs_lfs, plan.needs))


@contextmanager
def create_git_directory(project: Project, required: RequiredHistory) -> Iterator[dict[str, Path]]:
    """Yield the files of a temporary `.git` for the worker, keyed by path from the project root.

    It contains all commits and their tags, but file contents only for the index and the commits in
    `required`.
    """
    root = project.root
    output = query_git(root, "rev-parse", "HEAD", *_GIT_PATHS) if project.git else None
    if output is None:
        yield {}
        return
    head, *paths = output.splitlines()
    object_directory, index, shallow = ((root / path).resolve() for path in paths)
    references, objects = _select_refs_and_objects(project, required)
    with TemporaryDirectory(prefix="cireplay-") as temporary_directory:
        directory = Path(temporary_directory, ".git")
        write_atomically(directory / "config", _CONFIG + (SHA256_CONFIG if len(head) == 64 else ""))
        write_atomically(directory / "HEAD", f"{head}\n")
        write_atomically(directory / "packed-refs", "".join(f"{line}\n" for line in references))
        # git requires the `refs` directory, and only files are sent.
        write_atomically(directory / "refs" / ".keep", "")
        for file in (index, shallow, *index.parent.glob("sharedindex.*")):
            if file.is_file():
                shutil.copyfile(file, directory / file.name)
        _pack_objects(objects, object_directory, directory)
        yield {
            path.relative_to(temporary_directory).as_posix(): path
            for path in directory.rglob("*")
            if path.is_file()
        }


def _select_refs_and_objects(project: Project, required: RequiredHistory) -> tuple[list[str], list[str]]:
    """Return the lines of packed-refs, and the names of all the objects that the worker gets."""
    root = project.root
    if required.depth:
        references, objects = _select_shallow_history(root, required.depth)
    else:
        references, objects = _select_full_history(root)
    local_commits = [commit for commit in required.commits if has_commit(project, commit)]
    if local_commits:
        objects += _read_git_lines(root, "rev-list", *local_commits, "--") + _list_objects(
            root, "--no-walk", *local_commits
        )
    referenced_objects = [line.partition(" ")[0] for line in references]
    return references, sorted({*referenced_objects, *objects})


def _select_shallow_history(root: Path, depth: int) -> tuple[list[str], list[str]]:
    """Return the lines of packed-refs and the objects, for a checkout of `depth` commits."""
    tags = _read_git_lines(root, *_REFERENCES, "--merged=HEAD", "refs/tags")
    commits, level = ["HEAD"], ["HEAD"]
    for _ in range(depth - 1):
        parents = _read_git_lines(root, "rev-parse", *(f"{commit}^@" for commit in level))
        level = list(dict.fromkeys(parents))
        if not level:
            break
        commits += level
    return tags, _read_git_lines(root, "rev-list", "HEAD", "--") + _list_objects(root, "--no-walk", *commits)


def _select_full_history(root: Path) -> tuple[list[str], list[str]]:
    """Return the packed-refs lines and the objects. Without a remote, local branches are used."""
    has_remote = bool(_read_git_lines(root, *_REFERENCES, "refs/remotes/origin"))
    branches = "refs/remotes/origin" if has_remote else "refs/heads"
    references = _read_git_lines(root, *_REFERENCES, branches, "refs/tags")
    return references, _list_objects(root, "HEAD", "--tags", f"--glob={branches}")


def _list_objects(root: Path, *revisions: str) -> list[str]:
    return _read_git_lines(root, *_LIST_OBJECTS, *revisions, "--")


def _read_git_lines(root: Path, *arguments: str) -> list[str]:
    return (query_git(root, *arguments) or "").splitlines()


def _pack_objects(objects: list[str], object_directory: Path, directory: Path) -> None:
    """Pack `objects` and the index's objects into `directory`. `object_directory` is only read."""
    (directory / "objects" / "pack").mkdir(parents=True)
    env = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": quote_alternates(object_directory)}
    indexed = check_git(directory.parent, *_LIST_OBJECTS, "--indexed-objects", env=env).splitlines()
    objects = sorted({*objects, *indexed})
    # With one thread, packing is deterministic, so an unchanged pack is not sent again.
    command = ("pack-objects", "-q", "--threads=1", str(directory / "objects" / "pack" / "pack"))
    check_git(directory.parent, *command, stdin="".join(f"{name}\n" for name in objects), env=env)
