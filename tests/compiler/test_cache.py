"""Plans that are built on first use."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from yolort import YolortError
from yolort.compiler import build
from yolort.compiler.cache import plan_for
from yolort.core.plan import read_plan


@pytest.fixture
def builds(monkeypatch, tmp_path):
    monkeypatch.setenv("YOLORT_CACHE", str(tmp_path / "cache"))
    calls, real = [], build.build
    monkeypatch.setattr(build, "build", lambda *given, **options: calls.append(real(*given, **options)))
    return calls


def test_a_plan_is_returned_as_it_is(tiny_plan, tmp_path, builds):
    renamed = shutil.copy(tiny_plan, tmp_path / "renamed")
    for plan in tiny_plan, renamed, tmp_path / "missing.plan":
        assert plan_for(str(plan), "cpu") == plan
    assert not builds


def test_a_model_is_built_once_for_its_content(tiny_files, tmp_path, builds):
    cfg = shutil.copytree(tiny_files[0].parent, tmp_path / "copy") / "tiny.cfg"
    with ThreadPoolExecutor(3) as pool:
        (plan,) = set(pool.map(plan_for, [cfg, cfg, tiny_files[0]], ["cpu"] * 3))
    assert len(builds) == 1
    script = "import sys; from yolort.compiler.cache import plan_for; print(plan_for(sys.argv[1], 'cpu'))\n"
    script += "assert not {'torch', 'onnx'} & set(sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, cfg], text=True).strip() == str(plan)

    plan.write_bytes(plan.read_bytes()[:-9])
    assert read_plan(plan_for(cfg, "cpu")).info.spec.names == ("ant", "bee", "cat")
    cfg.with_suffix(".names").write_text("x\ny\nz\n")
    assert read_plan(plan_for(cfg, "cpu")).info.spec.names == ("x", "y", "z")


def test_an_unknown_name_is_refused(builds):
    with pytest.raises(YolortError, match="neither a file nor a built-in model"):
        plan_for("yolo-slowest", "cpu")
