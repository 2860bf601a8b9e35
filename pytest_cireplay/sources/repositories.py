"""Fetches the repositories of the actions and workflows that a job uses, once for each commit."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from pytest_cireplay.errors import SourceError
from pytest_cireplay.hostgit.process import run_git
from pytest_cireplay.project import query_clone
from pytest_cireplay.store.layout import CacheDirectory, build_directory_name, compute_key
from pytest_cireplay.text import to_one_line

_LS_REMOTE_TIMEOUT_SECONDS = 10
_FETCH_TIMEOUT_SECONDS = 300
_REF_TTL_SECONDS = 24 * 3600
# The variables that git needs to run and to reach a server.
_INHERITED_VARIABLES = re.compile(
    r"(?i)SYSTEMROOT|\w+_PROXY|SSL_CERT_\w+|GIT_SSL_CA\w+|CURL_CA_BUNDLE|GIT_ALLOW_PROTOCOL|GIT_EXEC_PATH"
)


class Repositories:
    """Caches fetched repositories. Each of `overrides` is an "owner/name" and a local directory."""

    def __init__(self, cache: Path, overrides: Sequence[tuple[str, str]], *, refresh: bool) -> None:
        self._store = cache / CacheDirectory.ACTIONS
        self._overrides = {name.lower(): Path(directory) for name, directory in reversed(overrides)}
        self._refresh = refresh
        self._timeout_error: SourceError | None = None  # After one timeout, `_list_refs` fails immediately.

    def fetch_directory(self, reference: str) -> Path:
        """Return a directory with the files of "owner/name@ref". Raises SourceError."""
        name, _, ref = reference.partition("@")
        self._store.mkdir(parents=True, exist_ok=True)
        if override := self._overrides.get(name.lower()):
            return self._load_override(name, override, ref)
        url = f"{os.environ.get('GITHUB_SERVER_URL', 'https://github.com')}/{name}"
        if re.fullmatch(r"[0-9a-f]{40}", ref):
            if not self._get_cache_directory(name, ref).is_dir():
                self._list_refs(url, "HEAD")  # This times out on an unresponsive server sooner than a fetch.
            return self._fetch_commit(name, url, ref)
        return self._fetch_commit(name, url, self._resolve_ref(url, ref))

    def _load_override(self, name: str, clone: Path, ref: str) -> Path:
        """Return a directory with the files of `clone` at `ref`, or else at HEAD.

        A plain directory is copied.
        """
        if not ((clone / ".git").exists() or (clone / "HEAD").is_file()):
            return self._copy_directory(name, clone)
        for candidate in (ref, f"origin/{ref}", "HEAD"):
            if commit := query_clone(clone, "rev-parse", "--verify", "-q", f"{candidate}^{{commit}}"):
                return self._fetch_commit(name, str(clone), commit)
        return self._copy_directory(name, clone)

    def _resolve_ref(self, url: str, ref: str) -> str:
        """Return the commit of a branch or tag. The result is cached for a day, and for use offline."""
        cache_file = self._store / f"{compute_key(url, ref)}.ref"
        is_fresh = cache_file.exists() and time.time() - cache_file.stat().st_mtime < _REF_TTL_SECONDS
        if self._refresh or not is_fresh:
            try:
                ref_listing = self._list_refs(url, ref, f"{ref}^{{}}")
            except SourceError:
                if not cache_file.exists():
                    raise
            else:
                cache_file.write_text(_parse_ref_commit(ref_listing, ref), encoding="ascii")
        return cache_file.read_text(encoding="ascii")

    def _list_refs(self, url: str, *refs: str) -> str:
        if self._timeout_error:
            raise self._timeout_error
        try:
            return _run_anonymous_git(
                self._store, "ls-remote", "--", url, *refs, timeout=_LS_REMOTE_TIMEOUT_SECONDS
            )
        except SourceError as error:
            if isinstance(error.__cause__, subprocess.TimeoutExpired):
                self._timeout_error = error
            raise

    def _fetch_commit(self, name: str, url: str, commit: str) -> Path:
        directory = self._get_cache_directory(name, commit)
        if not directory.is_dir():
            with tempfile.TemporaryDirectory(dir=self._store) as temp_directory:
                files = Path(temp_directory, "files")
                files.mkdir()
                _run_anonymous_git(files, "init", "-q")
                _run_anonymous_git(files, "fetch", "-q", "--depth=1", "--", url, commit)
                _run_anonymous_git(files, "checkout", "-q", "FETCH_HEAD")
                (files / ".git").rename(Path(temp_directory, "git"))
                _publish_directory(files, directory)
        directory.touch()
        return directory

    def _copy_directory(self, name: str, source_directory: Path) -> Path:
        """Return a copy of a plain directory, which is made again when any of its files has changed."""
        mtimes = [(str(path), path.lstat().st_mtime_ns) for path in sorted(source_directory.rglob("*"))]
        directory = self._get_cache_directory(name, compute_key(mtimes))
        if not directory.is_dir():
            with tempfile.TemporaryDirectory(dir=self._store) as temp_directory:
                _publish_directory(
                    shutil.copytree(source_directory, Path(temp_directory, "files"), symlinks=True), directory
                )
        directory.touch()
        return directory

    def _get_cache_directory(self, name: str, commit: str) -> Path:
        return self._store / build_directory_name(name.rpartition("/")[2], commit)


def _publish_directory(files: Path, directory: Path) -> None:
    try:
        files.rename(directory)
    except OSError:
        if not directory.is_dir():  # Otherwise a concurrent replay created it first.
            raise


def _parse_ref_commit(ref_listing: str, ref: str) -> str:
    """Return the commit of a ref among the lines of `git ls-remote`. A tag wins over a branch."""
    commits = {}
    for line in ref_listing.splitlines():
        commit, _, name = line.partition("\t")
        commits[name] = commit
    for name in (f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref):
        if re.fullmatch(r"[0-9a-f]{40}", commits.get(name, "")):
            return commits[name]
    raise SourceError(f"it has no branch or tag {ref}")


def _run_anonymous_git(directory: Path, *arguments: str, timeout: float = _FETCH_TIMEOUT_SECONDS) -> str:
    """Run git with none of the user's credentials, since untrusted steps may read what it fetches."""
    env = {name: value for name, value in os.environ.items() if _INHERITED_VARIABLES.fullmatch(name)}
    env |= {"GIT_CONFIG_NOSYSTEM": "1", "HOME": os.devnull, "LC_ALL": "C"}
    try:
        result = run_git(
            directory, "-c", "safe.directory=*", *arguments, env=env, inherit_env=False, timeout=timeout
        )
    except subprocess.TimeoutExpired as error:
        raise SourceError(f"its server did not respond within {timeout:g} s") from error
    except OSError as error:
        raise SourceError(f"git does not run: {error.strerror}") from error
    if result.returncode:
        raise SourceError(to_one_line(os.fsdecode(result.stderr).removeprefix("fatal: "), 200))
    return os.fsdecode(result.stdout)
