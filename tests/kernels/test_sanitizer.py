import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("tool", "program"),
    [
        *((tool, "every_kernel") for tool in ("memcheck", "racecheck", "synccheck")),
        ("memcheck", "stress 320"),
    ],
)
def test_the_kernels_are_clean(tool, program):
    if shutil.which("compute-sanitizer") is None:
        pytest.skip("compute-sanitizer is not installed")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    command += ["--report-api-errors", "no", sys.executable, "-m"]
    command += f"tests.support.{program}".split()
    # Without the caching allocator, each tensor's end is the end of an allocation.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"[1-9]\d+ operator calls", done.stdout)
    assert re.search(r"SUMMARY: 0 (errors|hazards)", done.stdout)
