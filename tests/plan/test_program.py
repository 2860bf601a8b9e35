"""The workflow of the tree under test gives the steps, and the log gives what only CI knew."""

import json

import pytest
from support.joblogs import (
    END,
    EXIT_1,
    build_log,
    format_action_step,
    format_checkout,
    format_preamble,
    format_run_step,
    format_setup_python,
)
from support.project import Project

from pytest_cireplay.export.cell import build_export_from_plan
from pytest_cireplay.export.static_steps import remove_expressions
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.replay.planning import plan_cells
from pytest_cireplay.replay.reading import read_request

CHECKOUT = {"uses": "actions/checkout@v4"}
FAILED = format_run_step("./check", EXIT_1)


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("CIREPLAY_CACHE_DIR", str(tmp_path / "cache"))
    return Project(tmp_path / "demo", {})


def write_workflow(tree, *steps, others=None, **job):
    steps = [{"run": step} if isinstance(step, str) else step for step in steps]
    jobs = {**(others or {}), "test": {"runs-on": "ubuntu-latest", "steps": [CHECKOUT, *steps], **job}}
    tree.write({".github/workflows/ci.yml": json.dumps({"on": "push", "jobs": jobs}, indent=1)})


def write_log(tree, *parts, name="test", **options):
    text = build_log(format_preamble(name), format_checkout(commit=tree.commit(), **options), *parts, END)
    (tree.root.parent / "job.log").write_text(text)


def plan_cell(tree, source="../job.log", **options):
    request = read_request([str(tree.root / source)], options, cwd=tree.root)
    [plan] = plan_cells(request, Machine(os="linux", arch="x86_64"))
    return plan


def list_scripts(script):
    return [step.script for step in script.steps if step.script]


def test_job_continues_after_the_failed_step(tree):
    write_workflow(tree, "./check", {"name": "Later", "run": "./later"})
    write_log(tree, FAILED)
    script = plan_cell(tree)
    assert [(step.script, step.failed) for step in script.steps] == [("./check", True), ("./later", False)]
    assert script.baseline is None


@pytest.mark.parametrize("is_committed", [False, True])
def test_workflow_edits_apply_and_the_baseline_keeps_the_ci_steps(tree, is_committed):
    write_workflow(tree, "./prepare", "./obsolete", "./check", env={"MODE": "old", "GONE": "1"})
    env = {"MODE": "old", "GONE": "1"}
    write_log(
        tree,
        format_run_step("./prepare", env=env),
        format_run_step("./obsolete", env=env),
        format_run_step("./check", EXIT_1, env=env),
    )
    write_workflow(tree, "./prepare", "make new", "./check --strict", env={"MODE": "new"})
    if is_committed:
        tree.commit()
    script = plan_cell(tree)
    assert list_scripts(script) == ["./prepare", "make new", "./check --strict"]
    assert [step.passed_in_ci for step in script.steps] == [True, False, False]
    assert (script.steps[-1].failed, script.steps[-1].env) == (True, {})
    assert (script.variables["MODE"], "GONE" in script.variables) == ("new", False)
    assert list_scripts(script.baseline) == ["./prepare", "./obsolete", "./check"]
    assert list_scripts(plan_cell(tree, checkout=True)) == list_scripts(script.baseline)


def test_edits_of_the_matrix_and_of_the_python_apply(tree):
    def write(python, extra):
        setup = {"uses": "actions/setup-python@v5", "with": {"python-version": python}}
        matrix = {"include": [{"n": 1, "extra": extra}, {"n": 2, "extra": "other"}]}
        write_workflow(tree, setup, "./check ${{ matrix.extra }}", strategy={"matrix": matrix})

    write("3.12", "tset")
    write_log(tree, format_setup_python(), format_run_step("./check tset", EXIT_1), name="test (1, tset)")
    write("3.13", "test")
    script = plan_cell(tree)
    assert (script.python, list_scripts(script)) == ("3.13", ["./check test"])


