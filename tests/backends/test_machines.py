"""One table of machines. On each, every command takes the fastest backend that works, or says what to do."""

import json
import sys
import types
from dataclasses import dataclass, field

import pytest
import torch
from simulated_gpu.driver import H100, Driver
from simulated_gpu.state import thread
from support import datasets
from support.processes import in_a_fork

import yolort
from yolort import _C
from yolort.backends import table
from yolort.backends.tensorrt import backend as tensorrt_backend
from yolort.backends.tensorrt import libraries as tensorrt
from yolort.core import devices, driver
from yolort.demo import run as demo

pytestmark = pytest.mark.simulated
PASCAL, L4, B200 = ("GTX 1080", (6, 1)), ("L4", (8, 9)), ("B200", (10, 0))
HOST_COMPILER = "nvcc 12.0 cannot compile with this C++ compiler", "install a g++ that this nvcc supports"


@dataclass
class Machine:
    device: str  # where every command must run
    says: tuple[str, ...] = ()  # what `doctor` and `build` must say, where that is not the best that there could be
    driver: tuple[int, int] | None = (13, 0)
    gpus: tuple = (H100,)
    kernels: str = "13.0"
    no_kernels: tuple[str, str] = ("no nvcc was found", "")
    torch: str | None = "13.0"
    tensorrt: dict = field(default_factory=dict)  # the CUDA version of each runtime, or "broken"
    runtime: str = ""  # where `build` must choose TensorRT, which is not simulated


CUDA_12 = {"driver": (12, 4), "kernels": "12.4", "torch": "12.6"}
MACHINES = {
    "no driver": Machine("cpu", ("there is no NVIDIA driver",), driver=None),
    "one GPU": Machine("cuda:0"),
    "hidden GPUs": Machine("cpu", ("sees no GPU", "CUDA_VISIBLE_DEVICES"), gpus=()),
    "no kernels": Machine("cpu", ("no nvcc was found", "YOLORT_CUDA=wheels pip install"), kernels=""),
    "an nvcc that rejects g++": Machine("cpu", HOST_COMPILER, **CUDA_12 | {"kernels": ""}, no_kernels=HOST_COMPILER),
    "CUDA 12": Machine("cuda:0", **CUDA_12),
    "CUDA 12 and no nvcc": Machine("cpu", ("cuda-nvcc=12",), **CUDA_12 | {"kernels": ""}),
    "CUDA 12, kernels for 13": Machine("cpu", ("with CUDA 13.0", "cuda-nvcc=12"), **CUDA_12 | {"kernels": "13.0"}),
    "CUDA 12, torch for 13": Machine("cpu", ("torch was built for 13", "whl/cu126"), **CUDA_12 | {"torch": "13.0"}),
    "the same on Blackwell": Machine("cpu", ("whl/cu128",), **CUDA_12 | {"torch": "13.0"}, gpus=(B200,)),
    "CUDA 12, TensorRT for 13": Machine("cuda:0", ("upgrade tensorrt-cu12",), **CUDA_12, tensorrt={"tensorrt": 13}),
    "CUDA 12, RTX for 13": Machine("cuda:0", ("tensorrt-rtx-cu12",), **CUDA_12, tensorrt={"tensorrt_rtx": 13}),
    "CUDA 11": Machine("cpu", ("update the driver",), driver=(11, 8)),
    "torch for the CPU": Machine("cpu", ("built without CUDA", "pip install --force-reinstall torch"), torch=None),
    "a GPU below sm_75": Machine("cpu", ("GTX 1080 (sm_61) is older", "sm_75"), gpus=(PASCAL,), kernels=""),
    "two GPUs": Machine("cuda:0", gpus=(H100, L4)),
    "two GPUs, the first too old": Machine("cuda:1", gpus=(PASCAL, L4)),
    "a TensorRT that cannot start": Machine("cuda:0", ("TensorRT cannot start",), tensorrt={"tensorrt": "broken"}),
    "RTX on Hopper": Machine(
        "cuda:0", ("does not support H100",), gpus=(("H100", (9, 0)),), tensorrt={"tensorrt_rtx": 13}
    ),
    "TensorRT": Machine("cuda:0", tensorrt={"tensorrt": 13, "tensorrt_rtx": 13}, runtime="tensorrt"),
    "TensorRT for 12": Machine("cuda:0", **CUDA_12, tensorrt={"tensorrt": 12}, runtime="tensorrt"),
    "RTX": Machine("cuda:0", gpus=(L4,), tensorrt={"tensorrt_rtx": 13}, runtime="tensorrt_rtx"),
}


def tensorrt_module(works):
    def builder(logger):
        if not works:
            raise TypeError("pybind11::init(): factory function returned nullptr")

    capabilities = types.SimpleNamespace(SM75=75, SM89=89)
    return types.SimpleNamespace(__version__="11.0.0", ILogger=object, Builder=builder, ComputeCapability=capabilities)


@pytest.fixture
def machine(request, monkeypatch):
    machine = MACHINES[request.param]
    library = machine.driver and Driver(machine.driver, machine.gpus)
    monkeypatch.setattr(driver, "_library", lambda: library)
    monkeypatch.setattr(_C, "CUDA_VERSION", machine.kernels)
    monkeypatch.setattr(devices, "why_no_kernels", lambda: machine.no_kernels)
    monkeypatch.setattr(torch.version, "cuda", machine.torch)
    bindings = {f"{name.replace('_', '-')}-cu{cuda}-bindings" for name, cuda in machine.tensorrt.items()}
    monkeypatch.setattr(tensorrt, "version_of", lambda *names: "11.0.0" if bindings & set(names) else None)
    for module in tensorrt, tensorrt_backend:
        monkeypatch.setattr(module, "is_installed", machine.tensorrt.__contains__)
    for name, cuda in machine.tensorrt.items():
        monkeypatch.setitem(sys.modules, name, tensorrt_module(works=cuda != "broken" and cuda <= machine.driver[0]))
    tensorrt.library.cache_clear()
    yield machine
    tensorrt.library.cache_clear()


