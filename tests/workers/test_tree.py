"""A worker's mirror of the working tree, and the paths that lead into it."""

from contextlib import ExitStack
from queue import SimpleQueue
from types import SimpleNamespace

from support.machines import posix_only

from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.model.project import Project
from pytest_cireplay.run.tree.snapshot import take_snapshot
from pytest_cireplay.workers.paths import translate_paths
from pytest_cireplay.workers.tree import Mirror, TreeSender

pytestmark = posix_only


def test_missing_path_on_worker_is_reported_as_error(tmp_path):
    (tmp_path / "vendor").mkdir()
    plan = ReplayPlan(cell=Cell(id="c"), repository_overrides=(("acme/tool", "C:\\work\\widget\\vendor"),))
    assert translate_paths(plan, "C:\\work\\widget", tmp_path).repository_overrides == (
        ("acme/tool", str(tmp_path / "vendor")),
    )
    translated = translate_paths(
        ReplayPlan(cell=Cell(id="c"), read_only_mounts=("/widget/dist/a.whl",)), "/widget", tmp_path
    )
    assert "the worker has no /widget/dist/a.whl" in translated.error


def test_edit_during_transfer_does_not_persist_after_revert(project, tmp_path):
    project.write({"widget.py": "VALUE = 1"})
    tree = Project(root=project.root)
    sender = TreeSender(take_snapshot(tree, tmp_path / "controller"), {})

    def sync_mirror():
        with ExitStack() as cleanup:
            mirror, parts = Mirror(sender.build_manifest(), tmp_path / "worker", cleanup), SimpleQueue()
            missing_files = mirror.remove_outdated()
            list(sender.send_files(missing_files, parts.put))
            _, received = mirror.receive_files(missing_files, SimpleNamespace(receive=parts.get_nowait))
        return (received.project.root / "widget.py").read_text(), received.digests == sender.digests

    project.write({"widget.py": "VALUE = 2"})
    assert sync_mirror() == ("VALUE = 2", False)
    project.write({"widget.py": "VALUE = 1"})
    assert sync_mirror() == ("VALUE = 1", True)
