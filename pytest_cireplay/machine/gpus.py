"""Finds the GPUs that the user's own programs would see."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_cireplay.decoding import read_text
from pytest_cireplay.machine import nvidia
from pytest_cireplay.model.ci import Accelerator
from pytest_cireplay.model.machine import GPU
from pytest_cireplay.text import to_one_line

SYSFS = Path("/sys/class")

_FIELDS = "index,name,driver_version,compute_cap,memory.total"
# A row of `nvidia-smi --query-gpu`: the index, name, driver and, if it is told, compute capability.
_QUERY_ROW = re.compile(r"^\s*(\d+), *(.+?), *(\d+(?:\.\d+)+), *(?:(\d+\.\d+),)?", re.MULTILINE)
# A line of `nvidia-smi -L`: a card's index, which a MIG slice of a card lacks, and the UUID.
_LIST_LINE = re.compile(r"^(?:GPU (\d+):|\s+MIG ).*\(UUID: (\S+)\)", re.MULTILINE)
_TIMEOUT_SECONDS = 30
_UUID_PREFIXES = ("GPU-", "MIG-")
_INTEL = "0x8086"  # its PCI vendor id


def find_gpus(
    environ: Mapping[str, str] = os.environ, sysfs: Path = SYSFS
) -> tuple[tuple[GPU, ...], dict[Accelerator, str]]:
    """Return the visible GPUs, and for a vendor whose GPUs are there but cannot be used, the reason."""
    problems: dict[Accelerator, str] = {}
    nvidia_gpus, failure = _list_nvidia_gpus()
    if failure:
        problems["cuda"] = failure

    found: list[GPU] = []
    for gpus in (nvidia_gpus, list_amd_gpus(sysfs), list_intel_gpus(sysfs)):
        if not gpus:
            continue
        vendor = gpus[0].accelerator
        for name in get_masking_variables(vendor, environ):
            gpus = _select_visible(gpus, environ[name])
            if not gpus:
                problems[vendor] = f"{name}={to_one_line(environ[name])!r} hides those of this machine"
                break
        found += gpus
    return tuple(found), problems


def get_masking_variables(vendor: Accelerator, environ: Mapping[str, str]) -> list[str]:
    """Return the variables that are set and hide some of a vendor's GPUs, in the order that they apply."""
    if vendor == "xpu":
        return ["ZE_AFFINITY_MASK"] if environ.get("ZE_AFFINITY_MASK") else []
    names = ["CUDA_VISIBLE_DEVICES"]
    if vendor == "rocm":
        hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in environ else "CUDA_VISIBLE_DEVICES"
        names = ["ROCR_VISIBLE_DEVICES", hip]  # HIP numbers only the GPUs that ROCr leaves visible.
    return [name for name in names if name in environ]


def list_amd_gpus(sysfs: Path = SYSFS) -> list[GPU]:
    """Return the GPUs that the amdgpu driver lists, in the order of ROCr, which is ROCm's runtime."""
    nodes = sorted(sysfs.glob("kfd/kfd/topology/nodes/[0-9]*"), key=lambda node: int(node.name))
    gpus: list[GPU] = []
    for node in nodes:
        facts = {
            name: int(value)
            for name, value in re.findall(r"(\w+) (\d+)", _read_sysfs_file(node / "properties"))
        }
        if not facts.get("simd_count"):  # The node is a CPU.
            continue
        name = uuid = None
        if target := facts.get("gfx_target_version"):  # 90010 is gfx90a.
            major, minor, stepping = target // 10000, target // 100 % 100, target % 100
            name = f"gfx{major}{minor:x}{stepping:x}"
        if unique_id := facts.get("unique_id"):
            uuid = f"GPU-{unique_id:016x}"
        gpus.append(GPU(accelerator="rocm", id=str(len(gpus)), name=name, uuid=uuid))
    return gpus


def list_intel_gpus(sysfs: Path = SYSFS) -> list[GPU]:
    """Return Intel's cards, but not the graphics in the processor, which is always on PCI bus 0."""
    cards = set()
    for node in sysfs.glob("drm/renderD*/device"):
        device = node.resolve()
        if _read_sysfs_file(device / "vendor").strip() == _INTEL and not device.name.startswith("0000:00:"):
            cards.add(device)
    return [GPU(accelerator="xpu", id=str(index)) for index in range(len(cards))]


