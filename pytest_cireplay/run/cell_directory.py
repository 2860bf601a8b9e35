"""Defines the layout of a cell's directory in the cache, and the mount points of its parts."""

from dataclasses import dataclass
from pathlib import Path

CONTROL = "/cireplay/control"  # cireplay's settings, programs and probe; read-only
EXCHANGE = "/cireplay/exchange"  # step files and events; emptied for each run
TOOLS = "/cireplay/tools"  # downloaded programs; read-only
HISTORY = "/cireplay/history"  # git objects; read-only
DOWNLOADS = "/var/cache/cireplay"  # the installers' caches
TOOL_CACHE = "/opt/hostedtoolcache"  # where a runner has its Pythons


@dataclass(frozen=True)
class CellDirectory:
    """The directories of one cell, as paths on this machine."""

    path: Path
    downloads: Path  # shared by the cells of one project, and by no other
    tools: Path

    @property
    def state(self) -> Path:
        """Return the directory that steps can modify and that checkpoints store."""
        return self.path / "state"

    @property
    def root(self) -> Path:
        """Return the directory that is `/` in a sandbox."""
        return self.state / "root"

    @property
    def control(self) -> Path:
        """Return the directory of cireplay's settings, programs and probe, which is read-only in the cell."""
        return self.path / "control"

    @property
    def exchange(self) -> Path:
        """Return the directory through which steps get their scripts, and the probe sends its events."""
        return self.path / "exchange"

    @property
    def gateway(self) -> Path:
        """Return the file that records the gateway's ports and password for private indexes."""
        return self.path / "gateway.json"

    @property
    def refused_launch(self) -> Path:
        """Return the file that records a step whose pytest cannot be relaunched without the step."""
        return self.path / "refused-launch.json"

    def get_host_path(self, cell_path: str) -> Path:
        """Return the host path of `cell_path`, which is a path as the cell sees it."""
        return self.root / cell_path.lstrip("/")
