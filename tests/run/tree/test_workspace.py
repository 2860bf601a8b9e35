"""The workspace equals a fresh clone of the committed working tree, with the inputs of actions/checkout."""

import hashlib
import os
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from queue import SimpleQueue
from types import SimpleNamespace

import pytest
from support.machines import posix_only

from pytest_cireplay.errors import CellError
from pytest_cireplay.model.ci import Job, Step
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.model.plan import CheckoutOptions, PlannedStep, Submodules
from pytest_cireplay.model.settings import Indexes
from pytest_cireplay.plan.actions.checkout import check_out
from pytest_cireplay.plan.checkout import get_checkout_options
from pytest_cireplay.project import find_project, has_edits
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.tree.copy import TreeCopy
from pytest_cireplay.run.tree.plain import compute_file_digest
from pytest_cireplay.run.tree.snapshot import is_content_digest
from pytest_cireplay.workers.history import RequiredHistory
from pytest_cireplay.workers.tree import Mirror, open_tree_sender

pytestmark = posix_only

DEFAULT_INPUTS = CheckoutOptions(submodules=Submodules.NONE, lfs=False)


def read_directory(root):
    """Return the content and executable bit of each file, the target of each link, and empty directories."""
    entries = {}
    for path in root.rglob("*"):
        name = path.relative_to(root)
        if ".git" in name.parts:
            continue
        if path.is_symlink():
            entries[str(name)] = path.readlink()
        elif path.is_file():
            entries[str(name)] = (path.read_bytes(), bool(path.stat().st_mode & 0o100))
        elif not any(path.iterdir()):
            entries[str(name)] = None
    return entries


def send_to_worker(tree, cache):
    with Context(tree, Indexes()) as context, ExitStack() as cleanup:
        sender = cleanup.enter_context(open_tree_sender(tree, context, RequiredHistory()))
        mirror, items = Mirror(sender.build_manifest(), cache, cleanup), SimpleQueue()
        names = mirror.remove_outdated()
        list(sender.send_files(names, items.put))
        return mirror.receive_files(names, SimpleNamespace(receive=items.get_nowait))[0]


@pytest.fixture(params=["local", "worker"])
def create_workspace(request, project, tmp_path, monkeypatch):
    """A function that returns the workspace's entries and Differences, on this machine or on a worker."""
    monkeypatch.setenv("CIREPLAY_CACHE_DIR", str(tmp_path / "cache"))

    def create(options=DEFAULT_INPUTS):
        before = read_directory(project.root / ".git")
        tree = find_project(project.root)
        if request.param == "worker":
            tree = send_to_worker(tree, tmp_path / "cache")
        with Context(tree, Indexes()) as context:
            snapshot = context.select_workspace(tree, options)
        copy = tmp_path / "cell" / "copy"
        shutil.rmtree(copy, ignore_errors=True)
        for name in (
            ".",
            *snapshot.submodules,
            *(f"./{name}".rpartition("/")[0] for name in snapshot.digests),
        ):
            (copy / name).mkdir(parents=True, exist_ok=True)
        TreeCopy(
            copy, copy.with_name("tree.json"), snapshot, None, confined=True, checkout_time=10**18
        ).synchronize({}, (), set(), rebuilds=True)
        assert read_directory(project.root / ".git") == before
        for name, digest in snapshot.digests.items():
            assert not is_content_digest(digest) or compute_file_digest(copy, name) == digest
        return read_directory(copy), [difference.name for difference in snapshot.differences]

    return create


def commit_and_clone(project, *options):
    project.git("add", "--all")
    project.git("commit", "-qm", "Edits", "--allow-empty")
    clone = project.root.with_name("clone")
    shutil.rmtree(clone, ignore_errors=True)
    project.git("clone", "-q", *options, ".", str(clone))
    return read_directory(clone)


def test_local_git_settings_do_not_change_the_workspace(project, create_workspace):
    attributes = "*.csv text eol=crlf\n*.id ident\n*.utf16 working-tree-encoding=UTF-16LE"
    names = ("a.csv", "skipped", "assumed", "run.sh", "dos.txt", "deleted", "out/file")
    project.write({".gitattributes": attributes, "a.id": "$Id$", **dict.fromkeys(names, "first\n")})
    (project.root / "a.utf16").write_bytes("text".encode("utf-16-le"))
    project.commit()
    project.git("sparse-checkout", "set", "--sparse-index", "in")
    project.git("config", "core.fileMode", "false")
    project.git("config", "core.autocrlf", "true")
    project.git("config", "sparse.expectFilesOutsideOfPatterns", "true")
    project.git("update-index", "--skip-worktree", "skipped")
    project.git("update-index", "--assume-unchanged", "assumed")
    (project.root / "run.sh").chmod(0o755)
    (project.root / "deleted").unlink()
    (project.root / "link").symlink_to("a.csv")
    (project.root / "dos.txt").write_bytes(b"second\r\n")
    project.write({"skipped": "local", "assumed": "local", "new.csv": "new\n", "in/intended": "new"})
    project.git("add", "--intent-to-add", "in/intended")

    workspace, differences = create_workspace()
    assert (workspace, differences) == (commit_and_clone(project), [])
    assert workspace["a.csv"] == (b"first\r\n", False)
    assert workspace["skipped"] == workspace["run.sh"] == workspace["out/file"] == (b"first\n", False)


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_each_edit_is_seen_by_the_reused_index(project, create_workspace, object_format):
    project.git("init", "-q", f"--object-format={object_format}")
    project.write({"a": "1", "b": "1", "c": "1"}).commit()

    def read_texts():
        return {name: entry[0].decode() for name, entry in create_workspace()[0].items()}

    project.write({"a": "2", "new": "1"})
    (project.root / "b").unlink()
    (project.root / "c").unlink()
    project.write({"c/inner": "1"})
    assert read_texts() == {"a": "2", "c/inner": "1", "new": "1"}
    project.write({"a": "3"})
    assert read_texts() == {"a": "3", "c/inner": "1", "new": "1"}
    project.write({"a": "1", "b": "1", ".gitignore": "new"})
    assert read_texts() == {"a": "1", "b": "1", "c/inner": "1", ".gitignore": "new"}


