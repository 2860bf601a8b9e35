import gzip
import io
import os
import stat
import tarfile
from compression import zstd

import pytest
from support.registry import (
    MODIFICATION_TIME,
    build_layer,
    make_directory,
    make_entry,
    make_hard_link,
    make_symlink,
)

from pytest_cireplay.run.images.layers import InvalidLayerError, RootFileSystem


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def outside(tmp_path):
    """A directory next to the root, which must be unchanged after the test."""
    directory = tmp_path / "outside"
    directory.mkdir()
    (directory / "file").write_text("original")

    def get_state():
        return [(path, path.stat().st_ctime_ns) for path in (directory, *directory.iterdir())]

    expected_state = get_state()
    yield directory
    assert get_state() == expected_state
    assert (directory / "file").read_text() == "original"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["outside", "root"]


def apply_layers(root, *layers):
    file_system = RootFileSystem(root)
    for layer in layers:
        archive = layer if isinstance(layer, bytes) else build_layer(*layer)
        file_system.apply_layer(io.BytesIO(archive), lambda: None)
    file_system.apply_directory_metadata()


def list_files(root):
    return sorted(
        str((parent / name).relative_to(root)) for parent, _, names in root.walk() for name in names
    )


def test_whiteouts_remove_files_and_directories_of_lower_layers_only(root):
    lower = [make_entry(name) for name in ("a/file", "a/other", "b/c/file", "recreated/old")]
    upper = [make_entry(name) for name in ("a/.wh.file", ".wh.b", "recreated/new", ".wh.recreated", ".wh.no")]
    apply_layers(root, lower, upper)
    assert list_files(root) == ["a/other", "recreated/new"]
    assert not (root / "b").exists()


@pytest.mark.parametrize("marker_index", [0, 2])
def test_opaque_directory_hides_lower_layers_in_any_entry_order(root, marker_index):
    upper = [make_entry("a/new"), make_entry("a/b/new")]
    upper.insert(marker_index, make_entry("a/.wh..wh..opq"))
    apply_layers(root, [make_entry("a/old"), make_entry("a/b/old"), make_entry("sibling")], upper)
    assert list_files(root) == ["a/b/new", "a/new", "sibling"]


def test_entry_replaces_one_of_another_type(root):
    lower = [make_entry("directory/child/file"), make_entry("file"), make_symlink("link", "directory")]
    upper = [make_entry("directory"), make_directory("file"), make_directory("link"), make_entry("link/new")]
    apply_layers(root, lower, upper)
    assert list_files(root) == ["directory", "link/new"]
    assert (root / "file").is_dir()


def test_replacing_a_file_does_not_change_its_hard_links(root):
    apply_layers(root, [make_entry("a", b"old"), make_hard_link("b", "./a")], [make_entry("a", b"new")])
    assert [(root / name).read_text() for name in "ab"] == ["new", "old"]


def test_symlinks_are_preserved_and_resolve_inside_the_root(root):
    lower = [make_directory("usr/lib"), make_symlink("lib", "usr/lib"), make_symlink("var/run", "/run")]
    apply_layers(root, lower, [make_entry("lib/libc.so"), make_entry("var/run/lock")])
    assert list_files(root) == ["lib", "run/lock", "usr/lib/libc.so", "var/run"]
    assert str((root / "var/run").readlink()) == "/run"


def test_modes_and_times_are_preserved_without_privileges(root):
    attributes = {"SCHILY.xattr.user.overlay.opaque": "y"}
    entries = [
        make_directory("tmp", 0o1777),
        make_directory("shared", 0o2775),
        make_entry("sudo", mode=0o6755, uid=123, pax_headers=attributes),
        make_entry("pipe", type=tarfile.FIFOTYPE, mode=0o600),
        make_entry("dev/null", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
        make_hard_link("dev/alias", "dev/null"),
        make_entry("tmp/file"),
    ]
    apply_layers(root, entries)
    modes = {path.name: stat.filemode(path.stat().st_mode) for path in root.iterdir()}
    assert modes == {
        "tmp": "drwxrwxrwt",
        "shared": "drwxrwxr-x",
        "sudo": "-rwxr-xr-x",
        "pipe": "prw-------",
        "dev": "drwxr-xr-x",
    }
    assert list_files(root / "dev") == []
    assert (root / "sudo").stat().st_uid == os.getuid()
    assert "user.overlay.opaque" not in os.listxattr(root / "sudo")
    assert {(root / name).stat().st_mtime for name in ("tmp", "sudo")} == {MODIFICATION_TIME}


def test_zstd_multi_member_gzip_and_empty_layers_are_read(root):
    archive = build_layer(make_entry("first", b"1"), make_entry("second", b"2"))
    multi_member = gzip.compress(archive[:1024]) + gzip.compress(archive[1024:])
    apply_layers(root, multi_member, zstd.compress(build_layer(make_entry("third"))), bytes(1024))
    assert list_files(root) == ["first", "second", "third"]


@pytest.mark.parametrize("target", ["../outside", "a/../../outside", "{outside}", "/{outside}"])
@pytest.mark.parametrize("base_name", ["file", "new", ".wh.file", ".wh..wh..opq"])
@pytest.mark.parametrize("parent", ["{target}", "link", "alias"])
def test_no_entry_modifies_a_path_outside_the_root(root, outside, parent, base_name, target):
    target = target.format(outside=outside)
    lower = [make_entry("alias/.wh.absent"), make_symlink("link", target), make_hard_link("alias", "link")]
    apply_layers(root, lower, [make_entry(f"{parent.format(target=target)}/{base_name}", b"content")])
    expected_names = {"link", "alias"} | ({base_name} & {"file", "new"})
    assert {name.rpartition("/")[2] for name in list_files(root)} == expected_names


def test_metadata_and_content_are_not_written_through_a_symlink(root, outside):
    lower = [make_directory("a", 0o700), make_entry("a/file/child"), make_symlink("b", f"{outside}/file")]
    apply_layers(root, lower, [make_symlink("a", str(outside)), make_entry("b", b"content")])
    assert (root / "b").read_text() == "content"


@pytest.mark.parametrize("target", ["../outside/file", "{outside}/file", "link/file"])
def test_hard_link_to_a_file_outside_the_root_is_rejected(root, outside, target):
    entries = [make_symlink("link", str(outside)), make_hard_link("alias", target.format(outside=outside))]
    with pytest.raises(InvalidLayerError, match="has no target"):
        apply_layers(root, entries)


@pytest.mark.parametrize("name", [".wh...", ".wh..", ".wh."])
def test_whiteout_of_the_root_or_its_parent_is_rejected(root, outside, name):
    with pytest.raises(InvalidLayerError, match="invalid whiteout"):
        apply_layers(root, [make_entry(name)])


def test_symlink_loop_is_rejected(root):
    with pytest.raises(InvalidLayerError, match="too many levels"):
        apply_layers(root, [make_symlink("a", "b"), make_symlink("b", "/a"), make_entry("a/file")])
