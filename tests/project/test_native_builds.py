"""Other builds of the C++ and CUDA sources: under sanitizers, with a barrier left out, and for every GPU."""

import multiprocessing
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from support.cases import scattered_boxes
from support.native import ROOT, Emulated, built, emulated_module

from yolort import ops

pytestmark = pytest.mark.slow
RUN_SANITISED = """
import importlib.util, sys
import pytest, yolort
spec = importlib.util.spec_from_file_location("yolort._C", sys.argv[1])
sys.modules["yolort._C"] = yolort._C = importlib.util.module_from_spec(spec)
spec.loader.exec_module(yolort._C)
sets = yolort._C.instruction_sets()
assert ("amx_bf16" in sets) == ("avx512_bf16" in sets), "AMX is not emulated"
sys.exit(pytest.main(sys.argv[2:]))
"""


@pytest.mark.parametrize("tests", ["tests/ops", "tests/backends/test_cpu_kernels.py"])
def test_the_cpu_kernels_under_asan_and_ubsan(tests):
    names = ["libasan.so", "libstdc++.so"]
    libraries = [subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip() for name in names]
    if libraries[0] == names[0]:
        pytest.skip("the compiler has no AddressSanitizer")
    module = next((built("_C") / "sanitised").glob("_C*.so"))
    assert b"__asan_report" in module.read_bytes()
    cases = "(cpu or test_arguments) and not (compile or opcheck)"
    done = subprocess.run(
        [sys.executable, "-c", RUN_SANITISED, module, "-qs", "-p", "no:cacheprovider", tests, "-k", cases],
        cwd=ROOT,
        env=os.environ | {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": "detect_leaks=0", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[:5000]


NMS_BARRIERS = [
    number
    for number, line in enumerate((ROOT / "csrc/cuda/nms.cu").read_text().splitlines(), 1)
    if re.search(r"__sync(threads|warp)\(", line)
]


def judge_emulated_nms(skipped_line, verdicts):
    torch.set_num_threads(1)
    xyxy, scores = (tensor[None] for tensor in scattered_boxes(1500, field=100))
    settings = ops.Settings(conf=0.0, max_det=2000)
    wanted = ops.nms(ops.from_scores(xyxy, scores, settings))
    try:
        found = ops.nms(ops.from_scores(xyxy, scores, settings, device=Emulated(skip=("nms.cu", skipped_line))))
        verdicts.send("right" if all(map(torch.equal, found, wanted)) else "wrong boxes")
    except RuntimeError as error:
        verdicts.send("an emulator fault" if str(error).startswith("CUDA: ") else repr(error))


@pytest.mark.parametrize("line", [0, *NMS_BARRIERS])
def test_the_emulator_catches_each_missing_barrier(line):
    """Line 0 leaves none out. Only wrong boxes or a fault that the emulator names is a catch; a hang or a crash fails.

    It runs in a process of its own, since a kernel that has lost a barrier may write anywhere.
    """
    emulated_module()
    verdicts, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=judge_emulated_nms, args=(line, sender))
    child.start()
    child.join(300)
    verdict = verdicts.recv() if verdicts.poll() else f"no verdict, and exit code {child.exitcode}"
    child.kill()
    child.join()
    assert verdict in (("wrong boxes", "an emulator fault") if line else ("right",))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
@pytest.mark.parametrize("source", sorted((ROOT / "csrc/cuda").glob("*.cu")), ids=lambda path: path.name)
def test_no_kernel_spills_registers(source, tmp_path):
    """On the oldest GPU, on Hopper, and on the newest that this nvcc knows."""
    known = sorted(map(int, re.findall(r"\d+", subprocess.check_output(["nvcc", "--list-gpu-code"], text=True))))
    targets = [f"-gencode=arch=compute_{code},code=sm_{code}" for code in (75, 90, known[-1])]
    flags = ["-std=c++17", "-O3", "--fmad=false", "-Xptxas=-v", "-Icsrc", "-Icsrc/include", "-fatbin"]
    report = subprocess.run(
        ["nvcc", *flags, *targets, source, "-o", tmp_path / "out"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert set(re.findall(r"(\d+) bytes spill", report.stderr + report.stdout)) == {"0"}
