"""Finds an nvcc that works on this machine, or says why there is none. CMake and the build backend both ask it.

Run as a script, it prints JSON: "nvcc" and "host_compiler", or "reason" and "remedy".
"""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

OLDEST = 12, 0
TOOLKITS = Path("/usr/local")
_KERNEL = "#include <cuda_fp16.h>\n#include <string>\n__global__ void kernel() {}\n"


def driver_major() -> int | None:
    """The major version of the newest CUDA that the NVIDIA driver runs, if there is a driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000 or None


def _run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def _version(nvcc: Path) -> tuple[int, int]:
    match = re.search(r"release (\d+)\.(\d+)", _run(nvcc, "--version").stdout)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def _compilers_in(folders: list[Path]) -> list[Path]:
    return list(dict.fromkeys(folder / "nvcc" for folder in folders if shutil.which("nvcc", path=folder)))


def installed_compilers() -> list[Path]:
    """NVIDIA's compiler wheels first, since they are there only on purpose; then every other nvcc, newest first."""
    folders = [*map(Path, os.get_exec_path()), *sorted(TOOLKITS.glob("cuda*/bin"))]
    folders += [Path(os.environ[name], "bin") for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    wheels = _compilers_in([Path(entry, "nvidia/cu13/bin") for entry in sys.path])
    return wheels + sorted(_compilers_in(folders), key=_version, reverse=True)


def _host_compilers() -> list[str]:
    """The one that the user named; or nvcc's default, and then each numbered g++, which may be old enough for it."""
    if named := os.environ.get("CUDAHOSTCXX"):
        return [named]
    return ["", *filter(None, (shutil.which(f"g++-{major}") for major in range(20, 8, -1)))]


def _compile_error(nvcc: Path, host_compiler: str) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "probe.cu")).write_text(_KERNEL)
        host = ["-ccbin", host_compiler] if host_compiler else []
        done = _run(nvcc, *host, "-std=c++17", "-arch=sm_75", "-c", source, "-o", source.with_suffix(".o"))
    lines = done.stderr.strip().splitlines() or [f"status {done.returncode}"]
    error = next((line for line in lines if "error" in line), lines[0])
    return error.rpartition("error")[2].strip(": ")[:200] if done.returncode else None


def _diagnosis(name: str, error: str, driver: int | None) -> dict[str, str]:
    """A new glibc declares functions that CUDA declares too, such as rsqrt and cospi. No other g++ mends that."""
    if "exception specification is incompatible" not in error:
        remedy = "install a g++ that this nvcc supports, as with `apt install g++-12`"
        return {"reason": f"{name} cannot compile with this C++ compiler ({error})", "remedy": remedy}
    remedy = "update the NVIDIA driver to one for CUDA 13" if driver and driver < 13 else "install nvcc 13.2 or later"
    return {"reason": f"the headers of {name} clash with this system's newer glibc ({error})", "remedy": remedy}


def choose(compilers: list[Path], driver: int | None) -> dict[str, str]:
    """The first of `compilers` that compiles a kernel for this driver, or what is wrong with the best of them."""
    unfit, failed = [], []
    for nvcc in compilers:
        version = _version(nvcc)
        name = "nvcc {}.{}".format(*version)
        if version < OLDEST:
            unfit.append({"reason": f"{name} is older than 12.0", "remedy": ""})
        elif driver and version[0] > driver:
            unfit.append({"reason": f"{name} is too new for the driver, which runs CUDA {driver}", "remedy": ""})
        else:
            for host_compiler in _host_compilers():
                if not (error := _compile_error(nvcc, host_compiler)):
                    return {"nvcc": str(nvcc), "host_compiler": host_compiler}
                failed.append(_diagnosis(name, error, driver))
    return [*failed, *unfit, {"reason": "no nvcc was found", "remedy": ""}][0]


def find(named: str = "") -> dict[str, str]:
    """A compiler that the user names is the only one tried, and may be for another machine's driver."""
    if named := named or os.environ.get("CUDACXX", ""):
        found = shutil.which(named)
        return choose([Path(found)] if found else [], None)
    return choose(installed_compilers(), driver_major())


if __name__ == "__main__":
    print(json.dumps(find(*sys.argv[1:])))
