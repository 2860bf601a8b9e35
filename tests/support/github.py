"""A fake server for GitHub's REST API and its log storage, on loopback."""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

REPOSITORY = "acme/widget"
COMMIT = "c" * 40
TOKENS = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
LOG = """\
Current runner version: '2.330.0'
Complete job name: {name}
##[group]Run pytest
pytest
shell: /usr/bin/bash -e {{0}}
##[endgroup]
Cleaning up orphan processes"""
NOT_FOUND = (404, {}, {"message": "Not Found"})


@contextlib.contextmanager
def serve_github():
    with GitHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        status, headers, body = self.server.answer(self.path, self.headers.get("Authorization"))
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": str(len(data)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class GitHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.env = {"GITHUB_API_URL": f"{self.root}/api/v3", "GH_TOKEN": "sesame", "no_proxy": "127.0.0.1"}
        self.jobs, self.runs, self.requests = [], [], []
        self.parents = {REPOSITORY: None}  # each repository, and the one that it is a fork of
        self.pulls = {3: COMMIT}  # of REPOSITORY
        self.closed_pulls = set()
        self.branches = {}  # the tip of each
        self.statuses, self.check_runs = {}, {}  # lists, by commit
        self.logs, self.annotations = {}, {}  # by job id. A log that is None has expired.
        self.faults = {}  # a part of a path, to the answers that come before the right one

    def add_run(self, number, conclusion, *, commit=COMMIT, branch="main", head=REPOSITORY, **fields):
        """With no conclusion, it is still going. `head` is where its branch is."""
        run = {
            "id": number,
            "name": "CI",
            "display_title": "The commit's subject",
            "workflow_id": 1,
            "path": ".github/workflows/ci.yml",
            "event": "push",
            "run_attempt": 1,
            "head_sha": commit,
            "head_branch": branch,
            "head_repository": {"full_name": head},
            "repository": {"full_name": REPOSITORY},
            "status": "completed" if conclusion else "in_progress",
            "conclusion": conclusion,
        }
        self.runs.append(run | fields)

    def add_job(self, name, conclusion, *, run=7, attempt=1, log=None, **fields):
        number = len(self.jobs) + 1
        job = {
            "id": number,
            "run_id": run,
            "run_attempt": attempt,
            "name": name,
            "workflow_name": "CI",
            "head_sha": next((each["head_sha"] for each in self.runs if each["id"] == run), COMMIT),
            "html_url": f"https://github.com/{REPOSITORY}/actions/runs/{run}/job/{number}",
            "status": "completed" if conclusion else "in_progress",
            "conclusion": conclusion,
            "started_at": "2026-12-01T04:05:06Z",
            "labels": ["ubuntu-latest"],
            "steps": [],
        }
        self.jobs.append(job | fields)
        lines = LOG.format(name=name).splitlines()
        self.logs[number] = log or "".join(f"2026-12-01T04:05:07.0000000Z {line}\n" for line in lines)
        return number

    def answer(self, target, authorization):
        for part, answers in self.faults.items():
            if part in target and answers:
                return answers.pop(0)
        url = urlsplit(target)
        if match := re.fullmatch(r"/storage/(\d+)", url.path):
            return 200, {}, self.logs[int(match[1])]
        match = re.fullmatch(r"/api/v3/repos/([^/]+/[^/]+)/?(.*)", url.path)
        if not match or match[1] not in self.parents:
            return NOT_FOUND
        repository, path = match.groups()
        if not path:
            parent = {"parent": {"full_name": self.parents[repository]}} if self.parents[repository] else {}
            return 200, {}, {"full_name": repository, "default_branch": "main", **parent}
        answer = self._answer_run_request(repository, path, url) or self._answer_job_request(
            path, url, authorization
        )
        return answer or self._answer_commit_request(repository, path, url) or NOT_FOUND

    def _answer_commit_request(self, repository, path, url):
        if tip := self.branches.get(path.removeprefix("branches/")):
            return 200, {}, {"commit": {"sha": tip}}
        match path.split("/"):
            case ["commits", commit, "status"]:
                return self._paginate(url, "statuses", self.statuses.get(commit, []))
            case ["commits", commit, "check-runs"]:
                return self._paginate(url, "check_runs", self.check_runs.get(commit, []))
            case ["commits", commit, "pulls"] if repository == REPOSITORY:
                numbers = [number for number, head in self.pulls.items() if head == commit]
                return 200, {}, list(map(self._describe_pull, numbers))
        return None

    def _describe_pull(self, number):
        state = "closed" if number in self.closed_pulls else "open"
        return {"number": number, "state": state, "head": {"sha": self.pulls[number]}}

    def _answer_run_request(self, repository, path, url):
        runs = [run for run in self.runs if run["repository"]["full_name"] == repository]
        if match := re.fullmatch(r"actions/(?:workflows/(\d+)/)?runs", path):
            query = dict(parse_qsl(url.query))
            wanted = {"head_sha": query.get("head_sha"), "head_branch": query.get("branch")}
            wanted |= {"workflow_id": match[1] and int(match[1]), "event": query.get("event")}
            runs = [run for run in runs if all(value in (None, run[key]) for key, value in wanted.items())]
            return self._paginate(url, "workflow_runs", sorted(runs, key=lambda run: -run["id"]))
        documents = {"actions/workflows/1": {"name": "CI"}}
        for run in runs:
            documents[f"actions/runs/{run['id']}"] = run
            documents[f"commits/{run['head_sha'][:7]}"] = {"sha": run["head_sha"]}
        if repository == REPOSITORY:
            documents |= {f"pulls/{number}": self._describe_pull(number) for number in self.pulls}
        return path in documents and (200, {}, documents[path])

    def _answer_job_request(self, path, url, authorization):
        if match := re.fullmatch(r"check-runs/(\d+)/annotations", path):
            return 200, {}, [{"message": text} for text in self.annotations.get(int(match[1]), ())]
        if match := re.fullmatch(r"actions/jobs/(\d+)(/logs)?", path):
            if not match[2]:
                return 200, {}, self.jobs[int(match[1]) - 1]
            if not authorization:
                return 403, {}, {"message": "Must have admin rights to Repository."}
            if self.logs[int(match[1])] is None:
                return 410, {}, {"message": "Server Error"}
            return 302, {"Location": f"{self.root}/storage/{match[1]}?sig=signature"}, ""
        if match := re.fullmatch(r"actions/runs/(\d+)(?:/attempts/(\d+))?/jobs", path):
            jobs = [job for job in self.jobs if job["run_id"] == int(match[1])]
            attempt = int(match[2] or max((job["run_attempt"] for job in jobs), default=1))
            return self._paginate(url, "jobs", [job for job in jobs if job["run_attempt"] == attempt])
        return None

    def _paginate(self, url, key, items):
        query = dict(parse_qsl(url.query))
        page, size = int(query.get("page", 1)), int(query.get("per_page", 30))
        if min(size, len(items)) > 50:
            return 502, {}, {"message": "Server Error"}
        following = f'<{self.root}{url.path}?{urlencode({**query, "page": page + 1})}>; rel="next"'
        headers = {"Link": following} if len(items) > page * size else {}
        return 200, headers, {"total_count": len(items), key: items[(page - 1) * size : page * size]}