@pytest.mark.parametrize("text", ["jobs: [", "jobs: {test: {runs-on: x, steps: [{name: empty}]}}"])
def test_a_workflow_that_an_edit_made_invalid_is_an_error(tree, text):
    write_workflow(tree, "./check")
    write_log(tree, FAILED)
    tree.write({".github/workflows/ci.yml": text})
    assert ".github/workflows/ci.yml" in plan_cell(tree).error


def test_a_renamed_workflow_is_found_and_a_deleted_job_proves_nothing(tree):
    write_workflow(tree, "./check", "./later")
    write_log(tree, FAILED)
    tree.git("mv", ".github/workflows/ci.yml", ".github/workflows/main.yml")
    assert plan_cell(tree).omissions.other_gap is None
    tree.git("rm", "-qf", ".github/workflows/main.yml")
    script = plan_cell(tree)
    assert list_scripts(script) == ["./check", "./later"]
    assert "no job in the working tree's .github/workflows matches" in script.omissions.other_gap


def test_the_log_replaces_assumed_values_also_in_an_edited_step(tree):
    command = "./check ${{ github.ref_name }} ${{ vars.LEVEL }} ${{ needs.build.result }}"
    job = {"needs": "build", "if": "always()", "env": {"EVENT": "${{ github.event_name }}"}}
    job["others"] = {"build": {"runs-on": "ubuntu-latest", "steps": [{"run": "true"}]}}
    write_workflow(tree, command, **job)
    write_log(tree, format_run_step("./check release 3 failure", EXIT_1, env={"EVENT": "schedule"}))
    write_workflow(tree, f"{command} --new", **job)
    script = plan_cell(tree)
    assert list_scripts(script) == ["./check release 3 failure --new"]
    assert script.variables["EVENT"] == "schedule"


def test_the_log_decides_conditions_on_the_event(tree):
    write_workflow(
        tree,
        {"run": "./nightly", "if": "github.ref == 'refs/heads/nightly'"},
        {"run": "./main", "if": "github.ref == 'refs/heads/main'"},
        "./check",
        {"run": "./release", "if": "startsWith(github.ref, 'refs/tags/')"},
    )
    write_log(tree, format_run_step("./nightly"), FAILED)
    assert list_scripts(plan_cell(tree)) == ["./nightly", "./check"]


def test_logged_variables_distinguish_two_identical_commands(tree):
    steps = [
        {"run": "./check", "if": f"github.event_name == '{event}'", "env": {"SUITE": event}}
        for event in ("push", "schedule")
    ]
    write_workflow(tree, *steps)
    write_log(tree, format_run_step("./check", EXIT_1, env={"SUITE": "schedule"}))
    assert [step.env for step in plan_cell(tree).steps] == [{"SUITE": "schedule"}]


def test_a_masked_password_comes_from_the_workflow(tree):
    write_workflow(tree, {"run": "./check postgresql://app:pw@localhost", "env": {"URL": "redis://a:pw@b"}})
    write_log(tree, format_run_step("./check ***localhost", EXIT_1, env={"URL": "***b"}))
    [step] = plan_cell(tree).steps
    assert (step.script, step.env) == ("./check postgresql://app:pw@localhost", {"URL": "redis://a:pw@b"})


def test_an_action_that_cannot_run_gives_its_logged_variables_and_outputs(tree):
    write_workflow(
        tree, {"uses": "actions/setup-go@v5", "id": "go"}, "./check ${{ steps.go.outputs.version }}"
    )
    write_log(
        tree,
        format_action_step("actions/setup-go@v5"),
        format_run_step("./check 1.25", EXIT_1, env={"GOROOT": "/go"}),
    )
    script = plan_cell(tree)
    assert (script.steps[0].env, script.logged_values) == (
        {"GOROOT": "/go"},
        {"steps.go.outputs.version": "1.25"},
    )


