"""Finds the user's project, and fetches CI's commit of it. The user's repository is only read."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

lazy from filelock import FileLock

from pytest_cireplay.errors import CellError
from pytest_cireplay.hostgit import lfs
from pytest_cireplay.hostgit.process import run_git, split_entries
from pytest_cireplay.model.ci import Job
from pytest_cireplay.model.project import Project
from pytest_cireplay.store.layout import CacheDirectory, build_directory_name, get_cache_root, get_lock_path

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini")
_COMMIT_ID = re.compile(r"[0-9a-f]{7,64}")
GITLINK = "160000 "  # the mode of a submodule's entry in the index


def query_git(root: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str | None:
    """Return the stdout of git in the work tree at `root`, or None if git fails or is not installed."""
    try:
        completed = run_git(root, *arguments, env=env)
    except OSError:
        return None
    return os.fsdecode(completed.stdout).rstrip("\n") if completed.returncode == 0 else None


def query_clone(clone: Path, *arguments: str) -> str | None:
    """Return the stdout of git in a repository that the user named, which may be bare."""
    is_bare = not (clone / ".git").exists()
    return query_git(clone, *arguments, env={"GIT_DIR": str(clone.absolute())} if is_bare else None)


def find_project(cwd: Path) -> Project:
    """Return the nearest project at or above `cwd`."""
    cwd = cwd.resolve()
    root = _find_work_tree(cwd)
    if root is None:
        return Project(root=_find_project_directory([cwd, *cwd.parents]) or cwd)
    if root != cwd and query_git(root, "check-ignore", "-q", "--", str(cwd)) is not None:
        return Project(root=cwd)  # An ignored directory is not part of the enclosing repository.
    inside = [directory for directory in (cwd, *cwd.parents) if directory.is_relative_to(root)]
    directory = _find_project_directory(inside) or root
    return Project(
        root=root,
        directory=directory.relative_to(root).as_posix(),
        git=True,
        commit=query_git(root, "rev-parse", "--verify", "-q", "HEAD"),
        repositories=tuple(_read_remotes(root)),
    )


def _find_work_tree(cwd: Path) -> Path | None:
    """Return the nearest directory with a valid `.git`, a name that git refuses to check out."""
    for directory in (cwd, *cwd.parents):
        if (directory / ".git").exists() and query_git(directory, "rev-parse", "--show-toplevel"):
            return directory
    return None


def _find_project_directory(directories: Sequence[Path]) -> Path | None:
    for directory in directories:
        if any((directory / name).is_file() for name in _PROJECT_FILES):
            return directory
    return None


def has_edits(project: Project, *, untracked: bool = False) -> bool:
    """Return whether the working tree differs from its commit. With `untracked`, a new file counts too."""
    return _has_changes(project.root, "normal" if untracked else "no")


def _has_changes(root: Path, untracked_mode: str) -> bool:
    options = ("--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty")
    entries = split_entries(query_git(root, "status", *options, f"--untracked-files={untracked_mode}") or "")
    if any(not entry.startswith(" M ") for entry in entries):
        return True
    # With its filter disabled, an LFS file with a new timestamp appears modified.
    modified = [entry.removeprefix(" M ") for entry in entries]
    filters = lfs.get_clean_filters(root, modified)
    for name in modified:
        if filters.get(name) != "lfs":
            return True
        if run_git(root, "cat-file", "blob", f":0:{name}").stdout != lfs.compute_pointer(root / name):
            return True
    submodules = [root / path for path in _list_gitlinks(root)]
    return any(_has_changes(path, untracked_mode) for path in submodules if is_work_tree(path))


def _list_gitlinks(root: Path) -> dict[str, str]:
    """Return the commit of each submodule in the index, by its path."""
    if not (root / ".gitmodules").exists():
        return {}
    entries = split_entries(query_git(root, "ls-files", "-z", "--stage") or "")
    return {entry.partition("\t")[2]: entry.split()[1] for entry in entries if entry.startswith(GITLINK)}


def is_work_tree(directory: Path) -> bool:
    """Return whether `directory` has a `.git`, and its absolute path contains no symbolic link."""
    return (directory / ".git").exists() and directory.resolve() == directory


def parse_submodule_paths(gitmodules: str) -> list[str]:
    """Return the paths that the text of a .gitmodules file names."""
    return re.findall(r"^\s*path\s*=\s*(.*\S)", gitmodules, re.MULTILINE)


def has_commit(project: Project, commit: str) -> bool:
    """Return whether the user's repository has `commit`."""
    if not project.git or not _COMMIT_ID.fullmatch(commit):
        return False
    return query_git(project.root, "cat-file", "-e", f"{commit}^{{commit}}") is not None


def find_local_commit(job: Job, project: Project) -> str | None:
    """Return the job's commit if the user's repository has it.

    A pull request's merge commit is in no clone, so its head is the fallback.
    """
    for commit in (job.commit, *job.parents[:1]):
        if commit and has_commit(project, commit):
            return commit
    return None


def is_ancestor(root: Path, ancestor: str, descendant: str) -> bool:
    """Return whether the clone at `root` has both commits, and `descendant` contains `ancestor`."""
    return (
        query_git(root, "merge-base", "--is-ancestor", "--end-of-options", ancestor, descendant) is not None
    )


