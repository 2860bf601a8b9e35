"""Finds the GitHub repositories of a local clone, and the newest workflow runs of its current branch."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from urllib.parse import quote

from pytest_cireplay.errors import SourceError
from pytest_cireplay.model.project import Project
from pytest_cireplay.project import is_ancestor, query_git
from pytest_cireplay.sources.github.address import REPOSITORY
from pytest_cireplay.sources.github.client import Client, RequestRefusedError
from pytest_cireplay.sources.github.local_history import (
    find_pull_trailer,
    list_candidate_commits,
)
from pytest_cireplay.sources.github.runs import (
    WorkflowRun,
    iter_branch_runs,
    list_commit_runs,
    list_merge_queue_runs,
    list_pull_runs,
)
from pytest_cireplay.sources.github.server import Server, UnknownHostError, find_server

_MAX_BRANCH_NAMES = 5
_MAX_BRANCH_RUNS = 50
# A URL, or the short form of ssh: git@github.com:owner/name.git
_REMOTE = re.compile(
    rf"(?:(?P<scheme>[a-z+]+)://)?(?:[^/]*@)?(?P<host>\w[\w.-]*)(?(scheme)(?::\d+)?/|:/?)"
    rf"(?P<repository>{REPOSITORY})",
    re.ASCII,
)


@dataclass(frozen=True)
class _Repository:
    """The GitHub repository of one remote."""

    client: Client
    name: str  # in lower case; the current name if the repository was renamed
    parent: str | None  # the parent repository, if this is a fork
    default_branch: str


class Checkout:
    """Queries GitHub for the runs of the user's clone."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.branch = query_git(project.root, "symbolic-ref", "--quiet", "--short", "HEAD")

    def list_newest_runs(self) -> list[WorkflowRun]:
        """Return the runs that decide whether the current branch, or its pull request, is green."""
        tracked = self._get_branch_setting("merge")
        if pull := re.fullmatch(r"refs/pull/(\d+)/(?:head|merge)", tracked):  # `gh pr checkout` sets this.
            return self.list_pull_runs(pull[1])
        if (runs := self._list_stacked_pull_runs()) is not None:
            return runs
        runs = self._list_runs_by_commit()
        for branch in self._list_branch_names(runs, tracked.removeprefix("refs/heads/")):
            runs = self._add_branch_runs(runs, branch)
        for client in self.clients:
            if head_runs := [
                run for run in runs if run.repository == client.repository and self._is_topic_run(run)
            ]:
                runs += list_merge_queue_runs(client, head_runs)
        return list({run.url: run for run in runs}.values())

    def _list_stacked_pull_runs(self) -> list[WorkflowRun] | None:
        """Return the runs of the open pull request that a ghstack trailer names, or None without one."""
        repository, number = find_pull_trailer(self._project.root, self._default_branches) or ("", "")
        for client in self.clients:
            if client.repository.lower() == repository:
                with client.convert_response_errors():
                    is_open = client.get(f"pulls/{number}").get("state") != "closed"
                return list_pull_runs(client, number) if is_open else None
        return None

    def _list_runs_by_commit(self) -> list[WorkflowRun]:
        """Return the runs of the branch's newest commit that has any, whatever ref it was pushed to."""
        for commit in list_candidate_commits(self._project.root, self.branch, self._default_branches):
            runs = self._list_commit_runs(commit)
            if commit != self._project.commit and not all(map(self._is_topic_run, runs)):
                break  # The branch started from this commit.
            if runs:
                return runs
        return []

    def _list_branch_names(self, runs: Sequence[WorkflowRun], tracked: str) -> list[str]:
        """Return the branches on GitHub that may have a newer commit than that of `runs`."""
        names = [self.branch]
        if not runs:
            names.append(None if tracked in self._default_branches else tracked)
        elif all(run.branch != self.branch for run in runs) and all(map(self._is_topic_run, runs)):
            names += [run.branch for run in runs][:_MAX_BRANCH_NAMES]
        return list(dict.fromkeys(filter(None, names)))

    def _add_branch_runs(self, runs: list[WorkflowRun], branch: str) -> list[WorkflowRun]:
        """Return `runs` plus the runs of the newest commit of `branch`, minus those of superseded commits."""
        repository, branch_runs = self._list_branch_runs(branch)
        if repository is None:
            return runs
        tip = _get_branch_tip(repository.client, branch)
        # A manual run may test an old commit at any time, so commits are ordered by their first run.
        commits = list(dict.fromkeys(run.commit for run in branch_runs))
        newest_commit = tip if tip in commits else commits[-1]
        root, known_commits = self._project.root, {run.commit for run in runs}
        is_behind = any(is_ancestor(root, newest_commit, commit) for commit in known_commits)
        # The tip of a topic branch always counts: it may have been reset to an older commit.
        if newest_commit in known_commits or (
            is_behind and (newest_commit != tip or branch in self._default_branches)
        ):
            return runs
        superseded = {commit for commit in known_commits if is_ancestor(root, commit, newest_commit)}
        if newest_commit == tip:
            superseded.update(commits)
        newest_runs = (
            self._list_commit_runs(newest_commit)
            or [run for run in branch_runs if run.commit == newest_commit][-1:]
        )
        return newest_runs + [run for run in runs if run.commit not in superseded]

    def _is_topic_run(self, run: WorkflowRun) -> bool:
        """Return whether `run` is for any ref other than the default branch of its own repository."""
        return run.branch not in self._default_branches or run.head_repository != run.repository.lower()

    @cached_property
    def _default_branches(self) -> set[str]:
        return {repository.default_branch for repository in self._repositories}

    def list_pull_runs(self, number: str) -> list[WorkflowRun]:
        """Return the runs of pull request `number`. For a fork, the parent repository is tried first."""
        parents = [repository.parent for repository in self._repositories]
        *first, last = sorted(self.clients, key=lambda client: client.repository.lower() not in parents)
        for client in first:
            try:
                return list_pull_runs(client, number)
            except RequestRefusedError:
                continue
        try:
            return list_pull_runs(last, number)
        except RequestRefusedError as error:
            raise SourceError(f"pull request {number} cannot be read. {error}") from None

    def get_client(self, run: WorkflowRun) -> Client:
        """Return the client of the repository that a run is in."""
        return next(client for client in self.clients if client.repository == run.repository)

    @cached_property
    def clients(self) -> list[Client]:
        """Return a client for each remote, and for the parent of each fork among them."""
        clients = {repository.name: repository.client for repository in self._repositories}
        for repository in self._repositories:
            if repository.parent and repository.parent not in clients:
                clients[repository.parent] = Client(repository.client.server, repository.parent)
        return list(clients.values())

    def _list_branch_runs(self, branch: str) -> tuple[_Repository | None, list[WorkflowRun]]:
        """Return the first remote in which `branch` has recent runs, and those runs, oldest first."""
        for repository in self._repositories:
            runs: list[WorkflowRun] = []
            for client in self.clients:  # A pull request runs in the fork's parent.
                runs += islice(iter_branch_runs(client, branch, repository.name), _MAX_BRANCH_RUNS)
            if runs:
                return repository, sorted(runs, key=lambda run: run.id)
        return None, []

    def _list_commit_runs(self, commit: str) -> list[WorkflowRun]:
        return [run for client in self.clients for run in list_commit_runs(client, commit)]

    @cached_property
    def _repositories(self) -> list[_Repository]:
        """Return the repository of each remote that is on GitHub. Raises SourceError if none is."""
        found: dict[str, _Repository] = {}
        errors: list[SourceError] = []
        for url in dict.fromkeys(self._iter_remote_urls()):
            try:
                repository = _fetch_repository(url)
            except (UnknownHostError, RequestRefusedError) as problem:
                errors.append(problem)  # Another remote may work.
                continue
            if repository:
                found[repository.name] = repository
        if found:
            return list(found.values())
        if errors:
            raise SourceError(f"this checkout's remote cannot be queried for runs: {errors[0]}")
        raise SourceError("this checkout has no remote on GitHub, so it has no run to find.")

    def _iter_remote_urls(self) -> Iterator[str]:
        """Yield the remote URLs: the branch's push remote first, then its upstream and the defaults."""
        root = self._project.root
        push_remote = self._get_branch_setting("pushRemote") or query_git(
            root, "config", "remote.pushDefault"
        )
        names = [push_remote, self._get_branch_setting("remote"), "origin", "upstream"]
        # A maintainer may have a remote for each contributor, and each one would cost requests.
        names += (query_git(root, "remote") or "").split()[:3]
        for name in dict.fromkeys(filter(None, names)):
            url = query_git(root, "config", f"remote.{name}.url") or name  # A branch's remote may be a URL.
            if "." not in url.partition(":")[0] and "://" not in url:
                # git expands a shorthand such as `gh:owner/name` by the user's `insteadOf` settings.
                url = query_git(root, "remote", "get-url", "--", name) or url
            push_url = query_git(root, "remote", "get-url", "--push", "--", name)
            if push_url and push_url != query_git(root, "remote", "get-url", "--", name):
                yield push_url  # `pushurl` or `pushInsteadOf` may name a fork.
            yield url

    def _get_branch_setting(self, key: str) -> str:
        """Return one of git's settings for the current branch, or ""."""
        return query_git(self._project.root, "config", f"branch.{self.branch}.{key}") or ""