@pytest.mark.parametrize("has_workflow", [True, False])
def test_the_inner_steps_of_a_provided_action_do_not_run_again(tree, has_workflow):
    if has_workflow:
        write_workflow(tree, {"uses": "snok/install-poetry@v1"}, "./check")
    write_log(
        tree,
        format_action_step("snok/install-poetry@v1"),
        format_run_step('"$GITHUB_ACTION_PATH/main.sh"'),
        FAILED,
    )
    assert [step.uses or step.script for step in plan_cell(tree).steps] == [
        "snok/install-poetry@v1",
        "./check",
    ]


def test_the_log_gives_the_steps_of_an_action_that_cannot_be_fetched(tree):
    write_workflow(tree, {"uses": "acme/set-up@v1"}, "./check")
    write_log(tree, format_action_step("acme/set-up@v1"), format_run_step("pip install tool"), FAILED)
    script = plan_cell(tree)
    assert (list_scripts(script), script.omissions.omitted_steps) == (["pip install tool", "./check"], ())


def test_a_job_of_a_reusable_workflow_is_found_through_its_caller(tree):
    called = {"inputs": {"suite": {"type": "string"}}}
    steps = [CHECKOUT, {"run": "./check ${{ inputs.suite }}"}, {"run": "./later"}]
    inner = {"on": {"workflow_call": called}, "jobs": {"run": {"runs-on": "ubuntu-latest", "steps": steps}}}
    call = {"uses": "./.github/workflows/inner.yml", "with": {"suite": "unit"}}
    outer = {"on": "push", "jobs": {"test": call}}
    tree.write({".github/workflows/inner.yml": inner, ".github/workflows/ci.yml": outer})
    write_log(tree, format_run_step("./check unit", EXIT_1), name="test / run")
    assert list_scripts(plan_cell(tree)) == ["./check unit", "./later"]


def test_an_edit_of_the_script_for_pytorchs_job_applies(tree):
    workflow = "pytorch/test-infra/.github/workflows/linux_job_v2.yml"

    def write(script):
        call = {"uses": f"{workflow}@main", "with": {"script": script}}
        tree.write({".github/workflows/ci.yml": {"on": "push", "jobs": {"test": call}}})

    write("./check ${{ github.ref_name }}")
    header = (
        f"Uses: {workflow}@refs/heads/main (abc)\n##[group] Inputs\n  script: ./check release\n##[endgroup]"
    )
    write_log(
        tree, header, format_run_step('bash "$RUNNER_TEMP/exec_script"', EXIT_1), name="test / linux-job"
    )
    write("./check ${{ github.ref_name }} --new")
    script = plan_cell(tree)
    assert list_scripts(script) == ["./check release --new"]
    assert list_scripts(script.baseline) == ["./check release"]