def test_merge_conflict_is_staged_as_the_working_tree_has_it(project, create_workspace):
    base = project.write({"file": "base"}).commit()
    theirs = project.write({"file": "theirs"}).commit()
    project.git("switch", "-q", "--detach", base)
    project.write({"file": "ours"}).commit()
    project.git("read-tree", "-m", base, "HEAD", theirs)
    assert project.git("ls-files", "--unmerged")
    project.write({"file": "resolved"})
    assert create_workspace()[0] == {"file": (b"resolved", False)}


def test_submodules_are_populated_only_as_deep_as_requested(project, create_workspace):
    project.write({"file": "", "outer/file": "", "outer/inner/file": ""})
    for directory in ("outer/inner", "outer"):
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
            project.git("-C", directory, *command)
    project.write({".gitmodules": ""}).commit()
    assert not has_edits(find_project(project.root))
    project.write({"outer/file": "edited"})
    assert has_edits(find_project(project.root))

    def list_outer(mode):
        workspace, _ = create_workspace(CheckoutOptions(submodules=mode))
        return {name: entry and entry[0] for name, entry in workspace.items() if name.startswith("outer")}

    assert list_outer(Submodules.NONE) == {"outer": None}
    assert list_outer(Submodules.TOP_LEVEL) == {"outer/file": b"edited", "outer/inner": None}
    assert list_outer(Submodules.RECURSIVE) == {"outer/file": b"edited", "outer/inner/file": b""}


def format_pointer(content):
    object_id = hashlib.sha256(content).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{object_id}\nsize {len(content)}\n"


def test_lfs_files_are_pointers_unless_content_is_requested(project, create_workspace, tmp_path):
    pointers = {f"{name}.bin": format_pointer(name.encode()) for name in ("smudged", "stored", "absent")}
    project.write({".gitattributes": "*.bin filter=lfs -text", **pointers}).commit()
    project.git("config", "filter.lfs.clean", f"touch {tmp_path}/canary")
    object_id = hashlib.sha256(b"stored").hexdigest()
    project.write({f".git/lfs/objects/{object_id[:2]}/{object_id[2:4]}/{object_id}": "stored"})
    project.write({"smudged.bin": "smudged", "new.bin": "new"})

    def read_texts(*, lfs):
        workspace, differences = create_workspace(CheckoutOptions(lfs=lfs))
        return {name: entry[0].decode() for name, entry in workspace.items() if ".bin" in name}, differences

    assert read_texts(lfs=False) == ({**pointers, "new.bin": format_pointer(b"new")}, [])
    contents = {f"{name}.bin": name for name in ("smudged", "stored", "new")}
    assert read_texts(lfs=True) == ({**pointers, **contents}, ["absent.bin"])
    assert not has_edits(find_project(project.root))
    project.write({"smudged.bin": "changed"})
    assert has_edits(find_project(project.root))
    assert not (tmp_path / "canary").exists()


@pytest.mark.parametrize(
    ("patterns", "cone_mode", "expected"),
    [
        (("src/a",), True, ["src/a/file", "src/file", "top"]),
        (("/*", "!/src/a"), False, ["docs/file", "src/b/file", "src/file", "top"]),
    ],
)
def test_sparse_patterns_select_files(project, create_workspace, patterns, cone_mode, expected):
    project.write(dict.fromkeys(("top", "src/file", "src/b/file", "docs/file"), "")).commit()
    project.write({"src/a/file": ""})
    workspace, _ = create_workspace(CheckoutOptions(sparse_patterns=patterns, sparse_cone_mode=cone_mode))
    assert sorted(workspace) == expected


def test_windows_runner_converts_line_endings(project, create_workspace):
    project.write({".gitattributes": "*.sh eol=lf\n", "a.txt": "a\n", "a.sh": "a\n"}).commit()
    workspace, _ = create_workspace(CheckoutOptions(autocrlf=True))
    assert workspace == commit_and_clone(project, "--config=core.autocrlf=true")
    assert workspace["a.txt"][0] == b"a\r\n"


