"""Checks, before any download, that the tree is the source's project and supports the cell's Python."""

from pytest_cireplay.errors import CellError
from pytest_cireplay.model.ci import Job
from pytest_cireplay.model.plan import Difference
from pytest_cireplay.plan.draft import Tree
from pytest_cireplay.project import has_commit
from pytest_cireplay.requirements import allows_python, normalize_name


def check_project(job: Job, tree: Tree) -> None:
    """Raise CellError if `tree` is clearly not the project that `job` tested."""
    if tree.settings.project is not None or tree.settings.python:
        return
    if _shares_history(job, tree) or _has_job_files(job, tree) or _has_matching_name(job, tree):
        return

    # If the job or the tree has no name to compare, the tree is accepted.
    project, metadata = tree.project, tree.metadata
    package = job.inputs.get("package-name")
    compared_repositories = job.repository and project.repositories
    compared_packages = package and (metadata.name or not metadata.installable)
    if compared_repositories or compared_packages:
        ci_project = job.repository or package
        local_project = next(iter(project.repositories), None) or metadata.name or project.root.name
        raise CellError(
            f"the source belongs to {ci_project}, but the working tree is {local_project}. "
            f"Run this in a clone of {ci_project}; in a fork, fetch from that repository first; "
            "or set what to test with `project` in [tool.cireplay]."
        )


def check_python(tree: Tree, python: str | None) -> None:
    """Raise CellError if the project in `tree` cannot be installed on the version `python`."""
    required = tree.metadata.requires_python
    is_built = tree.metadata.installable and tree.settings.project is None and not tree.settings.python
    if is_built and not allows_python(required, python):
        raise CellError(
            f"requires-python ({required}) does not allow Python {python}. Pass "
            "--ci-set python=VERSION, or name a release with `project` in [tool.cireplay]."
        )


def find_commit_difference(job: Job, tree: Tree) -> Difference | None:
    """Return how the working tree differs from CI's commit, or None if it is equal or that is unknown."""
    if job.commit is None:
        return None
    commit = tree.project.commit
    if not commit:
        tested = "the working tree"
    elif tree.edited:
        tested = f"{commit[:12]} with edits"
    elif commit.startswith(job.commit):
        return None
    else:
        tested = commit[:12]
    why = "the working tree is tested; --ci-checkout tests CI's commit"
    return Difference(aspect="commit", ci=job.commit, local=tested, why=why)


def _shares_history(job: Job, tree: Tree) -> bool:
    """Return whether the tree has CI's commit or one of its parents, as a renamed fork does."""
    return any(has_commit(tree.project, commit) for commit in (job.commit or "", *job.parents))


def _has_job_files(job: Job, tree: Tree) -> bool:
    """Return whether the tree has the log's workflow or its failed tests, as an outdated fork does."""
    if job.evidence != "log":
        return False
    if job.definition:
        return True
    failed_files = {test.id.partition("::")[0] for test in job.failed_tests}
    return bool(failed_files) and all(tree.contains(file) for file in failed_files)


def _has_matching_name(job: Job, tree: Tree) -> bool:
    """Return whether CI's repository, or a package that CI built, has the name of the tree."""
    built = [package.name for package in job.packages.values() if package.origin in ("local", "artifact")]
    ci_names = {
        _normalize_project_name(name)
        for name in (job.repository, job.inputs.get("package-name"), *built)
        if name
    }
    local_names = (*tree.project.repositories, tree.metadata.name or "", tree.project.root.name)
    return any(_normalize_project_name(name) in ci_names for name in local_names)


def _normalize_project_name(name: str) -> str:
    """Return the name of a repository or a package, without its owner and without "-nightly"."""
    return normalize_name(name.rpartition("/")[2]).removesuffix("-nightly")