@pytest.fixture
def kernel_devices(monkeypatch):
    """Where the kernels have been asked to run."""
    used, cpu, cuda = set(), _C.Cpu.decode, _C.Cuda.__init__
    monkeypatch.setattr(_C.Cpu, "decode", lambda *given: (used.add("cpu"), cpu(*given))[1])
    monkeypatch.setattr(_C.Cuda, "__init__", lambda *given: (used.add(f"cuda:{thread.gpu}"), cuda(*given))[1])
    return used


every_machine = pytest.mark.parametrize("machine", MACHINES, indirect=True)


@every_machine
def test_doctor(machine, cli):
    backend = "tensorrt" if machine.runtime else machine.device.partition(":")[0]
    assert json.loads(cli("doctor", "--json", "-").out)["backend"] == backend
    assert all(words in cli("doctor").out for words in machine.says)
    assert getattr(table.choose_backend("auto", None).backend, "runtime", "") == machine.runtime


@every_machine
def test_train_build_and_val_run_on_one_device(machine, cli, tiny_files, tmp_path, kernel_devices):
    datasets.coco(data := tmp_path / "data")
    backend = ["--backend", "cuda"] if machine.runtime else []
    for command in (
        ["train", data, "--model", tiny_files[0], "--epochs", 1, "--out", tmp_path / "run"],
        ["build", tmp_path / "e.plan", "--model", tiny_files[0], *backend],
        ["val", tmp_path / "e.plan", data],
    ):
        kernel_devices.clear()
        assert (outcome := cli(*command)).code == 0, outcome.err
        assert kernel_devices == {machine.device}
        assert command[0] != "build" or all(words in outcome.err for words in machine.says)


@pytest.mark.parametrize("machine", [name for name, one in MACHINES.items() if one.device == "cpu"], indirect=True)
def test_asking_for_a_gpu_that_cannot_work_gives_the_remedy(machine, cli, tiny_files, tmp_path):
    datasets.coco(data := tmp_path / "data")
    assert "NOT VERIFIED" in cli("build", tmp_path / "e.plan", "--model", tiny_files[0], "--backend", "cuda").err
    for command in (
        ["train", data, "--model", tiny_files[0], "--out", tmp_path / "run", "--device", "cuda"],
        ["build", tmp_path / "other.plan", "--model", tiny_files[0], "--device", "0"],
        ["val", tmp_path / "e.plan", data],
        ["demo", tmp_path / "demo", "--device", "cuda:0"],
    ):
        outcome = cli(*command)
        assert outcome.code == 1
        assert all(words in outcome.err.splitlines()[-1] for words in machine.says)


@pytest.mark.parametrize("machine", ["CUDA 12, TensorRT for 13"], indirect=True)
def test_tensorrt_by_name_does_not_fall_back(machine, cli, tiny_files, tmp_path):
    outcome = cli("build", tmp_path / "e.plan", "--model", tiny_files[0], "--backend", "tensorrt")
    assert (outcome.code, "pip install --upgrade tensorrt-cu12" in outcome.err) == (1, True)


@pytest.mark.parametrize("machine", ["two GPUs"], indirect=True)
def test_each_gpu_by_its_number(machine, tiny_files, tmp_path, kernel_devices):
    datasets.coco(data := tmp_path / "data")
    yolort.train(data, tiny_files[0], epochs=1, out=tmp_path / "run", device=1)
    yolort.build(tmp_path / "e.plan", tiny_files[0], device="cuda:1")
    with yolort.Detector(tmp_path / "e.plan", device=1, conf=0.01) as detector:
        frame = torch.full((48, 64, 3), 99, dtype=torch.uint8, device="cuda:0")
        assert detector.on_device(frame).counts.device == torch.device("cuda:1")
    assert kernel_devices == {"cuda:1"}
    assert [str(devices.choose_device("cuda", rank)) for rank in (0, 1)] == ["cuda:0", "cuda:1"]
    with pytest.raises(yolort.YolortError, match="there is no cuda:2"):
        yolort.Detector(tmp_path / "e.plan", device=2)


@pytest.mark.parametrize("machine", ["no kernels", "two GPUs, the first too old"], indirect=True)
def test_the_demo(machine, tmp_path, kernel_devices, monkeypatch):
    monkeypatch.setattr(demo, "IMAGES", {"train": 16, "val": 4, "test": 4})
    monkeypatch.setattr(demo, "VIDEO_FRAMES", 5)
    report = demo.demo(tmp_path / "demo", epochs=1)
    assert (report["backend"], report["video"]["frames"]) == (machine.device.partition(":")[0], 5)
    assert kernel_devices == {machine.device}


@pytest.mark.parametrize("machine", ["hidden GPUs", "torch for the CPU"], indirect=True)
def test_a_fork_falls_back_to_the_cpu_as_its_parent_did(machine):
    assert table.choose_backend("auto", None).device == "cpu"
    assert in_a_fork(lambda: table.choose_backend("auto", None).device) == "cpu"
