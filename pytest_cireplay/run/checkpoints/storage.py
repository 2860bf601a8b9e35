"""Defines where checkpoints are stored, and implements it for a cell that has no overlay."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Protocol

from pytest_cireplay.run.cell_directory import CellDirectory
from pytest_cireplay.run.checkpoints.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from pytest_cireplay.run.sandbox.api import Sandbox
from pytest_cireplay.store.files import make_directory, remove_path


@dataclass(frozen=True, kw_only=True)
class StepOutput:
    """The state directory after a step."""

    found: Mapping[str, os.stat_result]  # everything, parents first
    tree_paths: Set[str]  # the working tree's unaltered files and their directories, which no layer stores
    is_mid_step: bool  # the step is still running


class Storage(Protocol):
    """Stores a cell's checkpoints. Each method's `chain` starts with the checkpoint of the first step."""

    previous_length: int  # of the chain that the cell's last run ended with

    def list_successors(self, chain: Sequence[Checkpoint], key: str) -> Iterable[Checkpoint]:
        """Return the stored checkpoints with `key` that follow `chain`, in order of preference."""

    def select(self, chain: Sequence[Checkpoint]) -> None:
        """Continue from the end of `chain`. Raises StaleCheckpointError."""

    def save(self, chain: Sequence[Checkpoint], output: StepOutput, candidates: Iterable[Checkpoint]) -> None:
        """Store the last checkpoint of `chain`. It may share the layer of one of `candidates`.

        Raises OSError.
        """

    def update(self, chain: Sequence[Checkpoint]) -> None:
        """Write the record of the last checkpoint again."""

    def drop_last(self, chain: Sequence[Checkpoint]) -> None:
        """Make sure that no later run of this cell uses the last checkpoint."""


class InPlaceStorage:
    """Leaves the steps' files in the state directory, where any change to them invalidates a checkpoint.

    A container also saves an image of all that is outside that directory.
    """

    def __init__(self, directory: CellDirectory, sandbox: Sandbox) -> None:
        self._directory = make_directory(directory.path / "checkpoints")
        self._sandbox = sandbox
        self._stored: list[Checkpoint] = []
        while checkpoint := read_checkpoint(self._directory / f"{len(self._stored)}.json"):
            self._stored.append(checkpoint)
        self.previous_length = len(self._stored)

    def list_successors(self, chain: Sequence[Checkpoint], key: str) -> Iterable[Checkpoint]:
        return [each for each in self._stored[len(chain) : len(chain) + 1] if each.key == key]

    def select(self, chain: Sequence[Checkpoint]) -> None:
        for path in self._directory.glob("[0-9]*.json"):
            if int(path.stem) >= len(chain):
                remove_path(path)
        needed = {checkpoint.saved for checkpoint in chain}
        for saved in dict.fromkeys(checkpoint.saved for checkpoint in reversed(self._stored)):
            if saved and saved not in needed:
                self._sandbox.discard(saved)
        self._stored = list(chain)

    def save(self, chain: Sequence[Checkpoint], output: StepOutput, candidates: Iterable[Checkpoint]) -> None:
        self.update(chain)

    def update(self, chain: Sequence[Checkpoint]) -> None:
        self._stored = list(chain)
        write_checkpoint(self._directory / f"{len(chain) - 1}.json", chain[-1])

    def drop_last(self, chain: Sequence[Checkpoint]) -> None:
        self.select(chain[:-1])
