"""The install's choice of compiler, on machines made of stand-in programs. No install fails for want of one."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.native import ROOT, cmake

FAKE_NVCC = """#!/bin/sh
case "$*" in
  --version) echo "Cuda compilation tools, release {version}, V{version}.1" ;;
  *{needs}*) ;;
  *) echo "host_config.h:132:2: error: unsupported GNU version!" >&2; exit 1 ;;
esac
"""


@pytest.fixture
def backend(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "cmake")
    for name in "CUDACXX", "CUDAHOSTCXX", "CUDA_HOME", "CUDA_PATH", "YOLORT_CUDA", "SKBUILD_CMAKE_DEFINE":
        monkeypatch.delenv(name, raising=False)
    import build_backend

    return build_backend


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def nvcc(folder, version, needs=""):
    """`needs` is a host compiler without which it fails."""
    return program(folder / version / "nvcc", FAKE_NVCC.format(version=version, needs=needs))


@pytest.mark.parametrize(
    ("driver", "compilers", "outcome", "wheels"),
    [
        (None, {}, "no nvcc was found", False),
        (13, {}, "no nvcc was found", True),
        (12, {}, "no nvcc was found", False),
        (13, {"12.6": ""}, "12.6", False),
        (13, {"11.5": "", "13.0": "", "12.6": ""}, "13.0", False),  # an old one on the PATH hides nothing
        (13, {"11.5": ""}, "nvcc 11.5 is older than 12.0", True),
        (12, {"13.0": "", "12.6": ""}, "12.6", False),
        (12, {"13.0": ""}, "nvcc 13.0 is too new for the driver, which runs CUDA 12", False),
        (12, {"12.0": "g++-11"}, "12.0", False),
        (12, {"12.0": "g++-5"}, "nvcc 12.0 cannot compile with this C++ compiler (unsupported GNU version!)", False),
        (13, {"12.0": "g++-5"}, "nvcc 12.0 cannot compile with this C++ compiler (unsupported GNU version!)", True),
    ],
)
def test_the_compiler_that_a_machine_gets(driver, compilers, outcome, wheels, backend, tmp_path, monkeypatch):
    folders = [nvcc(tmp_path, version, needs).parent for version, needs in compilers.items()]
    folders.append(program(tmp_path / "bin/g++-11", "").parent)
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    monkeypatch.setattr(backend.find_nvcc, "driver_major", lambda: driver)
    monkeypatch.setattr(backend.find_nvcc, "TOOLKITS", tmp_path / "none")
    found = backend.find_nvcc.find()
    assert (found.get("reason") or found["nvcc"].split("/")[-2]) == outcome
    assert backend.compiler_requirements(None) == ([backend.compiler_wheels()] if wheels else [])
    assert backend.compiler_requirements({"cmake.define.YOLORT_CUDA": "OFF"}) == []


@pytest.mark.parametrize(
    ("libc", "release"),
    [(("glibc", "2.9"), "13.0"), (("glibc", "2.41"), "13.0"), (("glibc", "2.42"), "13.2"), (("", ""), "13.0")],
)
def test_the_compiler_wheels_suit_the_glibc(libc, release, backend, monkeypatch):
    monkeypatch.setattr("platform.libc_ver", lambda: libc)
    assert backend.compiler_wheels().endswith(f"=={release}.*")


@pytest.mark.parametrize(("driver", "remedy"), [(13, "nvcc 13.2 or later"), (12, "driver to one for CUDA 13")])
def test_a_clash_with_glibc_is_not_blamed_on_the_cpp_compiler(driver, remedy, backend, tmp_path):
    clash = "exception specification is incompatible with that of previous function rsqrt"
    script = FAKE_NVCC.format(version="12.8", needs="g++-5").replace("unsupported GNU version!", clash)
    found = backend.find_nvcc.choose([program(tmp_path / "nvcc", script)], driver)
    assert found["reason"] == f"the headers of nvcc 12.8 clash with this system's newer glibc ({clash})"
    assert remedy in found["remedy"]


def test_the_driver_is_asked_for_its_version(tmp_path):
    source = program(tmp_path / "driver.c", "int cuDriverGetVersion(int* v) { *v = 12040; return 0; }")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "libcuda.so.1"], check=True)
    code = "import find_nvcc, yolort.core.driver as d; print(find_nvcc.driver_major(), *d.cuda_version())"
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(ROOT / "cmake")}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "12 12 4\n"


def test_cmake_builds_for_the_cpu_and_keeps_the_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDACXX", str(nvcc(tmp_path, "12.0", "g++-5")))
    configure = "-S", ROOT, "-B", tmp_path / "build", "-G", "Ninja", f"-DPython_EXECUTABLE={sys.executable}"
    cmake(*configure)
    assert "unsupported GNU version" in json.loads((tmp_path / "build/no-cuda.json").read_text())["reason"]
    shutil.rmtree(tmp_path / "build")
    with pytest.raises(AssertionError, match=r"YOLORT_CUDA is ON, but nvcc 12\.0 cannot compile"):
        cmake(*configure, "-DYOLORT_CUDA=ON")
