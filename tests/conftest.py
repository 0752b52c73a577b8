import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

import yolort
from yolort.cli import main
from yolort.core.devices import why_no_gpu

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail the GPU tests that would skip for want of one")


def pytest_ignore_collect(collection_path, config):
    """A GPU machine may lack OpenVINO, PyAV and the like, so only the files that can hold GPU tests are imported."""
    on_a_real_gpu = config.getoption("--require-gpu") and not config.pluginmanager.has_plugin("simulated_gpu")
    if on_a_real_gpu and collection_path.match("test_*.py"):
        sources = collection_path, *collection_path.parent.glob("conftest.py")
        if not any("mark.gpu" in path.read_text("utf-8") for path in sources):
            return True
    return None


def pytest_collection_modifyitems(config, items):
    """The tests of the simulated GPU are run by tests/project/test_simulated_gpu.py, in a process that has one."""
    if not config.pluginmanager.has_plugin("simulated_gpu"):
        items[:] = [item for item in items if not item.get_closest_marker("simulated")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        (pytest.fail if item.config.getoption("--require-gpu") else pytest.skip)(f"no GPU: {reason.reason}")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLORT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def own_kernels_win():
    """So that no test depends on a timing. tests/backends/test_cpu_executors.py covers the choice, and OpenVINO."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("yolort.backends.cpu.is_unmeasured", lambda: False)
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of public test data."""
    if not os.environ.get("YOLORT_TEST_DATA"):
        pytest.skip("YOLORT_TEST_DATA does not name the folder of public test data")
    return Path(os.environ["YOLORT_TEST_DATA"]).resolve()


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run a yolort command in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def tiny_files(tmp_path_factory):
    """The cfg and seeded weights of a 64x64 model with three classes."""
    from support.models import TINY_CFG

    from benchmarks.seeded import seeded_model
    from yolort.models.darknet.weights import write_weights

    folder = tmp_path_factory.mktemp("tiny")
    (cfg := folder / "tiny.cfg").write_text(TINY_CFG)
    (folder / "tiny.names").write_text("ant\nbee\ncat\n")
    write_weights(seeded_model(cfg, classes=3).network, folder / "tiny.weights")
    return cfg, folder / "tiny.weights"


def _cpu_plan(folder, cfg):
    yolort.build(folder / "engine.plan", cfg, backend="cpu", precision="fp32")
    return folder / "engine.plan"


@pytest.fixture(scope="session")
def tiny_plan(tmp_path_factory, tiny_files):
    return _cpu_plan(tmp_path_factory.mktemp("tiny plan"), tiny_files[0])


@pytest.fixture(scope="session")
def fastest_plan(tmp_path_factory, data):
    return _cpu_plan(tmp_path_factory.mktemp("fastest"), data / "models/yolo-fastest/yolo-fastest-1.1.cfg")


def pytest_sessionfinish(session):
    assert not sys.modules.get("openvino_telemetry"), "a test imported OpenVINO directly, which reports usage"
