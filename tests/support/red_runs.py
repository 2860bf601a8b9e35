"""Builds the Dr. CI reports and run pages of made-up projects."""

import hashlib
import json
from itertools import product

from pytest_cireplay.diagnose.triage import triage_run
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.sources.drci import read_drci
from pytest_cireplay.sources.run_page import read_run_page

LINUX = Machine(os="linux", arch="x86_64")
EXIT_1 = "Process completed with exit code 1."
NO_ARTIFACT = "Unable to download artifact(s): Artifact not found for name: "
HEADERS = "/site-packages/tensorlib/include/"


def compute_digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def format_docker_exec(seed):
    return f"RuntimeError: Command docker exec -t {compute_digest(seed)} /exec failed with exit code 1"


def build_entry(name, *lines, workflow="CI", **fields):
    number = int(compute_digest(workflow + name)[:8], 16)
    return {
        "id": number,
        "name": f"{workflow} / {name}",
        "jobName": name,
        "conclusion": "failure",
        "html_url": f"https://github.com/acme/kite/actions/runs/7/job/{number}",
        "failure_lines": list(lines),
        **fields,
    }


def build_drci_report(*failed, **classes):
    return json.dumps({"FAILED": failed, "FLAKY": [], "BROKEN_TRUNK": [], "UNSTABLE": [], **classes})


def build_run_page(errors=(), artifacts=(), warnings=(), workflow="Wheels", status="Failure"):
    counts = [f"{len(each)} {word}" for each, word in ((errors, "errors"), (warnings, "warnings")) if each]
    lines = [
        workflow,
        "",
        "Speed up the parser #12",
        "Triggered via push March 4, 2026 09:30",
        "pushed 1a2b3c4",
    ]
    lines += [f"Status {status}", "Total duration 4m 2s", ""]
    if counts:
        lines += ["Annotations", "", " and ".join(counts)]
        lines += [line for annotation in (*errors, *warnings) for line in annotation]
    if artifacts:
        lines += ["", "Artifacts", "Produced during runtime", "Name Size Digest"]
        lines += [f"{name}\n2.1 MB\nsha256:{compute_digest(name)}" for name in artifacts]
    return "\n".join(lines) + "\n"


def build_wheel_page(failing, pythons=("3.9", "3.12", "3.13t")):
    """A PyTorch library's Linux wheels, of which those fail for which `failing(python, index)` holds."""
    errors, artifacts = [], []
    for python, (index, kind) in product(
        pythons, {"cpu": "cpu", "cu126": "cuda12_6", "rocm6.3": "rocm6_3"}.items()
    ):
        build, artifact = (
            f"manywheel-py{python.replace('.', '_')}-{kind}",
            f"acme_kite__{python}_{index}_x86_64",
        )
        if failing(python, index):
            errors.append((f"acme/kite / build-{build}", EXIT_1))
            errors.append((f"acme/kite / upload / upload-{build}", f"{NO_ARTIFACT}{artifact} Try again."))
        else:
            artifacts.append(artifact)
    return build_run_page(errors, artifacts)


def build_large_report():
    """59 jobs: 17 that cannot compile, 16 that miss their wheels, 24 behind a wrapper, and 2 gates."""
    wordings = [
        "core/Shape.h:88:7: error: expected ';' before 'requires'",
        "core/View.h:31:12: error: no template named 'span' in namespace 'std'",
    ]
    failed, trunk = [], []
    for minor, os in product(range(7, 15), ("ubuntu-24.04", "macos-15")):
        line = f"/opt/{compute_digest(os)[:9]}/python3.{minor}{HEADERS}{wordings[os == 'macos-15']}"
        into = trunk if minor < 12 else failed
        into.append(build_entry(f"build ({os}, 3.{minor})", line, workflow="Wheels"))
        into.append(
            build_entry(f"check ({os}, 3.{minor})", f"{NO_ARTIFACT}whl-{os}-3.{minor}", workflow="Wheels")
        )
    failed.append(build_entry("smoke (3.12)", f"/env{HEADERS}all.h:3:2: error: #error C++20 is needed."))
    for minor, shard in product(range(9, 15), "abcd"):
        failed.append(
            build_entry(f"tests-cpu (3.{minor}, {shard}) / linux-job", format_docker_exec(f"{minor}{shard}"))
        )
    failed += [build_entry("all-green", EXIT_1), build_entry("upload-codecov", EXIT_1)]
    return {"FAILED": failed, "BROKEN_TRUNK": trunk}


def run_triage(text, machine=LINUX, source="run.txt"):
    read = read_drci if text.startswith("{") else read_run_page
    return triage_run(read(text, source), machine, [source])
