"""The commands that the README and the manual show are run, and print what is shown after them."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import joblogs, red_runs

from pytest_cireplay.cli.main import COMMANDS
from pytest_cireplay.config.options import OPTIONS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands are written for a POSIX shell")

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for pattern in ("README.md", "docs/*.md", "examples/**/README.md", "matrices/README.md")
    for page in sorted(ROOT.glob(pattern))
}
OWN_COMMAND = r"(?:\w+=\S+ )?(?:cireplay \w|pytest --ci-replay |tox --ci-replay |sh repro|cd )"
# A synopsis, GitHub itself (tests/sources/github has its stand-in), a workflow of TorchRL's, or one that never ends.
NOT_RUN = re.compile(
    r"SOURCE|FILE|https://github\.com|(-linux|nightly_build)\.yml|^cireplay (\d+|why)$|--watch"
)
# These need a GPU, other machines or gigabytes of torch. Their sources, options and selectors are checked.
ONLY_COLLECTED = ("docs/hardware.md", "examples/torchrl/README.md", "matrices/README.md")
MANY_REPLAYS = (
    "README.md",
    "docs/why.md",
    "docs/debugging.md",
    "docs/exports.md",
    "docs/reference.md",
    "docs/replaying.md",
)
ON_THE_TUTORIALS_PROJECT = ("docs/debugging.md", "docs/replaying.md")
# These replay a cell that fails.
FAILING_COMMAND = re.compile(r"^(pytest|cireplay run) (?!.*--collect-only)|run-parallel")
WORKFLOW = """\
on: pull_request
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: pip install -r requirements.txt pytest
      - run: python -m pytest
"""


def list_documented_commands(text):
    """Each command in a block or in backticks, with the lines of output that a console block shows."""
    found, expected_lines, is_fenced = [], None, False
    for line in text.splitlines():
        if line.startswith("```"):
            is_fenced = not is_fenced
        match = re.fullmatch(rf"(?:    )?(\$ )?({OWN_COMMAND}.*?)(?: +#.*| && gh .*)?", line)
        if match and (is_fenced or line.startswith("    ")):
            found.append((match[2], []))
            expected_lines = found[-1][1] if match[1] else None
        elif line.startswith(("```", "$ ")) or (
            line == "" and expected_lines and expected_lines[0].startswith("    ")
        ):
            expected_lines = None
        elif expected_lines is not None:
            expected_lines.append(line)
        else:
            inline = re.findall(rf"`({OWN_COMMAND}[^`]*)`", line)
            found += [(command, []) for command in inline if command.count(" ") > 1]
    return [(command, expected_lines) for command, expected_lines in found if not NOT_RUN.search(command)]


def assert_shows(output, expected_lines):
    squeezed = " ".join(output.split())
    for line in expected_lines:
        assert re.search(".*".join(map(re.escape, " ".join(line.split()).split("..."))), squeezed), output


def build_job_log(minor, *failures):
    name, python = f"test ({minor})", f"{minor}.9"
    tests = [joblogs.format_pytest_session(*failures, python=python), *[joblogs.EXIT_1] * bool(failures)]
    install = joblogs.format_run_step(
        "pip install pytest", "Successfully installed pluggy-1.6.0 pytest-8.4.1"
    )
    steps = (
        joblogs.format_checkout(),
        joblogs.format_setup_python(version=python),
        install,
        joblogs.format_run_step("pytest", *tests),
    )
    return joblogs.build_log(joblogs.format_preamble(name), *steps, joblogs.END)


def create_page_files(page, project):
    """The project and the files that the page's commands speak of."""
    if page in ON_THE_TUTORIALS_PROJECT:
        project.root.rmdir()
        subprocess.run(
            [sys.executable, ROOT / "examples" / "tutorial" / "start.py", project.root], check=True
        )
        return
    example = "quickstart" if page in ("docs/reference.md", "examples/README.md") else "drift"
    if page == "examples/torchrl/README.md":
        example = "torchrl"
    shutil.copytree(ROOT / "examples" / example, project.root, dirs_exist_ok=True)
    shutil.copytree(ROOT / "matrices", project.root / "matrices")
    logs = ROOT / "examples" / "drift" / "logs"
    green, red = ((logs / name).read_text(encoding="utf-8") for name in ("green.log", "red.log"))
    failed = build_job_log("3.12", "tests/test_a.py::test_a - KeyError: 'k'")
    cpu = '{"python_version": "3.9", "gpu_arch_type": "cpu", "build_name": "manywheel-py3_9-cpu"}'
    inputs = f'##[group] Inputs\n  build-matrix: {{"include": [{cpu}]}}\n##[endgroup]'
    build = joblogs.build_log(
        "Current runner version: '2.330.0'", inputs, "Complete job name: build", joblogs.END
    )
    own_log = build if example == "torchrl" else red
    files = {"green.log": green, "red.log": red, "build.log": build, "job.log": own_log}
    files["drci.json"] = red_runs.build_drci_report(red_runs.build_entry("test", red_runs.EXIT_1))
    files[".github/workflows/ci.yml"] = WORKFLOW
    if page == "docs/hardware.md":
        files["matrix.json"] = {"python": ["3.12"], "accelerator": ["cpu", "cuda"]}
    project.write(files)
    for name, second in {
        "green": build_job_log("3.12"),
        "red": failed,
        "run": failed,
        "logs": failed,
    }.items():
        with zipfile.ZipFile(project.root / f"{name}.zip", "w") as archive:
            archive.writestr("0_test (3.13).txt", build_job_log("3.13"))
            archive.writestr("1_test (3.12).txt", second)