def _list_nvidia_gpus() -> tuple[list[GPU], str | None]:
    """Return the GPUs that nvidia-smi lists, and if it lists none, what it says instead."""
    if nvidia.find_tool("nvidia-smi") is None:
        return [], None
    answer = _run_nvidia_smi(f"--query-gpu={_FIELDS}", "--format=csv,noheader")
    if "not a valid field" in answer:  # Drivers before 510 do not tell the compute capability.
        answer = _run_nvidia_smi(
            f"--query-gpu={_FIELDS.replace('compute_cap,', '')}", "--format=csv,noheader"
        )
    if not answer.strip():
        return [], None
    rows = _QUERY_ROW.findall(answer)
    if not rows:
        return [], f"nvidia-smi says: {to_one_line(answer).rstrip('.')}"
    newest = re.search(r"CUDA (?:UMD )?Version: *(\d+\.\d+)", _run_nvidia_smi())
    gpus = [
        GPU(
            accelerator="cuda",
            id=index,
            name=to_one_line(name),
            driver=driver,
            cuda=newest[1] if newest else None,
            compute_capability=capability or None,
        )
        for index, name, driver, capability in rows
    ]
    return gpus, None


def _select_visible(gpus: Sequence[GPU], value: str) -> list[GPU]:
    """Return the GPUs that a variable lists. As in CUDA, the first entry that names no device ends it."""
    entries = [entry.strip() for entry in value.split(",")]
    with_uuids = list(gpus)
    if gpus[0].accelerator == "cuda" and any(entry.startswith(_UUID_PREFIXES) for entry in entries):
        with_uuids = _list_nvidia_devices_with_uuids(gpus, entries)
    chosen: dict[str, GPU] = {}
    for entry in entries:
        gpu = _find_named_gpu(entry, gpus, with_uuids)
        if gpu is None:
            break
        chosen.setdefault(gpu.id, gpu)
    return list(chosen.values())


def _find_named_gpu(entry: str, gpus: Sequence[GPU], with_uuids: Sequence[GPU]) -> GPU | None:
    """Return the one GPU that an index, the start of a UUID, or Intel's "card.tile" names."""
    if re.fullmatch(r"[0-9]{1,9}", entry):
        return gpus[int(entry)] if int(entry) < len(gpus) else None
    if re.fullmatch(r"[0-9]{1,9}\.[0-9]+", entry) and gpus[0].accelerator == "xpu":
        return replace(gpus[0], id=entry)
    if len(entry) <= len("GPU-"):
        return None
    matching = [gpu for gpu in with_uuids if gpu.uuid and gpu.uuid.startswith(entry)]
    return matching[0] if len(matching) == 1 else None


def _list_nvidia_devices_with_uuids(gpus: Sequence[GPU], entries: Sequence[str]) -> list[GPU]:
    """Return each card and each MIG slice. A slice has the facts of the card that it is listed under."""
    by_index = {gpu.id: gpu for gpu in gpus}
    card = gpus[0]
    devices = []
    for index, uuid in _LIST_LINE.findall(_run_nvidia_smi("-L")):
        card = by_index.get(index, card)
        devices.append(replace(card, id=index or uuid, uuid=uuid))
    if devices:
        return devices
    # With no list to check them against, the user's names are taken as they are.
    return [replace(card, id=entry, uuid=entry) for entry in entries if entry.startswith(_UUID_PREFIXES)]


def _run_nvidia_smi(*arguments: str) -> str:
    """Return all that nvidia-smi prints, or why it could not be run."""
    try:
        return subprocess.run(
            [nvidia.find_tool("nvidia-smi") or "nvidia-smi", *arguments],
            env=nvidia.build_host_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        ).stdout
    except subprocess.TimeoutExpired:
        return f"nothing in {_TIMEOUT_SECONDS} s"
    except OSError as error:
        return str(error)


def _read_sysfs_file(path: Path) -> str:
    try:
        return read_text(path)
    except OSError:  # A container may see the node of a card that it was not given.
        return ""
