"""GPUs are found, checked against the cell, and given to one cell at a time."""

import os
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import pytest
from support.machines import CUDA, H100, XDIST, create_fake_nvidia_smi, posix_only

from pytest_cireplay.machine.gpus import find_gpus
from pytest_cireplay.model.ci import Cell
from pytest_cireplay.model.machine import GPU, Engine, Machine
from pytest_cireplay.model.settings import Settings
from pytest_cireplay.plan.placement import place_cell
from pytest_cireplay.run.devices import build_device_variables, restrict_gpu_variables
from pytest_cireplay.run.sandbox.container import gpus as container_gpus

pytestmark = posix_only

EXISTING = ("--ci-python", sys.executable)
LISTING = """echo 'GPU 0: H100 (UUID: GPU-aa11-0)
GPU 1: H100 (UUID: GPU-aa22-1)
  MIG 1g.10gb     Device  0: (UUID: MIG-cc33)
GPU 2: H100 (UUID: GPU-bb44-2)'"""


@pytest.fixture
def detect_gpus(tmp_path, monkeypatch):
    def find_fake_gpus(*cards, env=None, **script):
        monkeypatch.setenv("PATH", create_fake_nvidia_smi(tmp_path / "bin", *cards, **script)["PATH"])
        return find_gpus(env or {}, tmp_path / "sys")

    return find_fake_gpus


def test_each_gpu_is_parsed_from_nvidia_smi(detect_gpus):
    banner = "echo '| NVIDIA-SMI 580.178.04   Driver Version: 580.178.04   CUDA Version: 13.0 |'"
    (first, second), problems = detect_gpus(H100, "Tesla, K80, 580.178.04, [N/A], [N/A]", otherwise=banner)
    assert (first.id, first.name, first.driver) == ("0", "NVIDIA H100 80GB HBM3", "580.178.04")
    assert (first.cuda, first.compute_capability) == ("13.0", "9.0")
    assert (second.name, second.compute_capability, problems) == ("Tesla, K80", None, {})


def test_banner_of_driver_610_is_read(detect_gpus):
    [gpu], _ = detect_gpus(
        H100, otherwise="echo '| NVIDIA-SMI 610.1  KMD Version: 610.1  CUDA UMD Version: 13.3 |'"
    )
    assert gpu.cuda == "13.3"


def test_query_is_retried_without_compute_capability(detect_gpus):
    old = """case "$*" in *compute_cap*) echo 'Field "compute_cap" is not a valid field to query.';;
    --query*) echo '0, Tesla T4, 470.57.02, 15109 MiB';; esac"""
    [gpu], _ = detect_gpus(otherwise=old)
    assert (gpu.driver, gpu.compute_capability) == ("470.57.02", None)


def test_driver_error_is_reported(detect_gpus):
    gpus, problems = detect_gpus(otherwise="echo 'Driver/library version mismatch'; exit 18")
    assert (gpus, problems) == ((), {"cuda": "nvidia-smi says: Driver/library version mismatch"})


@pytest.mark.parametrize(
    ("visible", "ids"),
    [
        ("2,0", ["2", "0"]),
        (" 1 ", ["1"]),
        ("", []),
        ("-1", []),
        ("0,-1,1", ["0"]),
        ("7", []),
        ("NoDevFiles", []),
        ("GPU-bb44-2,GPU-aa2", ["2", "1"]),
        ("GPU-aa", []),
        ("MIG-cc33", ["MIG-cc33"]),
    ],
)
def test_visible_devices_are_read_as_cuda_reads_them(detect_gpus, visible, ids):
    gpus, problems = detect_gpus(H100, H100, H100, otherwise=LISTING, env={"CUDA_VISIBLE_DEVICES": visible})
    assert [gpu.id for gpu in gpus] == ids
    assert ("CUDA_VISIBLE_DEVICES" in problems.get("cuda", "")) == (not ids)


def test_unresolvable_uuid_is_used_unchanged(detect_gpus):
    [gpu], _ = detect_gpus(H100, env={"CUDA_VISIBLE_DEVICES": "GPU-1234"})
    assert (gpu.id, gpu.driver) == ("GPU-1234", "580.178.04")


