"""Runs the cmocka tests in this folder for CUDA and for HIP, each in a process of its own."""

import os
import re
import subprocess
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent

FULL = (
    "any_call_may_fail_with_some_",
    "any_call_may_fail_with_an_",
    "any_call_may_fail_while_a_",
    "after_its_worker_dies",
    "any_call_may_fail_during_",
)
SANITIZED = ("whole_models_", "any_call_may_fail_while_streaming")

# The two back ends share their code, so the quick run gives HIP what differs.
QUICK_FOR_HIP = ("any_call_may_fail_with_res", "the_hosts_context_", "only_hip_", "falls_back_")


def case(backend, program, name):
    is_quick = name.startswith(QUICK_FOR_HIP) if backend == "hip" else not name.startswith(FULL)
    marks = [] if is_quick else [pytest.mark.full]
    marks += [pytest.mark.sanitized] if backend == "cuda" and name.startswith(SANITIZED) else []
    return pytest.param(backend, program, name, id=f"{backend}-{name}", marks=marks)


CASES = [
    case(backend, program, name)
    for backend in ("cuda", "hip")
    for program in ("faults", "lifecycle", "pictures")
    for name in re.findall(r"GPU_TEST\((\w+)\)", (FOLDER / f"tool_{program}.c").read_text())
    if backend == "cuda" or "_cuda_" not in name
]


@pytest.fixture
def run(build_dir, cuda_standin):
    def run_one(backend, program, name, environment=os.environ):
        cuda_standin(backend)
        command = [build_dir / "tests" / f"backend_cuda_{program}", backend, name]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert f"OK ] {name}" in result.stdout

    return run_one


@pytest.mark.parametrize(("backend", "program", "name"), CASES)
def test_case(run, backend, program, name):
    run(backend, program, name)


@pytest.mark.parametrize("driver", ["debian"], indirect=True)
@pytest.mark.parametrize(
    ("backend", "name"),
    [
        ("cuda", "falls_back_from_an_old_cuda_driver"),
        ("hip", "falls_back_from_a_card_that_has_no_kernels"),
    ],
)
def test_vulkan_takes_over(run, build_dir, driver, backend, name):
    vulkan = {"VULKAN_STANDIN": str(build_dir / "tests" / "libstandin.so")}
    environment = driver.environment(validate=False) | vulkan | {"TARE_STANDIN": "kind=discrete"}
    run(backend, "lifecycle", name, environment)
