"""No test drops out unnoticed, in CI or in the GPU check."""

import os
import subprocess
import sys

import pytest
from support.native import ROOT
from support.processes import without_modules

pytestmark = pytest.mark.slow
ENVIRONMENT = os.environ | {"PYTEST_ADDOPTS": "-q -p no:cacheprovider"}


@pytest.mark.parametrize(
    ("source", "unlisted"),
    [
        ("", None),
        ("def test_b(): pytest.skip('there is no GPU: or anything else')", "anything else"),
        ("pytest.importorskip('absent_module')", "absent_module"),
    ],
)
def test_only_listed_skips_pass(source, unlisted, tmp_path):
    (tmp_path / "test_a.py").write_text("import pytest\ndef test_a(): pytest.skip('no GPU: no driver')")
    (tmp_path / "test_b.py").write_text(f"import pytest\n{source}")
    subprocess.run([sys.executable, "-m", "pytest", "--junitxml", "a.xml"], cwd=tmp_path, env=ENVIRONMENT, check=True)
    command = [sys.executable, ROOT / ".ci/check_skips.py", "a.xml", "a GPU", "no GPU: .*", "headers", "no headers"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    gpu, headers, *errors = done.stdout.splitlines()
    assert (gpu.strip(), headers.strip()) == ("1 skipped: a GPU", "0 skipped: headers")
    assert (done.returncode, [unlisted in error for error in errors]) == ((1, [True]) if unlisted else (0, []))


def test_the_gpu_check_collects_every_gpu_test_without_the_packages_that_a_gpu_machine_may_lack():
    def collected(absent, *options):
        code = without_modules(*absent) + "import pytest; sys.exit(pytest.main())"
        command = [sys.executable, "-c", code, "--collect-only", "-m", "gpu", *options]
        done = subprocess.run(command, cwd=ROOT, env=ENVIRONMENT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:]
        return [line for line in done.stdout.splitlines() if "::" in line]

    every = collected([])
    assert len(every) > 100
    assert collected(["openvino", "av", "pycocotools", "pillow_heif", "m3u8"], "--require-gpu") == every
