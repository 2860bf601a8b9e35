"""A real case: Flask 2.2.2 with Werkzeug 3, using the logs of examples/drift."""

import json
import shutil
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[3] / "examples" / "drift"


@pytest.fixture
def greeter(project):
    shutil.copytree(EXAMPLE, project.root, dirs_exist_ok=True)
    for log in (project.root / "logs").iterdir():  # Any 3.11 will do.
        log.write_text(log.read_text(encoding="utf-8").replace("3.11.7", "3.11"), encoding="utf-8")
    return project


@pytest.mark.slow
def test_logs_replay_with_ci_versions_although_fresh_install_fails(greeter):
    assert greeter.replay(source="logs/green.log").cell["verdict"] == "confirmed"
    assert greeter.replay(source="logs/red.log").cell["verdict"] == "reproduced"
    shim = "import urllib.parse, werkzeug.urls\nwerkzeug.urls.url_quote = urllib.parse.quote\n"
    test = (
        "def test_greets_by_name():\n    import greeter\n    assert greeter.hello('Ada') == 'Hello, Ada!'\n"
    )
    greeter.write({"tests/test_greeter.py": shim + test})
    assert greeter.replay(source="logs/red.log").cell["verdict"] == "not-reproduced"


@pytest.mark.slow
def test_bisecting_dates_finds_breaking_release(greeter):
    result = greeter.cireplay("bisect", "--good=2023-09-01", "--bad=2024-01-15", "--python=3.11", "--json")
    [culprit] = json.loads(result.out)["culprits"]
    # 2.3.8 came out after 3.0.0.
    assert (culprit["package"], culprit["last_good"], culprit["first_bad"]) == ("werkzeug", "2.3.8", "3.0.0")
    assert (culprit["last_good_date"], culprit["first_bad_date"]) == ("2023-11-08", "2023-09-30")
    assert (culprit["constraint"], culprit["required_by"]) == ("werkzeug<3.0.0", ["flask"])
