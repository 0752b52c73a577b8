"""`yolort doctor`."""

import platform
from typing import NamedTuple

import yolort
from yolort.cli.common import JsonOption, check_json_file, report, table
from yolort.common.extras import install_command


class Finding(NamedTuple):
    name: str
    available: bool
    detail: str
    remedy: str = ""


def findings() -> list[Finding]:
    from yolort import _C
    from yolort.backends.tensorrt import libraries as tensorrt
    from yolort.core import devices
    from yolort.core.installation import reinstall_command, version_of

    def finding(name: str, detail: str, obstacle: devices.Obstacle | None) -> Finding:
        return Finding(name, False, *obstacle) if obstacle else Finding(name, True, detail)

    gpus, no_gpu = devices.usable_gpus()
    found = [
        finding("yolort", f"{yolort.__version__}, Python {platform.python_version()}, {platform.machine()}", None),
        finding("CUDA kernels", f"CUDA {_C.CUDA_VERSION}, for {_C.CUDA_ARCHITECTURES}", devices.kernels_obstacle()),
        finding("GPU", ", ".join(f"cuda:{gpu.number} {gpu}" for gpu in gpus), no_gpu),
    ]
    for name, package, remedy in (
        ("torch", "torch", install_command("full")),
        ("OpenVINO", "openvino", "pip install openvino"),
        ("PyAV", "av", install_command("video")),
        ("pillow-heif", "pillow-heif", install_command("heic")),
    ):
        version = version_of(package)
        found.append(Finding(name, bool(version), version or "not installed", remedy))
    for runtime, title in tensorrt.TITLES.items():
        obstacle = tensorrt.obstacle(runtime, gpus[0] if gpus else None)
        found.append(finding(title, tensorrt.installed_version(runtime) or "installed", obstacle))
    found.append(_plugins(tensorrt.installed_version(tensorrt.FULL), reinstall_command()))
    return found


def _plugins(tensorrt: str | None, reinstall: str) -> Finding:
    from yolort.backends.tensorrt.plugin_library import LIBRARY, plugins_major, why_no_plugins

    major = plugins_major()
    fits = major is not None and not (tensorrt and why_no_plugins(tensorrt))
    detail = f"{LIBRARY}, for TensorRT {major}" if major else "not built: that takes nvcc and TensorRT's headers"
    branch = f"release/{tensorrt.partition('.')[0]}.{3 if tensorrt.startswith('10.') else 0}" if tensorrt else "main"
    headers = f"git clone --depth 1 --branch {branch} https://github.com/NVIDIA/TensorRT"
    return Finding("TensorRT plugins", fits, detail, f'{headers} && TENSORRT_ROOT="$PWD/TensorRT" {reinstall}')


def command(json_file: JsonOption = None) -> None:
    """Say what was built, what is available, and how to get what is missing."""
    from yolort.backends.table import choose_backend

    check_json_file(json_file)
    found = [one._replace(remedy="") if one.available else one for one in findings()]
    choice = choose_backend("auto", None)
    rows = []
    for finding in found:
        rows.append((finding.name, "yes" if finding.available else "no", finding.detail))
        rows += [("", "", f"to get it: {finding.remedy}")] if finding.remedy else []
    text = f"{table(rows)}\n\n`yolort build` picks the {choice.backend.name} backend, {choice.reason}."
    report(json_file, {"checks": [finding._asdict() for finding in found], "backend": choice.backend.name}, text)
