"""scikit-build-core's backend, which also brings NVIDIA's compiler to a machine that has a driver and no nvcc."""

import os
import platform
from typing import Any

import find_nvcc
from scikit_build_core import build
from scikit_build_core.build import (
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

WHEELS_CUDA = 13  # NVIDIA's wheels for CUDA 12 have no nvcc
GLIBC_WITH_RSQRT = [2, 42]


def compiler_wheels() -> str:
    """The oldest release that compiles here, since a driver cannot read the PTX of a newer release than its own.

    Before 13.2, CUDA's declaration of rsqrt clashes with glibc's.
    """
    library, version = platform.libc_ver()
    has_rsqrt = library == "glibc" and [int(part) for part in version.split(".")[:2]] >= GLIBC_WITH_RSQRT
    return f"cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]=={WHEELS_CUDA}.{2 if has_rsqrt else 0}.*"


def compiler_requirements(settings: dict[str, Any] | None) -> list[str]:
    if os.environ.get("YOLORT_CUDA") == "wheels":
        return [compiler_wheels()]
    turned_off = (settings or {}).get("cmake.define.YOLORT_CUDA") == "OFF"
    turned_off |= "YOLORT_CUDA=OFF" in os.environ.get("SKBUILD_CMAKE_DEFINE", "")
    if turned_off or (find_nvcc.driver_major() or 0) < WHEELS_CUDA or "nvcc" in find_nvcc.find():
        return []
    return [compiler_wheels()]


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return [*build.get_requires_for_build_wheel(config_settings), *compiler_requirements(config_settings)]


def get_requires_for_build_editable(config_settings: dict[str, Any] | None = None) -> list[str]:
    return [*build.get_requires_for_build_editable(config_settings), *compiler_requirements(config_settings)]
