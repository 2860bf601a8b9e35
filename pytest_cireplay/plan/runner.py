"""Describes what a hosted runner gives a job: its directories, its variables and its git checkout."""

import posixpath
import re
from collections.abc import Sequence
from datetime import date

from pytest_cireplay.conventions.event_payload import EVENT_PATH
from pytest_cireplay.model.ci import Cell, Job, Step
from pytest_cireplay.model.plan import HOME, History, Layout
from pytest_cireplay.model.project import Project
from pytest_cireplay.plan import actions
from pytest_cireplay.plan.directories import mentions_directory

_NAME = r"(?!\.\.?(?:/|$))[\w.-]+"  # a directory name, except "." and ".."
_HOSTED = re.compile(
    rf"(?P<work>{HOME}/work|/Users/runner/work|/__w)/(?P<name>{_NAME})/(?P=name)(?:/{_NAME})*"
)
_RUNNER_OS = {"linux": "Linux", "macos": "macOS", "windows": "Windows"}
_RUNNER_ARCH = {"x86_64": "X64", "aarch64": "ARM64"}
_ACTOR = "contributor"  # as in a workflow's `github.actor`
_HOSTED_LABEL = re.compile(r"(?:ubuntu|windows|macos|xcode)-(?:latest|slim|\d)[\w.-]*", re.IGNORECASE)
# The date from which `ubuntu-latest` meant each release in actions/runner-images, newest first.
_UBUNTU_LATEST_SINCE = {
    "26.04": date(2026, 11, 24),
    "24.04": date(2025, 1, 9),
    "22.04": date(2022, 12, 15),
    "20.04": date.min,
}


def get_layout(job: Job | None, project: Project) -> Layout:
    """Return CI's directories if they are a hosted runner's, and otherwise a hosted runner's defaults."""
    hosted = _HOSTED.fullmatch(job.workspace or "") if job else None
    if hosted:
        work, name, checkout = hosted["work"], hosted["name"], hosted[0]
    else:
        work, name = f"{HOME}/work", _get_repository_name(job, project)
        checkout = posixpath.normpath(f"{work}/{name}/{name}/{_get_checkout_path(job)}")
    workspace = f"{work}/{name}/{name}"
    if job and checkout == workspace and not _checks_out_whole_tree(job, project):
        workspace = f"{checkout}/{project.directory}"
    return Layout(workspace=workspace, checkout=checkout, temp=f"{work}/_temp")


def find_ubuntu_release(*labels: object) -> str | None:
    """Return the first release of Ubuntu that a runner's labels name, such as "24.04"."""
    found = re.search(r"ubuntu-(\d\d\.04)", " ".join(map(str, labels)))
    return found[1] if found else None


def get_runner_image(cell: Cell) -> str:
    """Return the image that emulates the cell's runner: its Ubuntu release, with git and a compiler."""
    return f"buildpack-deps:{_get_runner_release(cell)}"


def _get_runner_release(cell: Cell) -> str:
    """Return the Ubuntu release that the source names, or else `ubuntu-latest` on the day of the job."""
    job = cell.ci
    labels = (job.runner_image, job.runner) if job else tuple(cell.values.values())
    if release := find_ubuntu_release(*labels):
        return release
    day = job.started.date() if job and job.started else date.max
    return next(release for release, since in _UBUNTU_LATEST_SINCE.items() if since <= day)


def _get_repository_name(job: Job | None, project: Project) -> str:
    """Return the name that CI's checkout directory has."""
    repository = (job and job.repository) or next(iter(project.repositories), project.root.name)
    name = re.sub(r"[^\w.-]", "-", repository.rpartition("/")[2])
    return name if name.strip(".") else "project"


def build_runner_variables(
    cell: Cell, project: Project, layout: Layout, event: str, arch: str
) -> dict[str, str]:
    """Return the variables that a runner sets for every step."""
    job = cell.ci
    if job is None:
        return {"CI": "true", "GITHUB_WORKSPACE": layout.workspace, "RUNNER_TEMP": layout.temp}
    repository = job.repository or next(
        iter(project.repositories), f"local/{_get_repository_name(job, project)}"
    )
    if job.evidence == "log":  # A log lacks the event, but shows a pull request's merge commit.
        event = "pull_request" if job.parents else "push"
    is_pull = event == "pull_request"
    ref = job.ref or ("refs/pull/1/merge" if is_pull else "refs/heads/main")
    return {
        "CI": "true",
        "GITHUB_ACTIONS": "true",
        "GITHUB_WORKSPACE": layout.workspace,
        "GITHUB_REPOSITORY": repository,
        "GITHUB_REPOSITORY_OWNER": repository.partition("/")[0],
        "GITHUB_SHA": project.commit or job.commit or "0" * 40,
        "GITHUB_EVENT_NAME": event,
        "GITHUB_EVENT_PATH": EVENT_PATH,
        "GITHUB_ACTOR": _ACTOR,
        "GITHUB_TRIGGERING_ACTOR": _ACTOR,
        "GITHUB_REF": ref,
        "GITHUB_REF_PROTECTED": "false",
        "GITHUB_REF_NAME": ref.split("/", 2)[2],
        "GITHUB_REF_TYPE": "tag" if ref.startswith("refs/tags/") else "branch",
        "GITHUB_HEAD_REF": "topic" if is_pull else "",
        "GITHUB_BASE_REF": "main" if is_pull else "",
        "GITHUB_WORKFLOW": job.workflow or "",
        "GITHUB_JOB": cell.job or cell.id,
        "GITHUB_RUN_ID": "1",
        "GITHUB_RUN_NUMBER": "1",
        "GITHUB_RUN_ATTEMPT": "1",
        "GITHUB_SERVER_URL": "https://github.com",
        "GITHUB_API_URL": "https://api.github.com",
        "GITHUB_GRAPHQL_URL": "https://api.github.com/graphql",
        "GITHUB_RETENTION_DAYS": "90",
        "RUNNER_NAME": "runner",
        "RUNNER_ENVIRONMENT": "github-hosted" if _is_hosted(job) else "self-hosted",
        "RUNNER_OS": _RUNNER_OS[job.os or "linux"],
        "RUNNER_ARCH": _RUNNER_ARCH.get(arch, arch),
        "RUNNER_TEMP": layout.temp,
        "RUNNER_WORKSPACE": posixpath.dirname(layout.workspace),
        "RUNNER_TOOL_CACHE": "/opt/hostedtoolcache",
        **_get_image_variables(cell, job),
    }


