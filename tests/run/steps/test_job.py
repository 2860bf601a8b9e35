"""Variables, outputs, conditions, timeouts and background processes behave as on a runner."""

import pytest

pytestmark = pytest.mark.sandbox

ACTION = """
    inputs: {word: {required: true}, mark: {default: "!"}}
    outputs:
      said: {value: "${{ steps.inner.outputs.text }}"}
    runs:
      using: composite
      steps:
        - id: inner
          shell: bash
          run: echo "text=${{ inputs.word }}${{ inputs.mark }}" >> $GITHUB_OUTPUT
"""


def test_variables_and_outputs_reach_later_steps_in_cold_and_warm_runs(project):
    write = """
        mkdir -p tools sub; printf '#!/bin/sh\\necho tool' > tools/mine; chmod +x tools/mine
        echo "$PWD/tools" >> $GITHUB_PATH
        printf 'LINES<<END\\none\\ntwo\\nEND\\n' >> $GITHUB_ENV
        echo "word=$(echo hello)" >> $GITHUB_OUTPUT
    """
    check = """
        test "$(mine) $LINES $SAID $(basename $PWD)" = "tool one
        two hello! sub"
        test "${{ steps.soft.outcome }} ${{ steps.soft.conclusion }} ${{ env.FLAG }}" = "failure success on"
        test -e ../after-soft-failure -a ! -e ../never
        test "$(id -u) $HOME $(date +%Z) $(umask) $CI" = "1001 /home/runner UTC 0022 true"
        test "$GITHUB_WORKSPACE" = /home/runner/work/widget/widget
    """
    project.write(
        {".github/actions/say/action.yml": ACTION, "flag.sh": "echo FLAG=on >> $GITHUB_ENV"}
    ).workflow(
        {"id": "first", "run": write.replace("\n        ", "\n")},
        "sh flag.sh",
        {"id": "say", "uses": "./.github/actions/say", "with": {"word": "${{ steps.first.outputs.word }}"}},
        {"id": "soft", "run": "exit 3", "continue-on-error": True},
        {"run": "touch after-soft-failure", "if": "steps.soft.outcome == 'failure' && env.FLAG == 'on'"},
        {"run": "touch never", "if": "failure() || hashFiles('*.absent') != ''"},
        {
            "run": check.replace("\n        ", "\n"),
            "working-directory": "sub",
            "env": {"SAID": "${{ steps.say.outputs.said }}"},
        },
    )
    cold, warm = project.run(env={"TZ": "Asia/Tokyo"}), project.run()
    assert (cold.cell["outcome"], cold.cell["differences"]) == ("passed", []), cold.text
    assert (warm.cell["outcome"], warm.cell["environment_age"] is None) == ("passed", False)


def test_background_server_is_available_to_later_steps_in_every_run(project):
    client_script = (
        "import time, urllib.request as u; time.sleep(1); u.urlopen('http://localhost:8000/ci.yml')"
    )
    project.workflow("python -m http.server 8000 &", "true", f'python -c "{client_script}"')
    assert [project.run().cell["outcome"] for _ in range(2)] == ["passed", "passed"]


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ({"run": "sleep 60", "timeout-minutes": 0.01}, "timed out after 0.6 s"),
        ({"run": "false | cat", "shell": "bash"}, "exit code 1"),
        ({"run": "raise SystemExit(7)", "shell": "python"}, "exit code 7"),
        ({"run": "echo nonsense >> $GITHUB_ENV"}, "Invalid format 'nonsense'"),
        ({"run": "mkdir /data"}, "Permission denied"),
    ],
)
def test_step_fails_as_on_runner(project, step, reason):
    result = project.workflow(step, "true").run()
    assert (result.cell["outcome"], reason in result.cell["reason"]) == ("failed", True), result.text


def test_skipped_step_is_named_in_cell_reason(project):
    result = project.workflow({"name": "Fetch the data", "run": "exit 1"}, "true").run(
        "--skip-step", "fetch*"
    )
    assert result.cell["reason"] == "1 passed, but `Fetch the data` did not run here"
    assert result.cell["reason"] in result.out


def test_local_clone_overrides_repository(project, tmp_path):
    other = type(project)(tmp_path / "other", project.env).write({"data.txt": "42"})
    other.commit()
    project.workflow("git clone -q https://github.com/acme/data.git", "grep 42 data/data.txt")
    result = project.run("--repository", f"acme/data={other.root}")
    assert (result.cell["outcome"], result.differences("step")[0]["name"]) == (
        "passed",
        "repository acme/data",
    )


def test_selected_tests_skip_docker_step_and_later_check(project):
    project.write({"test_a.py": "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass"})
    project.workflow("docker compose up -d", "python -m unittest", "exit 1")
    assert project.run("test_a.py").cell["reason"] == "1 passed, but `docker compose up -d` did not run here"
    assert project.run().cell["outcome"] == "failed"


def test_project_sitecustomize_is_loaded_with_probe(project):
    check_script = "import sys; print('saw', sys.is_customized, '_cireplay_probe' in sys.modules)"
    project.write({"lib/sitecustomize.py": "import sys; sys.is_customized = True", "look.py": check_script})
    script = 'python look.py; PYTHONPATH="$PWD/lib" python look.py; exit 1'
    assert project.workflow({"run": script, "env": {"PYTHONPATH": "lib"}}).run().seen == ["True True"] * 2
