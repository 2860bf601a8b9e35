"""A checkpoint gets only the files that were scanned, although a step may still be running."""

import sys

import pytest

from pytest_cireplay.run.checkpoints import files


@pytest.mark.skipif(sys.platform != "linux", reason="only a sandbox has checkpoints within a step")
def test_directory_replaced_by_symlink_is_not_followed(tmp_path):
    state = tmp_path / "state"
    for parent in (state / "directory", tmp_path / "outside"):
        parent.mkdir(parents=True)
        (parent / "file").touch()
    status = files.scan_directory(state)["directory/file"]
    (state / "directory").rename(state / "moved")
    (state / "directory").symlink_to(tmp_path / "outside")
    with pytest.raises(OSError, match="has been replaced"):
        files.copy_scanned(f"{state}/directory/file", status, f"{tmp_path}/copy")