@pytest.mark.parametrize(
    ("env", "labels"),
    [
        ({}, ["rocm 0 (gfx90a)", "rocm 1 (gfx1100)", "xpu 0"]),
        ({"HIP_VISIBLE_DEVICES": "1", "ZE_AFFINITY_MASK": "0.1"}, ["rocm 1 (gfx1100)", "xpu 0.1"]),
        ({"ROCR_VISIBLE_DEVICES": "1,0", "CUDA_VISIBLE_DEVICES": "1"}, ["rocm 0 (gfx90a)", "xpu 0"]),
    ],
)
def test_amd_and_intel_cards_are_read_from_sysfs(detect_gpus, tmp_path, env, labels):
    for node, (simd, target) in {0: (0, 0), 2: (416, 90010), 10: (192, 110000)}.items():
        directory = tmp_path / f"sys/kfd/kfd/topology/nodes/{node}"
        directory.mkdir(parents=True)
        (directory / "properties").write_text(f"simd_count {simd}\ngfx_target_version {target}\n")
    for minor, (address, vendor) in enumerate(
        [("00:02", "0x8086"), ("03:00", "0x8086"), ("04:00", "0x1002")]
    ):
        (device := tmp_path / f"0000:{address}.0").mkdir()
        (device / "vendor").write_text(f"{vendor}\n")
        (node := tmp_path / f"sys/drm/renderD{128 + minor}").mkdir(parents=True)
        (node / "device").symlink_to(device)
    assert [gpu.label for gpu in detect_gpus(env=env)[0]] == labels


def place_gpu_cell(version, *gpus, os="linux", kind="cuda", **settings):
    cell = Cell(id="cell", accelerator=kind, accelerator_version=version, needs_gpu=True)
    return place_cell(cell, Settings(**settings), Machine(os=os, arch="x86_64", gpus=gpus))


def create_gpu(driver, capability="8.6", **more):
    return GPU(accelerator="cuda", driver=driver, compute_capability=capability, **{"id": "0", **more})


@pytest.mark.parametrize(
    ("version", "gpu", "os", "words"),
    [
        ("12.9", create_gpu("525.60.13"), "linux", None),
        ("11.8", create_gpu("580.178.04"), "linux", None),
        ("13.0", create_gpu("580.65.06", "7.5"), "linux", None),
        ("12.6", create_gpu("550.54", "6.1"), "linux", None),
        ("12.8", create_gpu("570.26", "12.0"), "linux", None),
        (None, create_gpu("418.40"), "linux", None),
        ("14.0", create_gpu("700.1", cuda="14.0"), "linux", None),
        ("13.0", create_gpu("575.51.03"), "linux", ["CUDA 13.0", "driver 580", "575.51.03", "CUDA 12.x"]),
        (
            "12.1",
            create_gpu("470.57", cuda="11.4"),
            "linux",
            ["CUDA 12.1", "525.60.13", "470.57", "CUDA 11.4"],
        ),
        ("12.1", create_gpu("527.41"), "windows", ["528.33", "527.41"]),
        ("14.0", create_gpu("580.1", cuda="13.0"), "linux", ["CUDA 14.0", "CUDA 13.0"]),
        ("13.0", create_gpu("580.1", "7.0"), "linux", ["capability 7.5", "capability 7.0"]),
        ("12.8", create_gpu("570.26", "6.1"), "linux", ["capability 7.0", "capability 6.1"]),
        ("12.6", create_gpu("580.1", "10.0"), "linux", ["capability 10.0", "CUDA 12.8"]),
    ],
)
def test_cuda_cell_needs_compatible_driver_and_gpu(version, gpu, os, words):
    script = place_gpu_cell(version, gpu, os=os)
    assert (script.gpus, script.skip is None) == ((() if words else (gpu,)), not words)
    assert all(word in script.skip.message for word in words or ()), script.skip.message


def test_only_compatible_gpus_are_offered():
    old, new = create_gpu("580.1", "7.0"), create_gpu("580.1", "9.0", id="1")
    assert place_gpu_cell("13.0", old, new).gpus == (new,)


def test_gpu_of_another_vendor_is_reported_and_not_used():
    assert "only cuda" in place_gpu_cell("6.4", create_gpu("580.1"), kind="rocm").skip.message
    script = place_gpu_cell("6.4", create_gpu("580.1"), kind="rocm", anyway=True)
    assert (script.skip, script.gpus) == (None, ())
    assert [(difference.ci, difference.local) for difference in script.differences] == [("rocm 6.4", "cpu")]