def test_only_a_later_step_that_could_fail_the_job_is_unchecked(tree):
    write_workflow(
        tree,
        "./check",
        {"uses": "acme/notify@v1", "if": "failure()"},
        {"uses": "acme/notify@v1", "if": "github.event_name == 'push' && failure()"},
        {"uses": "acme/notify@v1", "if": "always() && job.status == 'failure'"},
        {"uses": "acme/notify@v1", "continue-on-error": True},
        {"uses": "codecov/codecov-action@v5"},
        {"run": "./docs", "if": "vars.DOCS == 'true'", "name": "Docs"},
        {"uses": "actions/dependency-review-action@v4", "name": "Review"},
    )
    write_log(tree, FAILED)
    script = plan_cell(tree)
    assert (script.omissions.omitted_steps, script.omissions.omitted_later_steps) == ((), ("Docs", "Review"))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ('./check || { echo "then git push again"; exit 1; }', ...),
        ("# twine upload comes later\n./check", ...),
        ("grep -q codecov.io README.md", ...),
        ("cat <<END\ncoveralls\nEND\nexit 1", ...),
        ("python -c \"print('***'); raise SystemExit(1)\"", ...),
        ("./check '$TOKEN'  # $TOKEN", ...),
        ("twine check dist/* && twine upload dist/*", "twine check dist/* && true"),
        ("git diff --exit-code || { git push; exit 1; }", "git diff --exit-code || { true; exit 1; }"),
        ("uv publish --dry-run", ...),
        ("git push ../bare.git HEAD && ./verify", ...),
        ("git commit -am update\ngit -c a=b push", None),
        ("python -m twine upload dist/*", None),
        ("curl -Os https://uploader.codecov.io/linux/codecov\nchmod +x codecov\n./codecov", None),
        ("bash <(curl -s https://codecov.io/bash)", None),
        ('./notify "$TOKEN"', None),
        ("./notify ${{ secrets.KEY }}", None),
    ],
)
def test_step_is_omitted_only_for_the_commands_it_executes(tree, written, expected):
    write_workflow(tree, "pytest", {"run": written, "env": {"TOKEN": "${{ secrets.TOKEN }}"}})
    scripts = list_scripts(plan_cell(tree, ".github/workflows/ci.yml"))
    assert scripts[1:] == ([] if expected is None else [written if expected is ... else expected])


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        (["python -m build", {"uses": "pypa/gh-action-pypi-publish@release/v1"}], None),
        (["python -m build", "twine upload dist/*"], None),
        (["pip install twine", "twine upload dist/*"], "it only publishes or deploys."),
    ],
)
def test_a_job_that_builds_before_it_publishes_is_replayed(tree, steps, reason):
    write_workflow(tree, *steps)
    assert plan_cell(tree, ".github/workflows/ci.yml").not_run_message == reason


def test_export_without_replay_takes_unknown_values_from_the_log(tree):
    write_workflow(
        tree,
        {"uses": "actions/cache@v4", "id": "cache"},
        {"run": "./install", "if": "steps.cache.outputs.cache-hit != 'true'"},
        {"run": "./unusual", "if": "env.UNUSUAL"},
        "./check ${{ env.LEVEL }}",
        "./later ${{ steps.other.outputs.value }}",
    )
    write_log(tree, format_action_step("actions/cache@v4"), format_run_step("./check 3", EXIT_1))
    export = remove_expressions(build_export_from_plan(plan_cell(tree), "it is for another system"))
    assert list_scripts(export.plan) == ["./install", "./check 3"]
    assert "steps.other.outputs.value" in export.unfinished_message


@pytest.mark.parametrize(
    ("matrix", "scripts", "is_partial"),
    [
        ({"dep": ["v1", "v3"]}, ["./check v3"], False),
        ({"dep": ["v1", "v2"], "mode": ["fast", "slow"]}, ["./check v2"], True),
        ({"dep": ["v1"]}, [], False),
    ],
)
def test_edited_cell_is_never_matched_to_another_cell(tree, matrix, scripts, is_partial):
    write_workflow(tree, "./check ${{ matrix.dep }}", strategy={"matrix": {"dep": ["v1", "v2"]}})
    write_log(tree, format_run_step("./check v2", EXIT_1), name="test (v2)")
    write_workflow(tree, "./check ${{ matrix.dep }}", strategy={"matrix": matrix})
    script = plan_cell(tree)
    assert (list_scripts(script), bool(script.omissions.other_gap), bool(script.skip)) == (
        scripts,
        is_partial,
        not scripts,
    )


def test_a_job_that_is_renamed_and_rewritten_is_followed(tree):
    write_workflow(tree, "./check")
    write_log(tree, FAILED)
    job = {"runs-on": "ubuntu-latest", "steps": [CHECKOUT, {"run": "make other"}]}
    tree.write({".github/workflows/ci.yml": {"on": "push", "jobs": {"verify": job}}})
    script = plan_cell(tree)
    assert (list_scripts(script), script.cell.ci.failed_step) == (["make other"], None)


def test_a_step_that_has_moved_is_still_the_one_that_failed(tree):
    write_workflow(tree, "./check", "make generated", "make last")
    write_log(tree, FAILED)
    write_workflow(tree, "make generated", "make last", "./check")
    assert [step.failed for step in plan_cell(tree).steps] == [False, False, True]