def _get_branch_tip(client: Client, branch: str) -> str | None:
    """Return the commit of `branch`, or None if it was deleted or the token may not read it."""
    try:
        with client.convert_response_errors():
            return str(client.get(f"branches/{quote(branch)}")["commit"]["sha"])
    except RequestRefusedError:
        return None


def _fetch_repository(url: str) -> _Repository | None:
    """Return the GitHub repository at `url`, or None for a local path or a URL without an owner and name."""
    remote = _REMOTE.fullmatch(url.rstrip("/").removesuffix(".git"))
    if remote is None:
        return None
    client = Client(_find_remote_server(remote["host"], remote["scheme"] or "ssh"), remote["repository"])
    with client.convert_response_errors():
        data = client.get()
        parent = (data.get("parent") or {}).get("full_name")
        name = data.get("full_name", client.repository)
        return _Repository(
            client, name.lower(), parent and parent.lower(), data.get("default_branch", "main")
        )


def _find_remote_server(host: str, scheme: str) -> Server:
    """Return a remote's server. Over ssh, the host may be an alias from the user's configuration."""
    try:
        return find_server(host)
    except UnknownHostError:
        if "ssh" not in scheme:
            raise
    try:
        settings = subprocess.run(["ssh", "-G", host], capture_output=True, text=True, timeout=10).stdout
    except OSError, subprocess.TimeoutExpired:
        settings = ""
    hostname = re.search(r"^hostname (\S+)$", settings, re.MULTILINE)
    return find_server(hostname[1] if hostname else host)
