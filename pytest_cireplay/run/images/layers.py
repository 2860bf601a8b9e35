"""Applies an image's layers to a directory, as the OCI image specification defines it.

`crane export` ignores opaque directories, and tarfile's filters reject the absolute symlinks of every image.
"""

import os
import posixpath
import stat
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from pytest_cireplay.store.files import remove_path

_WHITEOUT_PREFIX = ".wh."
_OPAQUE_MARKER = ".wh..wh..opq"
_ALLOWED_MODE_BITS = 0o777 | stat.S_ISVTX
_DEFAULT_DIRECTORY_MODE = 0o755
_MAX_SYMLINK_COUNT = 40  # as in Linux's path resolution
_CHUNK_SIZE = 1 << 20


class InvalidLayerError(Exception):
    """An entry of a layer cannot be applied."""


class RootFileSystem:
    """A directory under construction, which no other process modifies.

    Names and symlinks resolve as if it were `/`, so no entry can refer to a path outside it. Owners,
    extended attributes, device nodes and the setuid and setgid bits are omitted.
    """

    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True)
        self._root = root
        # Modes are applied last, since a user other than root cannot write into a read-only directory.
        self._directory_headers: dict[Path, tarfile.TarInfo | None] = {root: None}
        self._resolved_directories: dict[str, Path] = {}
        self._layer_paths: set[Path] = set()  # Whiteouts affect only lower layers.
        self._device_paths: set[Path] = set()

    def apply_layer(self, archive_file: IO[bytes], report_progress: Callable[[], None]) -> None:
        """Apply a tar archive, compressed or not. `report_progress` is called often, and may raise."""
        self._layer_paths = {self._root}
        with tarfile.open(fileobj=archive_file, mode="r:*") as archive:
            for member in archive:
                report_progress()
                self._apply_member(archive, member, report_progress)

    def apply_directory_metadata(self) -> None:
        """Set the mode and modification time of each directory. No layer can be applied afterwards."""
        for path in sorted(self._directory_headers, key=lambda path: len(path.parts), reverse=True):
            if header := self._directory_headers[path]:
                _set_metadata(path, header)
            else:
                path.chmod(_DEFAULT_DIRECTORY_MODE)

    def _apply_member(
        self, archive: tarfile.TarFile, member: tarfile.TarInfo, report_progress: Callable[[], None]
    ) -> None:
        parent_name, base_name = _split_name(member.name)
        if not base_name:
            return  # The root keeps its default mode.
        parent = self._resolve_directory(parent_name)
        if base_name.startswith(_WHITEOUT_PREFIX):
            self._apply_whiteout(parent, base_name)
            return
        path = parent / base_name
        self._create_directory(parent)
        if member.isdir():
            self._create_directory(path)
            self._directory_headers[path] = member
            return
        self._remove_path(path)
        self._layer_paths.add(path)
        if member.issym():
            path.symlink_to(member.linkname)
            self._resolved_directories.clear()
        elif member.islnk():
            self._create_hard_link(path, member)
        elif member.ischr() or member.isblk():
            self._device_paths.add(path)
        elif member.isfifo():
            os.mknod(path, stat.S_IFIFO)  # type: ignore[attr-defined, unused-ignore]
            _set_metadata(path, member)
        elif source := archive.extractfile(member):
            with path.open("xb") as destination:
                while chunk := source.read(_CHUNK_SIZE):
                    destination.write(chunk)
                    report_progress()
            _set_metadata(path, member)

    def _resolve_directory(self, name: str) -> Path:
        """Return the path that `name` refers to. It is inside the root, and no component is a symlink."""
        if path := self._resolved_directories.get(name):
            return path
        path, symlink_count = self._root, 0
        components = name.split("/")[::-1]
        while components:
            component = components.pop()
            if component == "..":
                path = path if path == self._root else path.parent
            elif (path / component).is_symlink():
                symlink_count += 1
                if symlink_count > _MAX_SYMLINK_COUNT:
                    raise InvalidLayerError(f"too many levels of symbolic links in {name!r}")
                target = str((path / component).readlink())
                components += target.split("/")[::-1]
                path = self._root if target.startswith("/") else path
            else:
                path /= component
        self._resolved_directories[name] = path
        return path

    def _create_directory(self, path: Path) -> None:
        """Make `path` and its ancestors directories of the current layer, replacing other file types."""
        if path in self._layer_paths and path in self._directory_headers:
            return
        self._create_directory(path.parent)
        if path not in self._directory_headers:
            self._remove_path(path)
            path.mkdir(mode=0o700)
            self._directory_headers[path] = None
        self._layer_paths.add(path)

    def _create_hard_link(self, path: Path, member: tarfile.TarInfo) -> None:
        parent_name, base_name = _split_name(member.linkname)
        target = self._resolve_directory(parent_name) / base_name
        if target.exists(follow_symlinks=False) and target not in self._directory_headers:
            os.link(target, path, follow_symlinks=False)
            self._resolved_directories.clear()  # The target may be a symlink.
        elif target not in self._device_paths:
            raise InvalidLayerError(f"hard link {member.name!r} has no target {member.linkname!r}")

    def _apply_whiteout(self, parent: Path, base_name: str) -> None:
        hidden_name = base_name.removeprefix(_WHITEOUT_PREFIX)
        if base_name == _OPAQUE_MARKER:
            self._create_directory(parent)
            self._remove_lower_entries(parent)
        elif hidden_name in ("", ".", ".."):
            raise InvalidLayerError(f"invalid whiteout {base_name!r}")
        else:
            self._remove_lower_entries(parent / hidden_name)

    def _remove_lower_entries(self, path: Path) -> None:
        """Remove everything at or below `path` that the current layer did not create."""
        if path not in self._layer_paths:
            self._remove_path(path)
        elif path in self._directory_headers:
            for child in path.iterdir():
                self._remove_lower_entries(child)

    def _remove_path(self, path: Path) -> None:
        if not path.exists(follow_symlinks=False):
            return
        if path in self._directory_headers:
            for directory, _, _ in path.walk():
                del self._directory_headers[directory]
        remove_path(path)
        self._resolved_directories.clear()


def _split_name(name: str) -> tuple[str, str]:
    """Return the parent and the base name of an entry. Leading `..` components are dropped."""
    return posixpath.split(posixpath.normpath(f"/{name.lstrip('/')}"))


def _set_metadata(path: Path, header: tarfile.TarInfo) -> None:
    os.utime(path, (header.mtime, header.mtime))  # Python's bytecode is valid only with the source's time.
    path.chmod(header.mode & _ALLOWED_MODE_BITS)
