"""Seeded random jobs and edits. Whenever a replay passes or says `Fixed`, bash passes in a fresh clone."""

import json
import os
import platform
import random
import shutil
import subprocess
from dataclasses import dataclass, replace

import pytest
from support.logs import Step as LoggedStep
from support.logs import build_job_log

pytestmark = pytest.mark.sandbox

SEED_COUNT = int(os.environ.get("CIREPLAY_TEST_SEEDS", "6"))
FILES = ("a", "b", "c")


@dataclass(frozen=True)
class Step:
    id: str
    script: str
    condition: str | None = None
    may_fail: bool = False
    mode: str | None = None  # its own value of $MODE


def generate_script(rng, step_id):
    name, other = rng.sample(FILES, 2)
    message = rng.choice(["is bad", "is stale, so git push again", "*** needs twine upload"])
    fail = f'{{ echo "ValueError: {step_id}: {name} {message}"; exit 1; }}'
    return rng.choice(
        [
            f"grep -q good {name} || {fail}",
            f"echo checking\ngrep -q good {name} || {fail}",
            f"[ $(wc -c < {name}) -lt 8 ] || {fail}",
            f"cmp -s {name} {other} || {fail}",
            f'[ "$MODE" != strict ] || grep -q good {name} || {fail}',
            f"cp {name} {other}",
            f'grep -q good {name} || echo MODE=strict >> "$GITHUB_ENV"',
            f'echo "value=$(cat {name})" >> "$GITHUB_OUTPUT"',
        ]
    )


def generate_step(rng, earlier):
    step_id = f"s{rng.randrange(10**6)}"
    conditions = [None] * 5 + ["always()", "failure()", "env.MODE == 'strict'", "github.event_name == 'push'"]
    if earlier:
        other = rng.choice(earlier).id
        conditions += [f"steps.{other}.outcome == 'failure'", f"steps.{other}.outputs.value != 'good'"]
    return Step(
        id=step_id,
        script=generate_script(rng, step_id),
        condition=rng.choice(conditions),
        may_fail=rng.random() < 0.2,
        mode=rng.choice([None, None, None, "strict", "lax"]),
    )


def evaluate_condition(condition, has_failed, env, results):
    if condition == "always()":
        return True
    if condition == "failure()":
        return has_failed
    if has_failed or condition is None:
        return not has_failed
    subject, operator, literal = condition.split()
    values = {"env.MODE": env.get("MODE"), "github.event_name": "push", **results}
    return (values.get(subject) == literal.strip("'")) == (operator == "==")


def run_in_fresh_clone(project, steps, directory):
    """Run the steps with bash, as if the tree were committed. Return whether they pass, and their log."""
    shutil.rmtree(directory, ignore_errors=True)
    pushed = type(project)(shutil.copytree(project.root, directory / "pushed"), {})
    pushed.commit()
    pushed.git("clone", "-q", ".", "../clone")
    files = {name: directory / name for name in ("GITHUB_ENV", "GITHUB_OUTPUT")}
    job_env, results, logged, has_failed = {}, {}, [], False
    for step in steps:
        env = job_env | ({"MODE": step.mode} if step.mode else {})
        if not evaluate_condition(step.condition, has_failed, env, results):
            continue
        for file in files.values():
            file.write_text("")
        process = subprocess.run(
            ["bash", "-ec", step.script],
            cwd=directory / "clone",
            env={"PATH": os.defpath, **files, **env},
            capture_output=True,
            text=True,
        )
        job_env |= dict(line.split("=") for line in files["GITHUB_ENV"].read_text().splitlines())
        results[f"steps.{step.id}.outputs.value"] = (
            files["GITHUB_OUTPUT"].read_text().strip()[len("value=") :]
        )
        results[f"steps.{step.id}.outcome"] = "failure" if process.returncode else "success"
        has_failed |= bool(process.returncode) and not step.may_fail
        logged.append(LoggedStep(step.script, process.stdout, failed=bool(process.returncode), env=env))
    return not has_failed, logged


def write_tree(project, steps, contents):
    written = [{"uses": "actions/checkout@v4"}, {"run": "python --version"}]
    for step in steps:
        fields = {"id": step.id, "run": step.script, "if": step.condition, "continue-on-error": step.may_fail}
        fields["env"] = step.mode and {"MODE": step.mode}
        written.append({name: value for name, value in fields.items() if value})
    workflow = {"on": "push", "jobs": {"test": {"runs-on": "ubuntu-latest", "steps": written}}}
    project.write({".github/workflows/ci.yml": json.dumps(workflow, indent=1), **contents})


def edit_job(rng, steps, contents):
    """Return the steps and the files after one random edit."""
    index = rng.randrange(len(steps))
    new = generate_step(rng, steps[:index])
    edits = [
        [new, steps[index]],
        [replace(steps[index], script=new.script)],
        [replace(steps[index], condition=new.condition)],
        [replace(steps[index], mode=new.mode)],
        [replace(steps[index], may_fail=not steps[index].may_fail)],
        *([[]] if len(steps) > 1 else []),
    ]
    if rng.random() < 0.5:
        return [*steps[:index], *rng.choice(edits), *steps[index + 1 :]], contents
    return steps, contents | {rng.choice(FILES): rng.choice(["good", "bad", "good, but long"])}


def generate_red_job(rng, project, directory):
    """Write a job that fails. Return its steps, its files and its log."""
    while True:
        steps = []
        for _ in range(rng.randint(3, 6)):
            steps.append(generate_step(rng, steps))
        contents = {name: rng.choice(["good", "bad"]) for name in FILES}
        write_tree(project, steps, contents)
        passes, logged = run_in_fresh_clone(project, steps, directory)
        if not passes:
            return steps, contents, logged


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_a_replay_passes_only_if_bash_does(project, tmp_path, seed):
    rng, directory, log = random.Random(seed), tmp_path / "bash", tmp_path / "job.log"
    steps, contents, logged = generate_red_job(rng, project, directory)
    log.write_text(build_job_log(*logged, python=platform.python_version(), commit=project.commit()))
    assert project.run(source=log).cell["verdict"] == "reproduced"

    # The first edit is the real fix, so that a replay which never passes fails this test.
    contents = dict.fromkeys(FILES, "good")
    for edit_number in range(4):
        write_tree(project, steps, contents)
        if rng.random() < 0.3:
            project.commit()
        passes, _ = run_in_fresh_clone(project, steps, directory)
        source = log if edit_number == 0 or rng.random() < 0.7 else ".github/workflows/ci.yml"
        result = project.run("--event=push", source=source)
        assert (result.code == 1) == (not passes), (steps, contents, result.text)
        assert passes or not result.cell["fixed"]
        if edit_number == 0 and result.cell["verdict"] == "not-reproduced":
            assert result.cell["fixed"], result.text
        for _ in range(2):
            steps, contents = edit_job(rng, steps, contents)