def test_rocm_container_needs_no_nvidia_runtime():
    gpu = GPU(accelerator="rocm", id="1")
    machine = Machine(os="linux", arch="x86_64", gpus=(gpu,), engine=Engine(os="linux", arch="x86_64"))
    plan = place_cell(Cell(id="c", accelerator="rocm", needs_gpu=True, image="rocm"), Settings(), machine)
    assert (plan.backend, plan.error, plan.gpus) == ("docker", None, (gpu,))
    assert container_gpus.build_host_config(gpu)["devices"] == ["/dev/kfd", "/dev/dri"]
    assert container_gpus.build_command_variables(gpu) == {"ROCR_VISIBLE_DEVICES": "1"}


@pytest.mark.parametrize(("step_value", "expected"), [("0,1", "3"), ("", ""), ("-1", "-1")])
def test_step_may_hide_the_gpu_but_not_choose_another(step_value, expected):
    env = restrict_gpu_variables(
        {"CUDA_VISIBLE_DEVICES": step_value}, build_device_variables(create_gpu("580.1", id="3"))
    )
    assert env["CUDA_VISIBLE_DEVICES"] == expected


def record_gpu_use(project, index, *cells, barrier_size=0):
    """Return a function that lists each cell's GPU and time interval. `barrier_size` cells must overlap."""
    barrier = threading.Barrier(barrier_size or 1, timeout=60)
    index.before_answer = lambda path: path == "/begun" and barrier.wait()
    project.env["PIP_EXTRA_INDEX_URL"] = index.url  # A cell reaches the index that the user names.
    test = f"""
        import http.client, os, time

        def send(path):
            connection = http.client.HTTPConnection({urlsplit(index.url).netloc!r})
            connection.request("GET", path)
            connection.getresponse()

        def test_device():
            start = time.time()
            send("/begun")
            time.sleep({0 if barrier_size else 1})
            send(f"/had,{{os.environ['CUDA_VISIBLE_DEVICES']}},{{start}},{{time.time()}}")
    """
    project.write({"test_device.py": test}).matrix(*cells)

    def list_uses():
        records = (path.split(",")[1:] for path in index.requests if path.startswith("/had,"))
        return sorted((device, float(start), float(end)) for device, start, end in records)

    return list_uses


def test_parallel_cells_get_one_gpu_each_and_cpu_cell_gets_none(project, index, tmp_path):
    list_uses = record_gpu_use(project, index, CUDA | {"n": 1}, CUDA | {"n": 2}, {"n": 3}, barrier_size=3)
    env = create_fake_nvidia_smi(tmp_path / "bin", H100, H100, H100) | {"CUDA_VISIBLE_DEVICES": "2,1"}
    result = project.replay(*EXISTING, "--ci-jobs=3", env=env)
    assert result.code == 0, result.text
    assert [device for device, *_ in list_uses()] == ["", "1", "2"]
    assert "cuda 2 (NVIDIA H100 80GB HBM3)" in [cell["gpu"] for cell in result.cells.values()]


@pytest.mark.parametrize("how", [["--ci-jobs=2"], [*XDIST, "-n2"], "two replays"])
@pytest.mark.slow
def test_cells_use_single_gpu_sequentially(project, index, tmp_path, how):
    list_uses = record_gpu_use(project, index, CUDA | {"n": 1}, CUDA | {"n": 2})
    env = create_fake_nvidia_smi(tmp_path / "bin", H100)
    if how == "two replays":
        caches = [{"CIREPLAY_CACHE_DIR": str(tmp_path / f"cache{n}")} for n in (1, 2)]
        replays = [project.start(*EXISTING, f"--ci-cell=n={n + 1}", env=env | caches[n]) for n in (0, 1)]
    else:
        replays = [project.start(*EXISTING, *how, env=env)]
    for replay in replays:
        output, _ = replay.communicate(timeout=120)
        assert replay.returncode == 0, output
    (device, _, first_ended), (same, second_began, _) = list_uses()
    assert device == same == "0"
    assert first_ended <= second_began


