"""Builds the webhook payload that a runner stores in the file `GITHUB_EVENT_PATH`."""

from collections.abc import Mapping
from typing import Any

from pytest_cireplay.model.ci import Job

EVENT_PATH = "/cireplay/control/event.json"

_NULL_COMMIT = "0" * 40
_PULL_EVENTS = ("pull_request", "pull_request_target")


def build_event_payload(variables: Mapping[str, str], job: Job | None) -> dict[str, Any]:
    """Return a payload that agrees with the runner's `variables`. `job` gives a merge commit's parents."""
    full_name = variables.get("GITHUB_REPOSITORY", "")
    owner, _, name = full_name.partition("/")
    repository = {
        "name": name,
        "full_name": full_name,
        "owner": {"login": owner},
        "html_url": f"https://github.com/{full_name}",
        "default_branch": "main",
        "fork": False,
        "private": False,
    }
    sender = {"login": variables.get("GITHUB_ACTOR", "")}
    payload: dict[str, Any] = {"repository": repository, "sender": sender}
    event, ref = variables.get("GITHUB_EVENT_NAME"), variables.get("GITHUB_REF", "")
    commit = variables.get("GITHUB_SHA", _NULL_COMMIT)

    if event == "push":
        head_commit = {"id": commit, "message": ""}
        payload |= {"ref": ref, "before": _NULL_COMMIT, "after": commit}
        payload |= {"head_commit": head_commit, "commits": [head_commit]}
    elif event in _PULL_EVENTS:
        # `job.parents` is (head, base), the reverse of git's parent order for a pull request's merge commit.
        head, base = job.parents if job and len(job.parents) == 2 else (commit, commit)
        number = _parse_pull_number(ref)
        pull_request = {
            "number": number,
            "state": "open",
            "title": "",
            "body": "",
            "draft": False,
            "merged": False,
            "labels": [],
            "user": sender,
            "head": {"sha": head, "ref": variables.get("GITHUB_HEAD_REF", ""), "repo": repository},
            "base": {"sha": base, "ref": variables.get("GITHUB_BASE_REF", ""), "repo": repository},
        }
        payload |= {"action": "synchronize", "number": number, "pull_request": pull_request}
    elif event == "workflow_dispatch":
        payload |= {"ref": ref, "inputs": {}}
    elif event == "release":
        payload |= {"action": "published", "release": {"tag_name": variables.get("GITHUB_REF_NAME", "")}}
    return payload


def _parse_pull_number(ref: str) -> int:
    number = ref.removeprefix("refs/pull/").partition("/")[0]
    return int(number) if number.isdecimal() else 1
