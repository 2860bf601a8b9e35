"""Draws triage.svg: the terminal view of a made-up Dr. CI report. Run it after that view changes."""

import hashlib
import io
import json
import re
from itertools import product
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from pytest_cireplay.diagnose.triage import triage_run
from pytest_cireplay.model.machine import Machine
from pytest_cireplay.report.triage import print_triage
from pytest_cireplay.sources.drci import read_drci

INCLUDE = "/env/lib/python3/site-packages/torch/include/ATen"
ACCELERATORS = {"cpu": "cpu", "cuda12_6": "cu126", "cuda13_0": "cu130", "rocm7_1": "rocm7.1"}


def job(workflow: str, name: str, line: str) -> dict[str, object]:
    number = int(hashlib.sha256(name.encode()).hexdigest()[:6], 16)
    return {
        "name": f"{workflow} / {name}",
        "jobName": name,
        "html_url": f"https://github.com/acme/kite/actions/runs/8812/job/{number}",
        "failure_lines": [line],
    }


def report() -> str:
    new, trunk = [], []
    for minor, (accelerator, index) in product(range(11, 15), ACCELERATORS.items()):
        build = f"manywheel-py3_{minor}-{accelerator}"
        error = f"{INCLUDE}/core/Tensor.h:88:7: error: 'requires' does not name a type"
        if minor == 14:
            error = f"{INCLUDE}/ATen.h:4:2: error: #error This header needs C++20."
        missing = f"Artifact not found for name: acme_kite__3.{minor}_{index}_x86_64"
        trunk.append(job("Linux Wheels", f"acme/kite / build-{build}", error))
        trunk.append(job("Linux Wheels", f"acme/kite / upload / upload-{build}", missing))
    for minor, shard in product(range(10, 15), ("core", "data", "envs", "loss", "nn")):
        name = f"tests-cpu (3.{minor}, {shard}) / linux-job"
        container = hashlib.sha256(name.encode()).hexdigest()
        line = f"RuntimeError: Command docker exec -t {container} /exec failed with exit code 1"
        new.append(
            job("Tests", name, "ModuleNotFoundError: No module named 'tomllib'" if minor == 10 else line)
        )
    new += [
        job("Tests", name, "Process completed with exit code 1.") for name in ("all-green", "upload-codecov")
    ]
    return json.dumps({"FAILED": new, "BROKEN_TRUNK": trunk})


def main() -> None:
    console = Console(record=True, width=92, file=io.StringIO())
    console.print(Text("$ cireplay triage drci.json"))
    run = read_drci(report(), "drci.json")
    print_triage(triage_run(run, Machine(os="linux", arch="x86_64"), ["drci.json"]), console)
    svg = console.export_svg(title="cireplay triage", theme=MONOKAI, unique_id="triage")
    # An image on GitHub may not load fonts.
    svg = re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    Path(__file__).with_name("triage.svg").write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    main()
