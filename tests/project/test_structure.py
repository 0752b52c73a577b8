"""The shape of the package: which way its imports go, and what they may bring in."""

import graphlib
import shutil
import subprocess
import sys

import grimp
from support.native import ROOT

from yolort import _C
from yolort.backends.table import BACKENDS


def test_no_module_imports_itself_by_any_path():
    """Imports inside functions and for type checkers count too. `lint-imports` checks the order of the packages."""
    graph = grimp.build_graph("yolort", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 150


WITHOUT_TORCH = """
import importlib, pkgutil, sys
for name in "torch", "torchvision", "timm", "onnx", "cv2", "matplotlib":
    sys.modules[name] = None
import numpy, yolort, yolort.core
for module in pkgutil.walk_packages(yolort.core.__path__, "yolort.core."):
    importlib.import_module(module.name)
assert len(yolort.Detector(sys.argv[1], conf=0.01)(numpy.zeros((9, 9, 3), "uint8")))
from yolort.verification.verify import verify
assert verify(sys.argv[1])["agreeing"] == 150
"""


def test_the_core_the_detector_and_the_cpu_backend_need_no_torch(tiny_plan):
    done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH, tiny_plan], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_no_code_compares_a_backends_name():
    names = "|".join({backend.name for backend in BACKENDS})
    comparison = rf'backend(\.name)? (==|!=|in|not in) \(?"({names})"'
    found = subprocess.run(["grep", "-rnE", "--include=*.py", comparison, ROOT / "yolort"], capture_output=True)
    assert (found.returncode, found.stdout) == (1, b"")


def test_a_checkout_refuses_a_module_compiled_from_other_sources(tmp_path):
    for folder in "yolort", "csrc", "python":
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in _C.__file__, _C.__file__.rpartition("/")[0] + "/sources.sha256":
        shutil.copy(name, tmp_path / "yolort")
    command = [sys.executable, "-c", "import yolort"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
    (tmp_path / "csrc/cpu/nms.cpp").write_text("// edited")
    assert "compiled from other C++" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