@pytest.mark.parametrize("create_workspace", ["local"], indirect=True)
def test_edit_that_needs_a_clean_filter_is_a_difference(project, create_workspace):
    project.write({".gitattributes": "*.ipynb filter=strip", "a.ipynb": "1"}).commit()
    project.git("config", "filter.strip.clean", "false")
    project.write({"a.ipynb": "22"})
    assert create_workspace()[1] == ["a.ipynb"]


@pytest.mark.parametrize("create_workspace", ["local"], indirect=True)
def test_missing_objects_are_a_clear_error(project, create_workspace):
    project.write({"out/file": "content"}).commit()
    project.git("sparse-checkout", "set", "in")
    blob = project.git("rev-parse", "HEAD:out/file")
    (project.root / ".git/objects" / blob[:2] / blob[2:]).unlink()
    with pytest.raises(CellError, match="git sparse-checkout disable"):
        create_workspace()


@pytest.mark.parametrize("create_workspace", ["local"], indirect=True)
def test_damaged_index_or_object_in_the_cache_is_rebuilt(project, create_workspace, tmp_path):
    project.write({"file": "committed"}).commit()
    project.write({"file": "edit"})
    expected = create_workspace()

    def damage(*patterns):
        for pattern in patterns:
            for path in tmp_path.glob(pattern):
                path.unlink()
                path.write_text("damaged")

    damage("cache/*/trees/*/index", "cell/index")
    assert create_workspace() == expected
    damage("cache/*/trees/*/objects/??/*")
    with pytest.raises(CellError):
        create_workspace()
    assert create_workspace() == expected


@pytest.mark.parametrize("create_workspace", ["local"], indirect=True)
@pytest.mark.parametrize("has_git", [True, False])
def test_directory_without_a_repository_is_copied_unconverted(project, create_workspace, has_git):
    project.write({".gitattributes": "* text", "pyproject.toml": "", "build/ignored": ""})
    for content in (b"1\r\n", b"2\r\n"):
        (project.root / "file").write_bytes(content)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", os.environ["PATH"] if has_git else str(project.root))
            workspace, _ = create_workspace()
        assert sorted(workspace) == [".gitattributes", "file", "pyproject.toml"]
        assert workspace["file"] == (content, False)


def test_checkout_of_another_repository_applies_its_sparse_patterns(project, tmp_path):
    project.write({"kept/file": "", "other/file": ""}).commit()
    script = check_out(
        build_checkout_step(repository="acme/tool", path="tool", **{"sparse-checkout": "kept"})
    )
    rewrite = f"'url.{project.root.as_uri()}.insteadOf'='https://github.com/acme/tool'"
    env = {**os.environ, "GIT_CONFIG_PARAMETERS": rewrite}
    subprocess.run(["bash", "-ec", script.script], cwd=tmp_path, env=env, check=True)
    assert list(read_directory(tmp_path / "tool")) == ["kept/file"]


def build_checkout_step(**inputs):
    return Step(title="Checkout", uses="actions/checkout@v4", inputs=inputs)


@pytest.mark.parametrize(
    ("evidence", "steps", "expected"),
    [
        ("workflow", [build_checkout_step()], DEFAULT_INPUTS),
        ("workflow", [], CheckoutOptions(enabled=False)),
        ("workflow", [Step(title="Checkout", uses="acme/checkout-action@v1")], CheckoutOptions()),
        ("log", [], CheckoutOptions()),
        ("log", [build_checkout_step(submodules="Recursive", lfs="true")], CheckoutOptions()),
        (
            "workflow",
            [build_checkout_step(**{"sparse-checkout": ".github"}), build_checkout_step(submodules="true")],
            CheckoutOptions(submodules=Submodules.TOP_LEVEL, lfs=False),
        ),
    ],
)
def test_options_come_from_the_jobs_checkout_steps(evidence, steps, expected):
    job = Job(source="ci.yml", evidence=evidence, steps=tuple(steps))
    assert get_checkout_options(job, (), Machine(os="linux", arch="x86_64")) == expected


def test_job_without_checkout_gets_tree_if_generated_steps_need_it():
    machine, job = Machine(os="linux", arch="x86_64"), Job(source="ci.yml", evidence="workflow")
    build = PlannedStep(title="Download the wheel", builds_artifact=True)
    assert get_checkout_options(job, [build], machine).enabled
    uses = "pytorch/test-infra/.github/workflows/linux_job_v2.yml@main"
    assert get_checkout_options(replace(job, uses=uses, inputs={"script": "pytest"}), [], machine).enabled


@pytest.mark.sandbox
def test_step_can_update_a_submodule_that_checkout_has_populated(project, tmp_path):
    library = type(project)(tmp_path / "library", project.env).write({"module.py": ""})
    library.commit()
    project.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.root), "vendor/lib")
    update = "git submodule sync && git submodule update --init --recursive"
    project.workflow(update, "test -f vendor/lib/module.py", checkout={"submodules": True}).commit()
    result = project.run()
    assert result.cell["outcome"] == "passed", result.text