@pytest.mark.parametrize(
    ("step", "mistake"),
    [
        ({"run": "true", "continue_on_error": True}, "unknown key `continue_on_error`"),
        ({"run": "true", "uses": "a/b@v1"}, "both `run` and `uses`"),
        ({"uses": "a/b"}, "is not OWNER/NAME@REF"),
        ({"run": "true", "if": "secrets.KEY != ''"}, "`secrets` is not available"),
        ({"run": "true", "id": "check"}, "two steps have the id check"),
    ],
)
def test_an_edit_that_github_rejects_is_an_error(tree, step, mistake):
    check = {"run": "./check", "id": "check", "key-of-a-later-release": 1}
    write_workflow(tree, check)
    write_log(tree, FAILED)
    write_workflow(tree, check, "true")
    assert plan_cell(tree).error is None
    write_workflow(tree, check, step)
    assert mistake in plan_cell(tree).error


def test_later_conditions_follow_the_logs_branch_and_earlier_conditions(tree):
    write_workflow(
        tree,
        {"run": "./prepare-docs", "if": "vars.DOCS"},
        "./check",
        {"run": "./docs", "if": "vars.DOCS"},
        {"run": "./deploy", "if": "github.ref == 'refs/heads/main'"},
        {"run": "./preview ${{ github.ref_name }}", "if": "github.ref != 'refs/heads/main'"},
    )
    write_log(tree, format_run_step("./prepare-docs"), FAILED, branch="topic/a")
    script = plan_cell(tree)
    assert list_scripts(script) == ["./prepare-docs", "./check", "./docs", "./preview topic/a"]
    assert script.variables["GITHUB_REF"] == "refs/heads/topic/a"


def test_two_steps_that_the_log_cannot_distinguish_both_run(tree):
    steps = [{"run": "./check", "if": f"vars.{name}", "working-directory": name} for name in ("one", "two")]
    write_workflow(tree, *steps)
    write_log(tree, FAILED)
    assert [step.working_directory for step in plan_cell(tree).steps] == ["one", "two"]


def test_ci_commit_in_a_script_becomes_the_commit_under_test(tree):
    write_workflow(tree, "./check ${{ github.event.after }}")
    text = build_log(
        format_preamble("test"),
        format_checkout(commit=(commit := tree.commit())),
        format_run_step(f"./check {commit}", EXIT_1),
        END,
    )
    (tree.root.parent / "job.log").write_text(text)
    assert list_scripts(plan_cell(tree)) == ["./check ${{ github.sha }}"]


@pytest.mark.parametrize(
    ("output", "expected"),
    [("ValueError: bad", "./check\ntrue"), ("coveralls: no token", "./check\ncoveralls")],
)
def test_the_failed_step_uploads_only_if_its_upload_failed(tree, output, expected):
    write_workflow(tree, "./check\ncoveralls")
    write_log(tree, format_run_step("./check\ncoveralls", output, EXIT_1))
    assert list_scripts(plan_cell(tree)) == [expected]


def test_gate_job_is_skipped(tree):
    others = {"unit": {"runs-on": "ubuntu-latest", "steps": [{"run": "pytest"}]}}
    write_workflow(tree, 'test "${{ needs.unit.result }}" = success', needs="unit", others=others)
    script = plan_cell(tree, ".github/workflows/ci.yml", cell=["job=test"])
    assert script.skip.message == "it only checks the results of other jobs."


def test_a_tolerated_step_counts_if_a_paste_shows_no_other_failure(tree):
    write_workflow(tree, {"run": "./lint", "continue-on-error": True}, "pytest")
    lint = format_run_step("./lint", "a.py:1:1: F401 unused", EXIT_1)
    (tree.root.parent / "job.log").write_text(
        build_log(lint, lint, format_run_step("pytest", "=== 2 passed in 0.1s ==="))
    )
    step = plan_cell(tree).steps[0]
    assert (step.failed, step.continue_on_error) == (True, None)
