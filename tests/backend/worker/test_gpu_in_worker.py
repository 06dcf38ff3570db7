"""Runs each test of tool_gpu.c in a process of its own, which has not yet seen a driver."""

import re
import subprocess
from pathlib import Path

import pytest
from support.vulkan import assert_silent

NAMES = re.findall(r"TEST\((\w+)\)", Path(__file__).with_name("tool_gpu.c").read_text())
SLOW = {"experts_on_the_cpu_agree", "a_device_that_passes_its_check_is_used"}


def cases():
    for driver in ("debian", "conda"):
        for name in NAMES:
            is_quick = name not in SLOW and driver == "debian"
            yield pytest.param(driver, name, marks=() if is_quick else pytest.mark.full)


@pytest.mark.parametrize(("driver", "name"), list(cases()), indirect=["driver"])
def test_case(driver, build_dir, name):
    folder = build_dir / "tests"
    command = [folder / "backend_worker_gpu", name, folder / "libstandin.so"]
    result = subprocess.run(
        command, env=driver.environment(), capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    assert f"OK ] {name}" in result.stdout
    assert_silent(result)
