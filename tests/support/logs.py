"""Job logs in the runner's format, around output that the test supplies."""

from dataclasses import dataclass, field

NO_BYTECODE = {"PIP_COMPILE": "0"}  # Compiling all that it installs takes most of pip's time.
WORKSPACE = "/home/runner/work/widget/widget"


@dataclass
class Step:
    script: str
    output: str = ""
    failed: bool = False
    env: dict = field(default_factory=dict)
    shell: str = "/usr/bin/bash -e {0}"


def build_job_log(
    *steps, python, date="2026-12-01", name="test", commit=None, image=None, digest=None, setup=False
):
    """With `setup`, the job got its Python from setup-python; without, a step only prints its version."""
    lines = ["Current runner version: '2.330.0'", "##[group]Operating System", "Ubuntu", "##[endgroup]"]
    lines.append(f"Complete job name: {name}")
    if image:
        lines += ["##[group]Starting job container", f"##[command]/usr/bin/docker pull {image}"]
        lines += [f"Digest: {digest}", f"Status: Downloaded newer image for {image}"] if digest else []
        lines += [
            f'##[command]/usr/bin/docker create --name job --entrypoint "tail" {image} "-f" "/dev/null"'
        ]
        lines += ["##[endgroup]"]
    if commit:
        lines += ["##[group]Run actions/checkout@v4", "##[endgroup]", "Syncing repository: acme/widget"]
        lines += [f"Working directory is '{WORKSPACE}'", "[command]/usr/bin/git log -1 --format=%H", commit]
    if setup:
        lines += [
            "##[group]Run actions/setup-python@v5",
            "##[endgroup]",
            f"Successfully set up CPython ({python})",
        ]
    else:
        steps = (Step("python --version", f"Python {python}"), *steps)
    for step in steps:
        script = step.script.strip().splitlines()
        lines += [
            f"##[group]Run {script[0]}",
            *(f"\x1b[36;1m{line}\x1b[0m" for line in script),
            f"shell: {step.shell}",
        ]
        env = (NO_BYTECODE if "pip install" in step.script else {}) | step.env
        lines += ["env:", *(f"  {key}: {value}" for key, value in env.items())] if env else []
        lines += ["##[endgroup]", *step.output.splitlines()]
        lines += ["##[error]Process completed with exit code 1."] if step.failed else []
    lines += ["Post job cleanup.", "Cleaning up orphan processes"]
    return "".join(f"{date}T00:00:00.0000000Z {line}\n" for line in lines)
