"""The GPU tests and the GPU check's benchmarks, each in a process with the simulated GPU."""

import json
import os
import subprocess
import sys

import pytest
from support.native import ROOT

pytestmark = pytest.mark.slow
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "PYTEST_ADDOPTS": ""}
# Left out: what needs a library that the simulation lacks, and whole models, which take the emulator minutes. The
# kernels' own cases already run on the emulator.
LEFT_OUT = "cupy pycuda nvdec test_engines_run reaches_the_plugins whole_models opcheck".split()


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize(
    "tests",
    [
        ["tests/backends", "tests/models/test_onnx_extras.py"],
        ["tests/training", "tests/video", "tests/ops/test_region_loss.py::test_autograd_under_autocast_and_compile"],
    ],
    ids=["runtime", "training and video"],
)
def test_the_gpu_tests_pass(tests):
    chosen = "-m", "gpu or simulated", "-k", " and ".join(f"not {name}" for name in LEFT_OUT)
    printed = run(
        "-m", "pytest", "-q", "-p", "simulated_gpu", "-p", "no:cacheprovider", "--require-gpu", *chosen, *tests
    )
    assert "skipped" not in printed.splitlines()[-1]


def test_the_gpu_checks_benchmarks_run(tmp_path):
    code = """import sys, simulated_gpu
simulated_gpu.install()
from benchmarks import __main__ as command, ceilings, frames, kernels, workloads
workloads.SEEDED["yolov3-416"], frames.LARGE_BATCH, kernels._CROWDS = ("yolov3-tiny", 64), 2, (10, 100)
kernels._ALIGNED = [(3, 64)]
ceilings.flops_a_second = ceilings.bytes_a_second = lambda *_: 1e9  # their sizes are for a real GPU
arguments = "preprocess postprocess loss frames --device cuda --models yolov3-416 --seconds 0.01 --out".split()
sys.exit(command.main([*arguments, sys.argv[1]]))"""
    run("-c", code, tmp_path)
    sections = json.loads((tmp_path / "cuda.json").read_text())["sections"]
    assert len(sections) == 4
    for cases in sections.values():
        assert any(row["contender"].startswith("yolort") and "p50" in row for case in cases for row in case["rows"])
