"""The one GPU check: build in place, run every GPU test and compute-sanitizer, time the kernels, write a report.

    python -m benchmarks.gpu_check [FOLDER]

It needs no network. Each step has its own time limit, the limits add up to under ten minutes, and the last step also
gets the time that the others left. A step that fails does not stop the others. YOLOv8n, YOLO11n and YOLO26n are timed
if YOLORT_TEST_DATA names a folder that has them under models/onnx, as docs/test-data.md describes.
"""

import argparse
import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
BUILD = "build/gpu-check"
_GRACE_SECONDS = 3  # for an interrupted pytest to print the failures so far


class Check(NamedTuple):
    name: str
    command: str  # for the shell, in the project's root
    seconds: int


class Outcome(NamedTuple):
    name: str
    verdict: str
    seconds: float
    output: str


def stages(folder: Path) -> list[list[Check]]:
    """Stages run in turn, and a stage's steps side by side. The timed ones have the machine to themselves."""
    python, out = shlex.quote(sys.executable), shlex.quote(str(folder))
    configure = f"cmake --fresh -S . -B {BUILD} -G Ninja -DYOLORT_CUDA=ON -DPython_EXECUTABLE={python}"
    build = f"{configure} && cmake --build {BUILD} && cmake --install {BUILD} --prefix ."
    # The first import and the first convolution read gigabytes from a cold disk, which they can do during the build.
    load = "import torch, torchvision; x = torch.ones(8, 8, 8, 8).half().cuda(); torch.conv2d(x, x).cpu()"
    pytest = f"{python} -m pytest -v --tb=short --durations=5 -m gpu --require-gpu -p no:cacheprovider"
    tests = f"OMP_NUM_THREADS=2 {pytest} --continue-on-collection-errors"
    # Without its caching allocator, each of torch's tensors is an allocation whose bounds can be checked, but no graph
    # can be captured. Only our kernels are watched, by the namespace in their names. They check their own launches,
    # and NVIDIA's libraries make calls that are meant to fail.
    sanitizer = "OMP_NUM_THREADS=2 PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1"
    sanitizer += " --launch-timeout 140 --kernel-name kns=yolort"
    memcheck = f"{sanitizer} --tool memcheck --padding 256 --report-api-errors no {pytest}"
    epilogue, direct = "tests/backends/test_gpu_pipeline.py::test_the_epilogue", "not autograd and not opcheck"
    benchmarks = f"{python} -m benchmarks --device cuda --seconds 0.5"
    on_cpu = f"{python} -m benchmarks threads --device cpu --seconds 0.5"
    plugins = f"cmake --build {BUILD} --target plugin_test && compute-sanitizer --error-exitcode 1 {BUILD}/plugin_test"
    return [
        # Every later step needs the build, so its limit is generous. What it leaves goes to the last step.
        [Check("build", build, 180), Check("torch", f"{python} -c '{load}' && nvidia-smi", 180)],
        [
            Check("tests of the ops", f"{tests} tests/ops", 140),
            Check("tests of the pipeline", f"{tests} tests/backends -k 'not whole_models'", 140),
            Check("tests of whole models", f"{tests} tests/backends -k whole_models", 140),
            Check("tests of training", f"{tests} tests/training", 140),
            Check(
                "other tests", f"{tests} tests --ignore=tests/ops --ignore=tests/backends --ignore=tests/training", 140
            ),
            Check("memcheck", f"{memcheck} {epilogue} tests/ops -k '{direct}'", 140),
            Check("racecheck", f"{sanitizer} --tool racecheck {pytest} tests/ops -k '{direct} and not 100_000'", 140),
            Check("plugins", f"if [ -e {BUILD}/libyolort_plugins.so ]; then {plugins}; else exit 77; fi", 140),
        ],
        [Check("kernel times", f"{benchmarks} preprocess postprocess loss --out {out}/kernels", 50)],
        [Check("frame times", f"{benchmarks} frames --models yolov3-416 --out {out}/frames", 100)],
        [Check("CPU kernels", f"{on_cpu} --models yolov8n-640 --out {out}/threads", 30)],
        [
            Check(
                "exports", f"{benchmarks} exports --models yolov8n-640 yolo11n-640 yolo26n-640 --out {out}/exports", 60
            )
        ],
    ]


def run_step(step: Check, environment: dict[str, str]) -> Outcome:
    start = time.monotonic()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            step.command, shell=True, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            code = process.wait(step.seconds)
            verdict = {0: "passed", 77: "not run: no TensorRT headers"}.get(code, f"FAILED with status {code}")
        except subprocess.TimeoutExpired:
            verdict = f"FAILED: stopped after {step.seconds} s"
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGINT)
            time.sleep(_GRACE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        output = log.read().decode(errors="replace").replace(f"{ROOT}/", "")
    print(f"{step.name}: {verdict}\n", end="", flush=True)
    return Outcome(step.name, verdict, time.monotonic() - start, output)


def check(plan: list[list[Check]], folder: Path) -> bool:
    """Writes gpu-check.md, and everything that the steps printed to gpu-check.log."""
    folder.mkdir(parents=True, exist_ok=True)
    outcomes: list[Outcome] = []
    began = time.time()
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(max(map(len, plan))) as pool:
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"], "/usr/local/cuda/bin"])
        environment = {"CUDAARCHS": "native", "YOLORT_CACHE": cache} | dict(os.environ)
        environment |= {"PATH": path, "PYTHONUNBUFFERED": "1"}
        deadline = time.monotonic() + sum(max(step.seconds for step in stage) for stage in plan)
        for stage in plan:
            if stage is plan[-1]:
                stage = [step._replace(seconds=max(step.seconds, int(deadline - time.monotonic()))) for step in stage]
            outcomes += pool.map(lambda step: run_step(step, environment), stage)
    lines = ["# GPU check", "", "| step | outcome | seconds | last line |", "|---|---|---:|---|"]
    for one in outcomes:
        last = "".join(one.output.replace(f"{folder}/", "").strip().splitlines()[-1:])[:160].replace("|", "/")
        lines.append(f"| {one.name} | {one.verdict} | {one.seconds:.0f} | {last} |")
    for table in sorted(folder.glob("*/*.md")):
        if table.stat().st_mtime > began:  # not an earlier run's
            lines += ["", re.sub(r"(?m)^#", "##", table.read_text(encoding="utf-8"))]
    (folder / "gpu-check.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (folder / "gpu-check.log").write_text("".join(f"== {one.name}\n{one.output}\n" for one in outcomes), "utf-8")
    print(*lines, sep="\n")
    return not any(one.verdict.startswith("FAILED") for one in outcomes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "benchmarks/reports/gpu")
    destination = parser.parse_args().folder.resolve()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would the steps
    sys.exit(0 if check(stages(destination), destination) else 1)
