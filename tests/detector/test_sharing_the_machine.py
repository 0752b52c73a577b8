"""Threads, forks and memory: a Detector is not alone on its machine."""

import functools
import itertools
import os
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
from support.models import arrays, assert_same_boxes
from support.processes import in_a_fork

import yolort
from yolort import Detector, YolortError
from yolort.backends import host_engine as cpu
from yolort.backends.cpu import CpuBackend
from yolort.core import threads as hardware
from yolort.core.plan import read_plan
from yolort.images import builtin_images

PICTURES = builtin_images()


@pytest.mark.parametrize(
    ("files", "quotas"),
    [
        ({}, []),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, []),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "150000 100000"}, [1.5]),
        ({"proc/self/cgroup": "0::/pod/box", "sys/fs/cgroup/pod/cpu.max": "300000 100000"}, [3]),
        (
            {
                "proc/self/cgroup": "5:memory:/a\n4:cpu,cpuacct:/docker/a",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "200000",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            [2],
        ),
    ],
)
def test_a_containers_quota_is_read(files, quotas, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert hardware._cpu_quotas(tmp_path) == quotas


@pytest.mark.parametrize(("quotas", "cores"), [([], 8), ([2.5, 4], 2), ([0.2], 1), ([64], 8)])
def test_the_default_is_within_affinity_and_quota(quotas, cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    monkeypatch.setattr(hardware, "_cpu_quotas", lambda root: quotas)
    assert hardware.thread_count(None) == cores


@pytest.mark.parametrize("threads", [0, -1, 1.5, "two"])
def test_a_thread_count_that_is_none(threads, tiny_plan):
    with pytest.raises(YolortError, match="threads is"):
        Detector(tiny_plan, threads=threads)


def test_one_thread_is_what_openvino_gets(tiny_plan, monkeypatch):
    plan = read_plan(tiny_plan)
    monkeypatch.setattr("yolort._C.instruction_sets", list)
    (bind,) = CpuBackend().open_network(plan, 1).lanes
    compiled = bind(plan.info.spec.size).run.args[0][0].get_compiled_model()
    assert compiled.get_property("INFERENCE_NUM_THREADS") == 1


@pytest.mark.parametrize("threads", [1, 3])
def test_the_kernels_start_no_more_threads_than_asked_and_sleep_between_frames(threads, tiny_plan):
    code = """import pathlib, sys, time, numpy, yolort
def tasks(): return set(pathlib.Path("/proc/self/task").iterdir())
opened, before = yolort.Detector, tasks()
detector = opened(sys.argv[1], threads=int(sys.argv[2]))
detector(numpy.zeros((9, 9, 3), "uint8"))
while any("(running)" in (task / "status").read_text() for task in tasks() - before): time.sleep(0.01)
print(len(tasks() - before), *sorted({"openvino", "onnx", "torch"} & set(sys.modules)))"""
    printed = subprocess.check_output([sys.executable, "-c", code, tiny_plan, str(threads)], text=True, timeout=60)
    assert printed.split() == [str(threads - 1)]


@pytest.fixture(params=[[1.0, 2.0], [2.0, 1.0]], ids=["own kernels", "OpenVINO"])
def each_executor(request, monkeypatch):
    monkeypatch.setattr("yolort.backends.cpu.is_unmeasured", lambda: True)
    monkeypatch.setattr("yolort.backends.cpu.median_latencies", lambda networks, info: request.param)


@pytest.mark.slow
@pytest.mark.usefixtures("each_executor")
@pytest.mark.parametrize("batch", [1, 2])
def test_a_forked_worker_uses_its_parents_detector_or_opens_its_own(batch, tiny_files, tmp_path):
    yolort.build(plan := tmp_path / "e.plan", tiny_files[0], backend="cpu", precision="fp32", batch=batch)
    with Detector(plan, conf=0.05) as detector:
        wanted = detector(PICTURES)
        for in_worker in (lambda: detector), (lambda: Detector(plan, conf=0.05)):
            found = in_a_fork(lambda opened=in_worker: list(map(arrays, opened()(PICTURES))))
            for one, other in zip(found, wanted, strict=True):
                assert_same_boxes(one, other)


@pytest.mark.usefixtures("each_executor")
def test_a_fork_that_ends_by_itself_does_not_hang(tiny_files, tmp_path):
    yolort.build(plan := tmp_path / "e.plan", tiny_files[0], backend="cpu", precision="fp32")
    code = """import os, sys, numpy, yolort
detector, frames = yolort.Detector(sys.argv[1]), numpy.zeros((3, 9, 9, 3), "uint8")
detector(frames)
print(len(detector(frames)) if not os.fork() else os.wait()[1])"""
    assert subprocess.check_output([sys.executable, "-c", code, plan], text=True, timeout=60).split() == ["3", "0"]


def test_closing_during_a_batch_call_is_a_yolort_error(tiny_plan, monkeypatch):
    detector, each = Detector(tiny_plan), cpu.HostEngine._each

    def closed_by_another_thread(*given):
        (closer := threading.Thread(target=detector.close)).start()
        closer.join()
        return each(*given)

    monkeypatch.setattr(cpu.HostEngine, "_each", closed_by_another_thread)
    with pytest.raises(YolortError, match="closed"):
        detector(PICTURES)


def test_a_long_list_of_files_is_never_all_in_memory(tiny_plan, monkeypatch):
    alive, most = weakref.WeakValueDictionary(), []

    def read(path, choose_factor, bits):
        alive[object()] = pixels = np.zeros((1080, 1920, 3), np.uint8)
        most.append(len(alive))
        return pixels, 1, b""

    monkeypatch.setattr("yolort.images.read_reduced", read)
    assert len(Detector(tiny_plan)(["photo.jpg"] * 100)) == 100
    assert max(most) < 30


def test_ctrl_c_anywhere_in_the_engine_loses_no_lane(tiny_plan):
    frame = np.zeros((9, 9, 3), np.uint8)

    def interrupt(calls, at, stack, event, argument):
        """Python raises it where a call into C returns."""
        if event == "c_return" and stack.f_code.co_filename.endswith("engine.py") and next(calls) == at:
            raise KeyboardInterrupt

    with Detector(tiny_plan) as detector:
        for at in itertools.count():
            sys.setprofile(functools.partial(interrupt, itertools.count(), at))
            try:
                detector(frame)
                break
            except KeyboardInterrupt:
                assert not any(lane.lock.locked() for lane in detector.engine._lanes)
            finally:
                sys.setprofile(None)
    assert at > 2
