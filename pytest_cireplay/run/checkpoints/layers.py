"""Stores checkpoints as overlay layers, which the cells, control runs and experiments of a project share.

    layers/GROUP/ID/state/       the layer
    layers/GROUP/ID/CELL.json    the checkpoint, for each cell directory that refers to the layer

A group has the outputs of one step on top of one parent layer. A layer is deleted with its last reference.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_cireplay.run.cell_directory import CellDirectory
from pytest_cireplay.run.checkpoints.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from pytest_cireplay.run.checkpoints.files import StaleCheckpointError
from pytest_cireplay.run.checkpoints.layer_files import extract_layer, has_same_output
from pytest_cireplay.run.checkpoints.storage import StepOutput
from pytest_cireplay.run.context import Context
from pytest_cireplay.run.sandbox.overlay import Overlay
from pytest_cireplay.store.files import make_directory, read_record, remove_path, write_record
from pytest_cireplay.store.layout import CacheDirectory, compute_key


class LayerStorage:
    """A Storage for a sandbox with an overlay. Call `close` when the cell has ended."""

    def __init__(self, directory: CellDirectory, overlay: Overlay, context: Context, cell: str) -> None:
        self._directory = directory
        self._overlay = overlay
        self._context = context
        self._cell = cell
        self._store = make_directory(context.cache / CacheDirectory.LAYERS)
        self._store.chmod(0o700)
        self._record_name = f"{directory.path.name}.json"
        self._references_path = directory.path / "layers.json"
        # Layers are released only in `close`, because early cutoff may make later ones valid again.
        self._references: list[str] = read_record(self._references_path).get("layers", [])
        self._selected = list(self._references)
        self._source_records: dict[str, Path] = {}
        self.previous_length = len(self._references)

    def list_successors(self, chain: Sequence[Checkpoint], key: str) -> Iterator[Checkpoint]:
        ranks = {}  # This cell's checkpoints come first, and then the most recent.
        for path in (self._store / self._get_group(chain, key)).glob("*/*.json"):
            with suppress(FileNotFoundError):  # Another cell has just released it.
                ranks[path] = (path.name != self._record_name, -path.stat().st_mtime)
        for path in sorted(ranks, key=ranks.__getitem__):
            if checkpoint := read_checkpoint(path):
                self._source_records[checkpoint.layer] = path
                yield checkpoint

    def select(self, chain: Sequence[Checkpoint]) -> None:
        self._overlay.unmount()
        self._add_references(chain)
        with self._lock_store():
            for checkpoint in chain:
                directory = self._store / checkpoint.layer
                if not (directory / "state").is_dir():
                    remove_path(directory)
                    raise StaleCheckpointError
                if self._source_records.get(checkpoint.layer) != directory / self._record_name:
                    self._write_record(checkpoint)
                directory.parent.touch()  # `cireplay cache` prunes by the last use.
        self._overlay.layers = self._list_layers(chain)

    def save(self, chain: Sequence[Checkpoint], output: StepOutput, candidates: Iterable[Checkpoint]) -> None:
        *parents, checkpoint = chain
        tool_layers = self._overlay.layers[len(self._list_layers(parents)) :]
        checkpoint.tool_layers = [str(path.relative_to(self._directory.tools)) for path in tool_layers]
        draft = make_directory(self._directory.path / "draft", empty=True)
        extract_layer(self._overlay.upper, make_directory(draft / "state"), output)
        if not any(self._share_layer(chain, draft, candidate) for candidate in candidates):
            checkpoint.layer = f"{self._get_group(parents, checkpoint.key)}/{os.urandom(8).hex()}"
            self._add_references(chain)
            write_checkpoint(draft / self._record_name, checkpoint)
            with self._lock_store():
                make_directory((self._store / checkpoint.layer).parent)
                draft.rename(self._store / checkpoint.layer)
        remove_path(draft)
        self._source_records[checkpoint.layer] = self._store / checkpoint.layer / self._record_name
        if not output.is_mid_step:
            self._overlay.layers = self._list_layers(chain)

    def update(self, chain: Sequence[Checkpoint]) -> None:
        self._write_record(chain[-1])

    def drop_last(self, chain: Sequence[Checkpoint]) -> None:
        self._selected = [checkpoint.layer for checkpoint in chain[:-1]]

    def close(self) -> None:
        """Release the layers that the last chain does not include."""
        unused = [layer for layer in self._references if layer not in self._selected]
        if not unused:
            return
        trash = make_directory(self._directory.path / "trash")
        with self._lock_store():
            for layer in unused:
                directory = self._store / layer
                remove_path(directory / self._record_name)
                if directory.exists() and not any(directory.glob("*.json")):
                    directory.rename(trash / directory.name)
                with suppress(OSError):  # The group has other layers.
                    directory.parent.rmdir()
        write_record(self._references_path, {"layers": self._selected})
        remove_path(trash)

    def _share_layer(self, chain: Sequence[Checkpoint], draft: Path, candidate: Checkpoint) -> bool:
        """Give the last checkpoint the layer of `candidate` if their outputs are equal (early cutoff)."""
        checkpoint, layer = chain[-1], self._store / candidate.layer / "state"
        if not has_same_output(checkpoint, draft / "state", candidate, layer):
            return False
        checkpoint.layer = candidate.layer
        self._add_references(chain)
        with self._lock_store():
            if layer.is_dir():
                self._write_record(checkpoint)
            return layer.is_dir()

    def _add_references(self, chain: Sequence[Checkpoint]) -> None:
        """Record the layers of `chain` before referring to them, so that a killed run leaks none."""
        self._selected = [checkpoint.layer for checkpoint in chain]
        if added := [layer for layer in self._selected if layer not in self._references]:
            self._references += added
            write_record(self._references_path, {"layers": self._references})

    def _write_record(self, checkpoint: Checkpoint) -> None:
        path = self._source_records[checkpoint.layer] = self._store / checkpoint.layer / self._record_name
        write_checkpoint(path, checkpoint)

    def _list_layers(self, chain: Sequence[Checkpoint]) -> list[Path]:
        layers = []
        for checkpoint in chain:
            layers += [self._directory.tools / name for name in checkpoint.tool_layers]
            layers.append(self._store / checkpoint.layer / "state")
        return layers

    def _get_group(self, chain: Sequence[Checkpoint], key: str) -> str:
        """Return the group's name. A project can tamper with its layers, so no other project gets them."""
        return compute_key(chain[-1].layer if chain else str(self._context.project.root), key)

    @contextmanager
    def _lock_store(self) -> Iterator[None]:
        with self._context.get_mutex(self._store), self._context.lock_entry(self._store, self._cell):
            yield
