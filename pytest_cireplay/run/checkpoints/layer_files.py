"""Turns an overlay's upper directory into a layer, and compares layers."""

import filecmp
import os
import stat
from collections.abc import Collection, Mapping
from pathlib import Path

from pytest_cireplay.run.checkpoints import files
from pytest_cireplay.run.checkpoints.checkpoint import Checkpoint
from pytest_cireplay.run.checkpoints.storage import StepOutput
from pytest_cireplay.run.sandbox.overlay import is_opaque, set_opaque


def extract_layer(upper: Path, layer: Path, output: StepOutput) -> None:
    """Move all but the working tree from `upper` to `layer`, or copy it while the step is running.

    The tree stays in the upper directory. There its directories can be renamed, and reads set access times.
    """
    statuses, tree_paths = output.found, output.tree_paths
    directories = [name for name, status in statuses.items() if stat.S_ISDIR(status.st_mode)]
    opaque = _list_opaque_directories(upper, statuses)
    names = [name for name in statuses if name not in tree_paths]
    needed = {*names, *opaque, *files.list_parents([*names, *opaque])}
    for name, status in statuses.items():
        if name not in needed:
            continue
        source, target = f"{upper}/{name}", f"{layer}/{name}"
        parent = name.rpartition("/")[0]
        if stat.S_ISDIR(status.st_mode) and (output.is_mid_step or name in tree_paths):
            os.mkdir(target)
            os.chmod(target, status.st_mode | 0o700)
            if name in opaque:
                set_opaque(target, True)
            if name in opaque and not output.is_mid_step:
                set_opaque(source, False)
        elif output.is_mid_step:
            files.copy_scanned(source, status, target)
        elif not parent or parent in tree_paths:
            os.rename(source, target)
    for name in reversed(directories):  # The scan has unlocked them.
        mode = statuses[name].st_mode
        if files.is_locked(mode) and name in needed:
            os.chmod(f"{layer}/{name}", mode)
        if files.is_locked(mode) and name in tree_paths and not output.is_mid_step:
            os.chmod(f"{upper}/{name}", mode)


def list_hidden_entries(
    upper: Path, found: Mapping[str, os.stat_result], entries: Collection[str]
) -> list[str]:
    """Return the opaque directories of `upper`, and those `entries` of lower layers that it hides."""
    opaque = _list_opaque_directories(upper, found)
    hidden = opaque | {name for name, status in found.items() if not stat.S_ISDIR(status.st_mode)}
    result = set(opaque)
    for name in sorted(entries):  # A directory sorts before its contents.
        if name.rpartition("/")[0] in hidden:
            hidden.add(name)
            result.add(name)
    return sorted(result)


def has_same_output(new: Checkpoint, new_layer: Path, old: Checkpoint, old_layer: Path) -> bool:
    """Return whether two runs of a step left the same job state and files."""
    if _summarize_output(new) != _summarize_output(old):
        return False
    try:
        for name, (mode, *_) in new.changed.items():
            new_path, old_path = f"{new_layer}/{name}", f"{old_layer}/{name}"
            if stat.S_ISLNK(mode) and os.readlink(new_path) != os.readlink(old_path):
                return False
            if stat.S_ISREG(mode) and not filecmp.cmp(new_path, old_path, shallow=False):
                return False
    except OSError:
        return False
    return True


def _list_opaque_directories(upper: Path, statuses: Mapping[str, os.stat_result]) -> set[str]:
    directories = [name for name, status in statuses.items() if stat.S_ISDIR(status.st_mode)]
    return {name for name in directories if is_opaque(f"{upper}/{name}")}


def _summarize_output(checkpoint: Checkpoint) -> tuple[object, ...]:
    modes = {name: entry[0] for name, entry in checkpoint.changed.items()}
    return checkpoint.job, checkpoint.tool_layers, modes, checkpoint.removed, set(checkpoint.altered)