def _is_hosted(job: Job) -> bool:
    """Return whether GitHub hosts the job's runner, which is assumed if the source names no runner."""
    return bool(job.runner_image or job.runner is None or _HOSTED_LABEL.fullmatch(job.runner))


def _get_image_variables(cell: Cell, job: Job) -> dict[str, str]:
    """Return the variables that a hosted runner's image defines. A job's container does not inherit them."""
    if cell.image or not _is_hosted(job):
        return {}
    variables = {}
    if version := re.search(r"\b\d{8}\.[\d.]+", job.runner_image or ""):
        variables["ImageVersion"] = version[0]
    if job.os in (None, "linux"):
        variables |= {
            "ImageOS": f"ubuntu{_get_runner_release(cell).partition('.')[0]}",
            "AGENT_TOOLSDIRECTORY": "/opt/hostedtoolcache",
            "DEBIAN_FRONTEND": "noninteractive",
            "ACCEPT_EULA": "Y",
        }
    elif found := re.search(r"(macos|win)(?:-|dows-20)(\d\d)", f"{job.runner_image} {job.runner}"):
        variables["ImageOS"] = found[1] + found[2]
    return variables


def get_checkout_history(job: Job | None, steps: Sequence[Step]) -> History:
    """Return the depth and tags of CI's checkout, or the full history if the source does not show them."""
    scripts = "\n".join(step.script or "" for step in steps)
    fetches = bool(re.search(r"\bgit\b.* (?:fetch|pull)\b", scripts))
    requires_clean_tree = bool(re.search(r"\bgit\b.* (?:status|diff|diff-index)\b", scripts))
    checkout = _find_own_checkout(job)
    if checkout is None:
        return History(fetches=fetches, requires_clean_tree=requires_clean_tree)
    default_depth = "0" if (checkout.uses or "").endswith("@v1") else "1"
    depth_text = checkout.inputs.get("fetch-depth", default_depth)
    depth = int(depth_text) if re.fullmatch(r"[0-9]{1,9}", depth_text) else 1
    tags = depth == 0 or checkout.inputs.get("fetch-tags", "").lower() == "true"
    return History(depth=depth, tags=tags, fetches=fetches, requires_clean_tree=requires_clean_tree)


def is_own_checkout(step: Step, job: Job) -> bool:
    """Return whether `step` checks out the project under test, and not another repository."""
    if actions.get_action_name(step) != "actions/checkout":
        return False
    repository = step.inputs.get("repository")
    if not repository or "${{" in repository:
        return True
    if repository.lower() in job.other_repositories:
        return False
    if job.repository:
        return repository.lower() == job.repository.lower()
    # A workflow does not name its own repository. If the job also has a checkout without `repository`, a
    # checkout with that input is assumed to be of another repository.
    checkouts = [other for other in job.steps if actions.get_action_name(other) == "actions/checkout"]
    return all(other.inputs.get("repository") for other in checkouts)


def _find_own_checkout(job: Job | None) -> Step | None:
    if job is None:
        return None
    return next((step for step in job.steps if is_own_checkout(step, job)), None)


def _get_checkout_path(job: Job | None) -> str:
    """Return the project's checkout directory, relative to the workspace."""
    checkout = _find_own_checkout(job)
    path = checkout.inputs.get("path", "") if checkout else ""
    return path if re.fullmatch(rf"{_NAME}(?:/{_NAME})*", path) else "."


def _checks_out_whole_tree(job: Job, project: Project) -> bool:
    """Return whether CI checked out the whole working tree, and not only the project's directory.

    A project in a subdirectory may have been a separate repository in CI.
    """
    if project.directory == "." or (job.repository or "").lower() in map(str.lower, project.repositories):
        return True
    if job.commit is not None and job.commit == project.commit:
        return True
    texts = [job.test_directory or ""]
    for step in job.steps:
        texts += [step.script or "", step.working_directory or "", *step.inputs.values()]
    return any(mentions_directory(text, project.directory) for text in texts)
