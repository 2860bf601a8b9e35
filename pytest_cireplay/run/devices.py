"""Gives a cell a GPU that no other cell uses, and hides the rest from it."""

import getpass
import os
import random
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from pytest_cireplay.errors import CellError, Stopped
from pytest_cireplay.machine import gpus
from pytest_cireplay.model.machine import GPU
from pytest_cireplay.model.plan import ReplayPlan
from pytest_cireplay.run.context import Context
from pytest_cireplay.store.layout import build_directory_name

_SELECTORS = {"cuda": "CUDA_VISIBLE_DEVICES", "rocm": "ROCR_VISIBLE_DEVICES", "xpu": "ZE_AFFINITY_MASK"}
_ALL_SELECTORS = (*_SELECTORS.values(), "HIP_VISIBLE_DEVICES")


def reserve_gpu(plan: ReplayPlan, context: Context, stack: ExitStack) -> GPU | None:
    """Reserve one of `plan.gpus` until `stack` closes. Wait for a free one, unless the cell may share."""
    if not plan.gpus:
        return None
    try:
        device, lock = _wait_for_gpu(plan, context)
    except OSError as error:
        raise CellError(f"no GPU could be reserved: {error}. Check the temporary directory.") from error
    if lock:
        stack.callback(lock.release)
    return device


def build_device_variables(device: GPU | None) -> dict[str, str]:
    """Return the variables that make only `device` visible to a host process, or no GPU for None."""
    if device is None:
        return _build_no_gpu_variables()
    variables = {_SELECTORS[device.accelerator]: device.id}
    if device.accelerator == "cuda":
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # CUDA's own order, fastest first, is not nvidia-smi's.
    return variables


def _build_no_gpu_variables() -> dict[str, str]:
    # On Windows, an empty value unsets the variable.
    variables = {"CUDA_VISIBLE_DEVICES": "-1" if sys.platform == "win32" else ""}
    # Some libraries reject another vendor's variable, so set each only if that vendor's GPU is present.
    if gpus.list_amd_gpus():
        variables["HIP_VISIBLE_DEVICES"] = "-1"
    if gpus.list_intel_gpus():
        variables["ONEAPI_DEVICE_SELECTOR"] = "!*:gpu"
    return variables


def restrict_gpu_variables(env: Mapping[str, str], selectors: Mapping[str, str]) -> dict[str, str]:
    """Return `env` with its GPU selectors replaced by `selectors`, except those that hide all GPUs.

    A step's device numbers refer to CI's runner, and mean nothing here.
    """
    other_variables = {name: value for name, value in env.items() if name not in _ALL_SELECTORS}
    hiding_variables = {name: env[name] for name in _ALL_SELECTORS if env.get(name) in ("", "-1")}
    return {**other_variables, **selectors, **hiding_variables}


def _wait_for_gpu(plan: ReplayPlan, context: Context) -> tuple[GPU, BaseFileLock | None]:
    """Return a free GPU with its lock held. If all are busy and the cell may share, return any, unlocked."""
    # Not in the cache: replays with different caches use the same GPUs.
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    directory = Path(tempfile.gettempdir()) / f"cireplay-gpus-{user}"
    while True:
        for gpu in plan.gpus:
            lock = FileLock(
                directory / f"{build_directory_name(gpu.accelerator, gpu.id)}.lock", thread_local=False
            )
            try:
                lock.acquire(timeout=0)
            except Timeout:
                continue
            return gpu, lock
        if plan.share_gpu:
            return random.choice(plan.gpus), None
        context.observer.report_progress(plan.cell.id, "waiting for a GPU (--ci-share-gpu would not)")
        if context.stop.wait(0.1):
            raise Stopped
