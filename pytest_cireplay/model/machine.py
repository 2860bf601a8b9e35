"""Describes the machine that runs the cells."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_cireplay.model.ci import OS, Accelerator


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Why a part of the machine is unusable, and how to repair it."""

    reason: str
    fix: str | None = None  # a shell command
    note: str | None = None  # continues the sentence "run `fix`, ..."

    @property
    def message(self) -> str:
        """Return the reason and the fix, without a final period."""
        if self.fix is None:
            return self.reason
        message = f"{self.reason}. To fix that, run `{self.fix}`"
        return f"{message}, {self.note}" if self.note else message


@dataclass(frozen=True, kw_only=True)
class GPU:
    """A device that a cell can be given."""

    accelerator: Accelerator
    id: str  # its value in the vendor's *_VISIBLE_DEVICES variable
    name: str | None = None
    uuid: str | None = None
    driver: str | None = None
    cuda: str | None = None  # the newest version that the driver supports
    compute_capability: str | None = None

    @property
    def label(self) -> str:
        """Return a name for messages, such as "cuda 0 (NVIDIA H100)"."""
        label = f"{self.accelerator} {self.id}"
        return f"{label} ({self.name})" if self.name else label


@dataclass(frozen=True, kw_only=True)
class Engine:
    """A Docker or Podman engine that responds."""

    os: OS
    arch: str
    nvidia_runtime: bool = False
    emulates: bool = False  # it runs images of other architectures


@dataclass(frozen=True, kw_only=True)
class Machine:
    """The properties of this machine, or of an xdist worker, that decide how a cell can run."""

    os: OS
    arch: str
    cores: int = 1
    is_debian_based: bool = True  # Its own system resembles a hosted runner's.
    gpus: tuple[GPU, ...] = ()  # those that CUDA_VISIBLE_DEVICES and similar variables allow
    # Why `gpus` has no device for an accelerator.
    gpu_problems: Mapping[Accelerator, str] = field(default_factory=dict)
    engine: Engine | None = None
    engine_problem: str | None = None  # why no Docker engine responds, with the fix
    sandbox_problem: str | None = None  # why no sandbox can start here, with the fix
