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


def names_of(cfg, names=None):
    return read_plan(plan_for(cfg, "cpu", names)).info.spec.names


def test_equal_models_keep_their_own_names(tiny_files, tmp_path, builds):
    for language, names in ("en", "a\nb\nc"), ("de", "x\ny\nz"):
        for file in tiny_files[:2]:
            shutil.copy(file, tmp_path / f"{language}{file.suffix}")
        (tmp_path / f"{language}.names").write_text(names)
    assert names_of(tmp_path / "en.cfg") == ("a", "b", "c")
    assert names_of(tmp_path / "de.cfg") == ("x", "y", "z")
    assert names_of(tmp_path / "de.cfg", tmp_path / "en.names") == ("a", "b", "c")
    assert names_of(tmp_path / "de.cfg", ["p", "q", "r"]) == ("p", "q", "r")


def test_a_plan_of_a_file_that_changed_during_the_build_is_not_kept(tiny_files, tmp_path, builds, monkeypatch):
    cfg = shutil.copytree(tiny_files[0].parent, tmp_path / "copy") / "tiny.cfg"
    names = cfg.with_suffix(".names")
    original = names.read_text()
    counted_build = build.build

    def build_while_changed(*given, **options):
        monkeypatch.setattr(build, "build", counted_build)
        names.write_text("x\ny\nz\n")
        counted_build(*given, **options)
        names.write_text(original)

    monkeypatch.setattr(build, "build", build_while_changed)
    assert names_of(cfg) == ("ant", "bee", "cat")
    assert len(builds) == 2


def test_the_key_covers_the_instruction_set_and_yolorts_own_build(tiny_files, tmp_path, builds, monkeypatch):
    monkeypatch.delenv("YOLORT_MAX_ISA", raising=False)
    plans = {plan_for(tiny_files[0], "cpu")}
    monkeypatch.setenv("YOLORT_MAX_ISA", "avx2")
    plans.add(plan_for(tiny_files[0], "cpu"))
    (tmp_path / "other.so").write_bytes(b"another build")
    monkeypatch.setattr("yolort._C.__file__", str(tmp_path / "other.so"))
    plans.add(plan_for(tiny_files[0], "cpu"))
    assert len(plans) == 3


def test_names_are_refused_for_a_plan(tiny_plan):
    with pytest.raises(YolortError, match="has its own class names"):
        plan_for(tiny_plan, "cpu", ["x", "y", "z"])


def test_an_unknown_name_is_refused(builds):
    with pytest.raises(YolortError, match="neither a file nor a built-in model"):
        plan_for("yolo-slowest", "cpu")
