"""The tested tree's settings give a cell nothing beyond the tree until the user has approved those values."""

import sys

import pytest
from support.waiting import read_until
from support.wheels import make_wheel

from pytest_cireplay.config import trust
from pytest_cireplay.config.settings import get_settings_to_approve, load_settings
from pytest_cireplay.project import find_project

WIDENING = [
    'pass-env = ["*"]',
    'pass_env = ["*"]',
    "run-steps = true",
    'network = "host"',
    "python = '{python}'",
    'repository = {{ "acme/tool" = "../private" }}',
    'report = ["../private/notes.md"]',
    'report = ["README.md"]',
    'report = ["out/notes.md"]',
    'report = [".vscode/settings.json"]',
    'index = {{ "*" = "../private" }}',
    'index = {{ "*" = "out" }}',
    'index = {{ "*" = "." }}',
    'index = {{ "*" = "ignored" }}',
    'index = {{ "*" = "simple" }}',
    'index = {{ "*" = "root.whl" }}',
    'index = {{ "*" = "{private}" }}',
    'index = {{ "*" = "name={private}" }}',
    'index = {{ "*" = "http://localhost:5432/" }}',
    'index = {{ "*" = "company=https://stranger.invalid/simple" }}',
    'index = {{ "*" = "https://a:b@stranger.invalid/simple" }}',
    'index = {{ "*" = "https://company.invalid/simple" }}',
    'index = {{ "*" = "http://169.254.7.7/simple" }}',
    'project = "../private/*.whl"',
    'project = "secret.whl"',
    '[tool.uv]\nfind-links = ["../private"]',
    '[tool.uv.pip]\nindex-url = "{private}"',
    '[[tool.uv.index]]\nurl = "out"',
]
HARMLESS = [
    "run-steps = false",
    'report = ["report.html"]',
    'index = {{ "*" = "default" }}',
    'index = {{ "*" = "https://public.invalid/simple" }}',
    'index = {{ "*" = "wheels" }}',
    'project = "wheels/*.whl"',
    '[tool.uv]\nfind-links = ["wheels"]',
]


@pytest.fixture
def write_settings(project, tmp_path, monkeypatch):
    """Writes a setting into a tree that has links out of it, and ignored files."""
    private = tmp_path / "private"
    for directory in (private, project.root / "wheels"):
        make_wheel(directory, "widget", "1.0")
    files = {
        "README.md": "",
        ".gitignore": "ignored",
        "ignored/key": "",
        "../netrc": "machine company.invalid login a password b",
    }
    project.write(files | {"simple/a/index.html": '<a href="../../out/a.whl">'})
    for name, target in {"out": private, "root.whl": ".", "secret.whl": "ignored/key"}.items():
        (project.root / name).symlink_to(target)
    project.commit()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))

    def write(setting):
        text = setting.format(python=sys.executable, private=private.as_uri())
        return find_project(project.write({"pyproject.toml": f"[tool.cireplay]\n{text}"}).root)

    return write


def load_project_settings(tree):
    settings = vars(load_settings(tree, {}, cwd=tree.root))
    return {name: value for name, value in settings.items() if name != "unapproved"}


@pytest.mark.parametrize("setting", WIDENING)
def test_privileged_setting_has_no_effect_until_it_is_approved(write_settings, setting):
    defaults = load_project_settings(write_settings(""))
    tree = write_settings(setting)
    assert load_project_settings(tree) == defaults
    trust.approve_settings(tree.root, get_settings_to_approve(tree))
    assert load_project_settings(tree) != defaults


@pytest.mark.parametrize("setting", HARMLESS)
def test_a_setting_that_stays_in_the_tree_needs_no_approval(write_settings, setting):
    assert get_settings_to_approve(write_settings(setting)) == {}


@pytest.mark.sandbox
@pytest.mark.slow
def test_approval_is_by_command_or_at_a_terminal_and_lasts_until_a_value_changes(project, tmp_path):
    project.write({"../private/key": "key"}).workflow(
        "true", f"echo saw $ONE $TWO $(cat {tmp_path}/private/key 2>/dev/null) .; exit 1"
    )
    project.env |= {"ONE": "one", "TWO": "two"}
    settings = '[tool.cireplay]\npass-env = ["{}"]\n[tool.uv]\nfind-links = ["../private"]'
    ran = project.write({"pyproject.toml": settings.format("ONE")}).run()
    assert ran.seen == ["."]
    assert "cireplay trust" in ran.text

    assert "pass-env = ('ONE',)" in project.cireplay("trust").text
    assert project.run().seen == ["one key ."]

    project.write({"pyproject.toml": settings.format("TWO")})
    for answer, seen in ((b"n\n", b"saw ."), (b"y\n", b"saw two key .")):
        with project.run_in_terminal("run", "ci.yml") as (terminal, _):
            assert b"pass-env = ('TWO',)" in read_until(terminal, b"[y/N]")
            terminal.write(answer)
            read_until(terminal, seen)

    assert "are ignored" not in project.cireplay("plan", "ci.yml").text
    project.cireplay("trust", "--revoke")
    assert "are ignored" in project.cireplay("plan", "ci.yml").text
