"""Finds the commits and the pull request under which GitHub may list the clone's current branch."""

import re
from collections.abc import Collection
from pathlib import Path

from pytest_cireplay.project import query_git

_MAX_BRANCH_COMMITS = 1000
_MAX_CANDIDATES = 10  # Each costs a request.
# ghstack pushes rewritten commits, and records the pull request in the local commit messages.
_PULL_TRAILER = re.compile(
    r"^Pull[ -]Request(?:[ -]resolved)?: https://[^/\s]+/(?P<repository>[^/\s]+/[^/\s]+)/pull/(?P<number>\d+)",
    re.MULTILINE,
)


def list_candidate_commits(root: Path, branch: str | None, default_branches: Collection[str]) -> list[str]:
    """Return HEAD, and then the earlier commits of `branch` that may have been pushed, newest first."""
    own_commits = _run_log(root, default_branches, "%H")
    # The oldest reflog entry is the commit that the branch was created at.
    reflog = (query_git(root, "rev-list", "--walk-reflogs", f"refs/heads/{branch}", "--") or "").split()[:-1]
    references = (
        query_git(root, "for-each-ref", "--format=%(objectname) %(refname:lstrip=3)", "refs/remotes") or ""
    )
    remote_tips = set()
    for line in references.splitlines():
        commit, _, name = line.partition(" ")
        if name != "HEAD" and name not in default_branches:
            remote_tips.add(commit)
    pushed = [commit for commit in (*own_commits, *reflog) if commit in remote_tips]
    head = (query_git(root, "rev-parse", "--verify", "-q", "HEAD") or "").split()
    return list(dict.fromkeys([*head, *own_commits[:_MAX_CANDIDATES], *pushed[:_MAX_CANDIDATES]]))


def find_pull_trailer(root: Path, default_branches: Collection[str]) -> tuple[str, str] | None:
    """Return the repository and number of the pull request that the branch's newest trailer names."""
    for message in _run_log(root, default_branches, "%B"):
        if match := _PULL_TRAILER.search(message):
            return match["repository"].lower(), match["number"]
    return None


def _run_log(root: Path, default_branches: Collection[str], log_format: str) -> list[str]:
    """Return `log_format` for each first parent of HEAD that is in no remote's default branch."""
    excluded = [f"--remotes=*/{name}" for name in default_branches]
    options = ("-z", "--first-parent", f"--max-count={_MAX_BRANCH_COMMITS}", f"--format={log_format}")
    return (query_git(root, "log", *options, "HEAD", "--not", *excluded, "--") or "").split("\0")[:-1]