def run_command(command, cwd, env):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(["sh", "-c", command], cwd=cwd, env=env, encoding="utf-8", timeout=300, **pipes)


@pytest.fixture
def user_env(project):
    """A shell whose pytest loads its plugins as any does."""
    env = {name: value for name, value in project.env.items() if not name.startswith("PYTEST_")}
    return env | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page in MANY_REPLAYS))
        for page, text in PAGES.items()
        if list_documented_commands(text) and page != "docs/tutorial.md"  # test_tutorial.py follows that.
    ],
)
def test_a_pages_commands_run_as_shown(page, project, user_env, tmp_path):
    create_page_files(page, project)
    if page == "docs/cache.md":
        user_env["CIREPLAY_CACHE_DIR"] = str(tmp_path / "cache")  # It prunes.
    for command, expected_lines in list_documented_commands(PAGES[page]):
        if command == "cd examples/drift":
            continue
        if page in ONLY_COLLECTED and "pytest" in command:
            command, expected_lines = f"{command.replace('~/envs/torch', sys.prefix)} --collect-only", []
        done = run_command(command, project.root, user_env)
        # An export ends as CI's pytest did: with 2, for an error in collection.
        code = 2 if command == "sh repro.sh" else int(bool(FAILING_COMMAND.search(command)))
        assert done.returncode == code, f"{command}\n{done.stdout}"
        assert "Traceback (most recent call last)" not in done.stdout
        if command != "cireplay cache":  # Its sizes are an example.
            assert_shows(done.stdout, expected_lines)


@pytest.mark.slow
def test_the_readmes_first_command_runs_in_a_fresh_clone(project, user_env):
    command, expected_lines = re.search(
        r"```sh\n(.*)\n```\n\n```text\n((?s:.*?))```", PAGES["README.md"]
    ).groups()
    for name in ("pytest_cireplay", "examples"):
        shutil.copytree(ROOT / name, project.root / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "pytest_cireplay.start", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, project.root)
    project.commit()
    done = run_command(command, project.root, user_env)
    assert done.returncode == 1, done.stdout
    assert_shows(done.stdout, expected_lines.splitlines())


def test_ci_runs_the_readmes_test_command():
    command = re.findall(r"```sh\n(.*)\n```", PAGES["README.md"])[1]
    assert f"\n{command} " in (ROOT / ".ci" / "run").read_text(encoding="utf-8")


def test_every_command_and_option_is_in_the_manual():
    names = [*COMMANDS, *(f"--ci-{name}" for name, *_ in OPTIONS)]
    assert [name for name in names if not re.search(rf"`{name}[ `]", PAGES["docs/reference.md"])] == []


def test_each_troubleshooting_message_is_in_the_source():
    messages = re.findall(r"^\| `([^`]+)` \|", PAGES["docs/troubleshooting.md"], re.MULTILINE)
    code = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "pytest_cireplay").rglob("*.py"))
    code = re.sub(r'(?s:""".*?""")|# .*', "", code)  # docstrings and comments
    code = re.sub(r'"\n +f?"', "", code)  # the joints of a string that spans lines
    assert messages
    assert [message for message in messages if message not in code] == []


def test_readme_links_to_every_page():
    pages = [page for page in PAGES if page.startswith("docs/")]
    assert [page for page in pages if f"]({page})" not in PAGES["README.md"]] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / (path or Path(page).name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