def test_cells_share_gpu_with_share_option(project, index, tmp_path):
    list_uses = record_gpu_use(project, index, CUDA | {"n": 1}, CUDA | {"n": 2}, barrier_size=2)
    result = project.replay(
        *EXISTING, "--ci-jobs=2", "--ci-share-gpu", env=create_fake_nvidia_smi(tmp_path / "bin", H100)
    )
    assert result.code == 0, result.text
    assert [device for device, *_ in list_uses()] == ["0", "0"]


def test_driver_is_not_queried_for_cpu_cells(project, tmp_path):
    env = create_fake_nvidia_smi(tmp_path / "bin", otherwise=f"touch {tmp_path}/asked")
    project.matrix({"n": 1}, CUDA | {"n": 2})
    for selector, asked in (("n=1", False), ("n=2", True)):
        assert project.cireplay("plan", "matrix.json", "--cell", selector, env=env).code == 0
        assert (tmp_path / "asked").exists() == asked


@pytest.mark.docker
def test_missing_nvidia_runtime_is_reported(project, tmp_path, image):
    from pytest_cireplay.machine import inspect_machine

    if inspect_machine(docker=True, gpus=False).engine.nvidia_runtime:
        pytest.skip("this engine has the NVIDIA runtime")
    project.write({"test_it.py": "def test_it(): pass"}).matrix(CUDA | {"container_image": image})
    env = create_fake_nvidia_smi(tmp_path / "bin", H100)
    options = ("--ci-backend=docker", "--ci-network=host")
    planned = project.replay(*options, env=env).cell
    assert planned["outcome"] == "error"
    assert "the Docker engine has no NVIDIA runtime" in planned["reason"]
    # With the toolkit's hook on PATH, the device is requested, and the engine rejects it.
    (tmp_path / "bin" / "nvidia-container-runtime-hook").touch(0o755)
    refused = project.replay(*options, env=env).cell
    assert refused["outcome"] == "error"
    assert "did not start" in refused["reason"]
    assert "no NVIDIA runtime" in refused["reason"]


@pytest.mark.gpu
@pytest.mark.parametrize("how", [["--ci-jobs=3"], [*XDIST, "-n3"]])
def test_cuda_cell_trains_on_a_real_gpu(project, how):
    python = os.environ.get("CIREPLAY_TEST_TORCH_PYTHON", sys.executable)
    query = subprocess.run(
        [python, "-c", "import torch; print(torch.version.cuda or '')"], capture_output=True
    )
    if not (version := query.stdout.decode().strip()):
        pytest.skip("needs a CUDA build of torch here, or in CIREPLAY_TEST_TORCH_PYTHON")
    test = """
        import torch

        def test_training():
            assert torch.cuda.device_count() == 1
            torch.manual_seed(0)
            inputs, weights = torch.randn(4096, 64, device="cuda"), torch.randn(64, 1, device="cuda")
            model = torch.nn.Linear(64, 1).cuda()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for _ in range(200):
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(model(inputs), inputs @ weights).backward()
                optimizer.step()
            torch.testing.assert_close(model.weight.T, weights, atol=1e-2, rtol=0)

        def test_compile():
            values = torch.randn(1024, device="cuda")
            torch.testing.assert_close(torch.compile(lambda x: x.sin() + 1)(values), values.sin() + 1)

        def test_nccl():
            values = torch.ones(8, device="cuda")
            torch.distributed.init_process_group("nccl", "tcp://127.0.0.1:29500", rank=0, world_size=1)
            torch.distributed.all_reduce(values)
            assert values.sum().item() == 8
            torch.distributed.destroy_process_group()
    """
    cuda = CUDA | {"gpu_arch_version": version}
    project.write({"test_training.py": test}).matrix(cuda | {"n": 1}, cuda | {"n": 2}, {"n": 3})
    result = project.replay("--ci-python", python, *how)
    first, second, cpu_cell = result.cells.values()
    assert (first["outcome"], second["outcome"]) == ("passed", "passed"), result.text
    assert first["gpu"].startswith("cuda ")
    assert first["reason"] == "3 passed"
    assert "sandbox" not in [difference["name"] for difference in first["differences"]]
    assert any("assert 0 == 1" in test["message"] for test in cpu_cell["tests"])
