"""`cireplay cache` lists and prunes what is ours, and nothing else."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support.project import PYPROJECT
from support.waiting import wait_until

from pytest_cireplay.cli.main import main
from pytest_cireplay.store.layout import VERSION_DIRECTORY
from pytest_cireplay.store.limit import enforce_size_limit

DAY = 86400
OLD, RECENT, NEW = (f"cells/py-{digit * 10}" for digit in "012")
KEY, NAMED = "a" * 16, f"widget-{'b' * 10}"


@pytest.fixture
def cache(tmp_path, monkeypatch, project):
    directory = tmp_path / "cache"
    monkeypatch.setenv("CIREPLAY_CACHE_DIR", str(directory))
    project.env["CIREPLAY_CACHE_DIR"] = str(directory)
    return project.cache


@pytest.fixture
def run_cache_command(cache, capsys):
    def run(*arguments, code=0):
        assert main(["cache", *arguments, "--json"]) == code
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def three_entries(cache):
    """Environments of 1 MB each, last used 40, 5 and 0 days ago."""
    for name, days in ((OLD, 40), (RECENT, 5), (NEW, 0)):
        (cache / name / "state").mkdir(parents=True)
        (cache / name / "file").write_bytes(os.urandom(10**6))
        os.utime(cache / name, (time.time() - days * DAY,) * 2)


def list_names(entries, kind=None):
    return [entry["name"] for entry in entries if kind in (None, entry["kind"])]


@pytest.mark.parametrize(
    ("arguments", "removed"),
    [
        ((), [OLD]),
        (("--older-than", "6w"), []),
        (("--older-than", "36h"), [OLD, RECENT]),
        (("--max-size", "2.5MB"), [OLD]),
        (("--max-size", "1.5MiB"), [OLD, RECENT]),
        (("--max-size", "1G", "--older-than", "10"), [OLD]),
        (("--all",), [OLD, RECENT, NEW]),
    ],
)
def test_pruning_takes_the_least_recently_used(run_cache_command, three_entries, arguments, removed):
    assert list_names(run_cache_command("prune", "--dry-run", *arguments)["removed"]) == removed
    pruned, left = run_cache_command("prune", *arguments), run_cache_command()
    assert list_names(pruned["removed"]) + list_names(left["entries"]) == [OLD, RECENT, NEW]
    assert (list_names(pruned["removed"]), pruned["size"]) == (removed, left["size"])


def test_each_kind_is_listed_and_pruned(run_cache_command, cache):
    kinds = {
        f"cells/{NAMED}-2/state": "environment",
        f"downloads/{NAMED}/pip": "downloads",
        f"histories/{NAMED}/objects": "commit",
        "tools/program-micromamba-x86_64/bin": "tool",
        "tools/uv-0.13.1-host/bin": "tool",
        f"tools/uv-{KEY}-aarch64/bin": "tool",
        "tools/python-3.13t-x86_64/bin": "python",
        f"received/{NAMED}-1/tree": "copy",
    }
    for name in kinds:
        (cache / name).mkdir(parents=True)
    (cache / "controls").mkdir()
    (cache / "controls" / f"{KEY}.json").touch()
    expected = {name.rpartition("/")[0]: kind for name, kind in kinds.items()}
    expected[f"controls/{KEY}.json"] = "record"
    assert {
        entry["name"]: entry["kind"] for entry in run_cache_command("prune", "--all")["removed"]
    } == expected
    assert not any((cache / name).exists() for name in expected)


@pytest.mark.skipif(sys.platform != "linux", reason="needs unshare, to be no root")
def test_a_user_who_is_not_root_prunes_read_only_directories(project, cache, three_entries):
    inner = cache / OLD / "state" / "root" / "etc"
    inner.mkdir(parents=True)
    (inner / "passwd").touch(0o400)
    inner.chmod(0)
    inner.parent.chmod(0o555)
    as_a_user = ["unshare", "--user", "--map-user=1000"] if os.geteuid() == 0 else []
    argv = [*as_a_user, sys.executable, "-m", "pytest_cireplay", "cache", "prune", "--all"]
    done = subprocess.run(argv, env=project.env, capture_output=True, text=True)
    assert (done.returncode, list((cache / "cells").iterdir())) == (0, []), done.stderr


def test_a_cell_stays_while_the_engine_that_has_its_checkpoints_is_down(
    run_cache_command, cache, three_entries, monkeypatch
):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{cache}/absent.sock")
    (cache / OLD / "checkpoints").mkdir()
    (cache / OLD / "checkpoints" / "0.json").write_text(json.dumps({"saved": "sha256:1"}))
    [kept] = run_cache_command("prune", "--all", code=1)["kept"]
    assert (kept["name"], list_names(run_cache_command()["entries"])) == (OLD, [OLD])
    assert "no Docker engine answers" in kept["why"]


def test_a_linked_file_counts_once_and_is_freed_with_its_last_name(run_cache_command, cache, three_entries):
    (cache / NEW / "file").unlink()
    (cache / NEW / "file").hardlink_to(cache / OLD / "file")
    assert run_cache_command()["size"] == pytest.approx(2e6, rel=0.05)
    assert run_cache_command("prune")["freed"] < 1e5


def test_the_tables_show_sizes_and_ages(cache, three_entries, capsys):
    assert main(["cache"]) == main(["cache", "-v"]) == main(["cache", "prune"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    expected = {"environment 3 3.0 MB just now", f"environment {OLD} 1.0 MB 40 days ago"}
    assert {*expected, "Freed 1.0 MB, leaving 2.0 MB."} <= set(lines)


def test_missing_cache_is_not_an_error_and_is_not_created(run_cache_command, cache):
    assert run_cache_command()["entries"] == run_cache_command("prune", "--all")["removed"] == []
    assert not cache.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["prune", "--older-than", "soon"], "such as 12h"),
        (["prune", "--max-size=-1"], "such as 500MB"),
        (["prune", "--all", "--max-size", "1G"], "cannot be combined"),
        (["--all"], "are for `cireplay cache prune`"),
    ],
)
def test_bad_usage_removes_nothing(cache, three_entries, capsys, arguments, message):
    assert main(["cache", *arguments]) == 4
    assert message in capsys.readouterr().err
    assert (cache / OLD).exists()


def test_entries_outside_the_version_directory_are_ignored(run_cache_command, cache):
    entry = cache.parent / OLD
    entry.mkdir(parents=True)
    assert run_cache_command()["entries"] == run_cache_command("prune", "--all")["removed"] == []
    assert entry.exists()


def test_the_users_files_in_the_same_directory_stay(run_cache_command, cache):
    own = [cache / name for name in ("notes.txt", "logs/today.log", "tools/build.py", "images/logo.json")]
    for file in own:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    assert run_cache_command("prune", "--all")["removed"] == []
    assert all(file.exists() for file in own)


@pytest.mark.skipif(os.name == "nt", reason="links need rights there")
@pytest.mark.parametrize("link", [f"downloads/{NAMED}", f"downloads/{NAMED}/deep/link"])
def test_a_link_that_a_container_left_is_not_followed(run_cache_command, cache, tmp_path, link):
    precious = tmp_path / "home" / "directory" / "file"
    precious.parent.mkdir(parents=True)
    precious.write_bytes(os.urandom(10**6))
    (cache / link).parent.mkdir(parents=True)
    (cache / link).symlink_to(tmp_path / "home")
    assert run_cache_command()["size"] < 1e5
    run_cache_command("prune", "--all")
    assert precious.exists()


@pytest.mark.slow
def test_entries_in_use_are_pruned_only_after_the_replay(
    project, run_cache_command, cache, three_entries, index
):
    go_on = threading.Event()
    index.before_answer = lambda path: go_on.wait(100)
    test = f"""
        import contextlib, urllib.request, widget
        def test_a():
            with contextlib.suppress(urllib.error.HTTPError):
                urllib.request.urlopen({index.url!r})
            import _pytest.pytester_assertions
    """
    project.write({"pyproject.toml": PYPROJECT, "widget.py": "", "test_a.py": test}).matrix().commit()
    with project.start("--ci-network=host") as replay:
        wait_until(lambda: index.requests or replay.poll() is not None, "the test to begin")
        pruned = run_cache_command("prune", "--all")
        go_on.set()
        assert "1 passed" in replay.communicate()[0]
    assert list_names(pruned["removed"]) == [OLD, RECENT, NEW]
    assert {entry["kind"] for entry in pruned["kept"]} == {
        "commit",
        "downloads",
        "environment",
        "record",
        "tool",
    }
    assert run_cache_command("prune", "--all")["kept"] == []
    assert [path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"] == []
    assert project.replay("--ci-network=host").cell["outcome"] == "passed"


@pytest.mark.docker
@pytest.mark.slow
def test_only_images_that_were_not_there_before_are_pruned(project, run_cache_command, client, registry):
    """They hold one file: pulling is what counts, and their cells need not start."""
    images = {
        name: f"{registry}/{name}:1" for name in ("pulled", "tagged-since", "had", "had-by-another-name")
    }
    own_tags = [f"cireplay-test-{os.getpid()}:{name}" for name in ("since", "before")]
    for name, image in images.items():
        client.import_image_from_data(bytes(1024), *image.rsplit(":", 1), changes=[f"LABEL name={name}"])
        assert "error" not in client.push(image)
    client.tag(images["had-by-another-name"], *own_tags[1].split(":"))
    for name in images.keys() - {"had"}:
        client.remove_image(images[name])
    ids = []
    try:
        project.matrix(*({"image": image} for image in images.values())).replay("--ci-network=host")
        ids = [client.inspect_image(image)["Id"] for image in images.values()]
        client.tag(images["tagged-since"], *own_tags[0].split(":"))
        assert set(list_names(run_cache_command()["entries"], "image")) == {
            images["pulled"],
            images["tagged-since"],
        }
        run_cache_command("prune", "--all")
        assert [each in client.images(quiet=True) for each in ids] == [False, True, True, True]
        assert run_cache_command()["entries"] == []
    finally:
        for each in {*ids} & {*client.images(quiet=True)}:
            client.remove_image(each, force=True)


@pytest.mark.docker
@pytest.mark.slow
def test_a_changed_image_is_seen_and_leaves_no_volume(project, run_cache_command, client, image):
    name, made = f"cireplay-test-{os.getpid()}-cache", []
    project.write({"test_a.py": "def test_a(): import preinstalled"}).matrix(
        {"python": "3.11", "image": name}
    )
    try:
        for code, outcome in (("pass", "passed"), ("raise ImportError", "failed")):
            script = f"echo '{code}' > /usr/lib/python3/dist-packages/preinstalled.py"
            container = client.create_container(image, ["sh", "-c", script], network_disabled=True)
            client.start(container)
            client.wait(container)
            made.append(client.commit(container, name, changes=["VOLUME /data"])["Id"])
            client.remove_container(container)
            volumes = {volume["Name"] for volume in client.volumes()["Volumes"] or ()}
            cell = project.replay("--ci-network=host").cell
            assert (cell["outcome"], cell["environment_age"]) == (outcome, None)
            assert {volume["Name"] for volume in client.volumes()["Volumes"] or ()} <= volumes
        assert {"environment", "downloads"} <= {
            entry["kind"] for entry in run_cache_command("prune", "--all")["removed"]
        }
    finally:
        for each in made:
            client.remove_image(each, force=True)


@pytest.mark.docker
@pytest.mark.slow
def test_checkpoint_images_are_pruned_only_with_their_own_cell(
    project, run_cache_command, client, image, cache
):
    steps = [{"run": f"head -c 2000000 /dev/urandom > /usr/share/{name}"} for name in "ab"]
    job = {"runs-on": "ubuntu-latest", "container": image}
    job["steps"] = [{"uses": "actions/checkout@v4"}, *steps, {"run": "test -e /usr/share/a"}]
    project.write({"ci.yml": {"on": "push", "jobs": {"test": job}}})
    other = {"CIREPLAY_CACHE_DIR": str(cache.parent.with_name("other"))}

    def checkpoints(directory):
        return client.images(all=True, quiet=True, filters={"label": f"pytest-cireplay={directory}"})

    try:
        for env in ({}, other):
            done = project.replay("--ci-network=host", source="ci.yml", env=env)
            assert done.cell["outcome"] == "passed", done.text
        [cell] = [entry for entry in run_cache_command()["entries"] if entry["kind"] == "environment"]
        assert (len(checkpoints(cache)), cell["size"] > 4e6) == (2, True)
        run_cache_command("prune", "--all")
        assert (
            checkpoints(cache),
            len(checkpoints(Path(other["CIREPLAY_CACHE_DIR"], VERSION_DIRECTORY))),
        ) == ([], 2)
        assert client.inspect_image(image)
    finally:
        project.cireplay("cache", "prune", "--all", env=other)


def test_once_a_day_the_cache_prunes_itself_and_spares_that_days_entries(cache, three_entries, monkeypatch):
    monkeypatch.setenv("CIREPLAY_CACHE_GB", "0")
    (cache / "locks").mkdir(exist_ok=True)
    enforce_size_limit(cache)
    assert (cache / OLD).exists()
    os.utime(cache / "locks" / "last-pruned.lock", (0, 0))
    enforce_size_limit(cache)
    assert [(cache / name).exists() for name in (OLD, RECENT, NEW)] == [False, False, True]