def check_out_commit_copy(
    project: Project, commit: str, repository: str | None, parents: Sequence[str] = (), *, pack: bytes = b""
) -> Project:
    """Return `project` at `commit`, in a clone in the cache.

    GitHub deletes a pull request's merge commit after a new push, so it is recreated from `parents`. `pack`
    has the objects of a commit that the user's repository lacks.
    """
    if not _COMMIT_ID.fullmatch(commit):
        raise CellError(f"{commit!r} is not a commit id. Check that the log is complete.")
    clone = get_cache_root() / CacheDirectory.COMMITS / build_directory_name(commit[:12], str(project.root))
    clone.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(get_lock_path(get_cache_root(), clone.name)):
        if not (clone / ".git" / "complete").exists():
            shutil.rmtree(clone, ignore_errors=True)
            _create_repository(clone, project.root if project.git else None)
            if pack:
                run_git(clone, "unpack-objects", "-q", stdin=pack)
            _check_out_commit(project, commit, repository, parents, clone)
            (clone / ".git" / "complete").touch()
        _clone_submodules(project.root, clone)
    clone.touch()
    directory = project.directory if (clone / project.directory).is_dir() else "."
    repositories = (repository,) if repository else project.repositories
    return replace(
        project, root=clone, directory=directory, git=True, commit=commit, repositories=repositories
    )


def _check_out_commit(
    project: Project, commit: str, repository: str | None, parents: Sequence[str], clone: Path
) -> None:
    """Check out `commit` in the repository `clone`."""
    # Local commits come first, since they need no network.
    for urls in ([], _list_fetch_urls(project, repository)):
        if _switch_to_commit(clone, commit, urls) or _recreate_merge(clone, parents, urls):
            break
    else:
        raise CellError(
            f"CI's commit {commit[:12]} is not in this repository and could not be fetched. Run `git fetch` "
            "for the branch or pull request that CI tested, in a clone of its repository."
        )


def _create_repository(clone: Path, source: Path | None) -> None:
    """Create a repository at `clone` with the git and LFS objects of the work tree `source`, if any."""
    clone.mkdir(exist_ok=True)
    command = ("clone", "--no-checkout", str(source)) if source else ("init",)
    if query_git(clone, *command, "-q", "--template=", str(clone)) is None:
        raise CellError("CI's commit is checked out with git, which failed or is not installed.")
    if source:
        query_git(clone, "config", "lfs.storage", str(lfs.find_storage(source)))


def _clone_submodules(root: Path, clone: Path) -> None:
    """Check out in `clone` each submodule that the user has initialized in `root`.

    Commits come from the user's submodule or its remotes, never from a URL in `.gitmodules`.
    """
    for path, commit in _list_gitlinks(clone).items():
        source, target = root / path, clone / path
        if not is_work_tree(source) or target.resolve() != target:
            continue
        if not (target / ".git" / "complete").exists():
            shutil.rmtree(target, ignore_errors=True)
            _create_repository(target, source)
            if not _switch_to_commit(target, commit, list(_read_remotes(source).values())):
                raise CellError(
                    f"commit {commit[:12]} of the submodule {path} is missing. Run `git fetch` in {source}."
                )
            (target / ".git" / "complete").touch()
        _clone_submodules(source, target)


def _list_fetch_urls(project: Project, repository: str | None) -> list[str]:
    """Return the URLs that may have a commit of the repository "owner/name"."""
    remotes = _read_remotes(project.root) if project.git else {}
    if repository in remotes:
        return [remotes[repository]]
    urls = list(remotes.values())
    if repository and re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        server = os.environ.get("GITHUB_SERVER_URL", "https://github.com")
        urls.append(f"{server}/{repository}")
    return urls


def _switch_to_commit(clone: Path, commit: str, urls: Sequence[str]) -> bool:
    """Check out `commit`, fetching it from `urls` if necessary. Return whether that succeeded."""
    switch = ("checkout", "-q", "--detach", commit, "--")
    if not _COMMIT_ID.fullmatch(commit):
        return False
    if query_git(clone, *switch) is not None:
        return True
    for url in urls:
        if query_git(clone, "fetch", "-q", "--", url, commit) is not None:
            return query_git(clone, *switch) is not None
    return False


def _recreate_merge(clone: Path, parents: Sequence[str], urls: Sequence[str]) -> bool:
    """Recreate a pull request's merge commit from its head and base. Return whether that succeeded."""
    if len(parents) != 2 or not all(_switch_to_commit(clone, parent, urls) for parent in parents):
        return False
    identity = ("-c", "user.name=GitHub", "-c", "user.email=noreply@github.com")
    options = ("-q", "--no-ff", "--no-edit", "--no-gpg-sign", "--no-verify")
    return query_git(clone, *identity, "merge", *options, parents[0]) is not None


def _read_remotes(root: Path) -> dict[str, str]:
    """Return the URL of each remote, by its "owner/name"."""
    # `--local` ignores `include.path`, which may name a tracked file.
    listing = query_git(root, "config", "--local", "--get-regexp", r"^remote\..*\.url$") or ""
    remotes = {}
    for line in listing.splitlines():
        url = line.partition(" ")[2]
        parts = re.split(r"[/:\\]", url.rstrip("/").removesuffix(".git"))
        remotes["/".join(parts[-2:])] = url
    return remotes
