"""Runs the cmocka tests in this folder, each in a process of its own, with validation on."""

import re
import subprocess
from pathlib import Path

import pytest
from support.vulkan import assert_silent

FOLDER = Path(__file__).parent

# These compile no kernel, or only those of the smallest model. The rest wait for a full run.
QUICK = {
    "debian": """
        any_call_may_fail_with_resident_weights any_allocation_may_fail_while_streaming
        after_a_loss_ a_step_that_runs_out_ a_margin_ a_budget_ layers_that_were_asked_for_
        a_session_that_cannot_fit_ what_a_model_may_yet_take_ the_plan_holds_while_
        the_plan_holds_with_an_ a_run_on_the_cpu_ unloading_ a_library_ a_software_device_
        a_gpu_that_ streaming_needs_ unvalidated_ steady_generation_ an_upload_ sleep_gives_back_
        a_child_
    """,
    "conda": "a_margin_ the_plan_holds_while_ an_upload_ a_gpu_that_",
}
SANITIZED = ("any_allocation_may_fail_while_streaming", "after_a_loss_")

# These are long, and test tare's bookkeeping, which is the same on any driver.
ON_ONE_DRIVER = ("any_", "a_call_or_allocation_", "every_job_")


def case(driver, program, name):
    marks = [] if name.startswith(tuple(QUICK[driver].split())) else [pytest.mark.full]
    marks += [pytest.mark.sanitized] if name.startswith(SANITIZED) and not marks else []
    return pytest.param(driver, program, name, id=f"{driver}-{name}", marks=marks)


CASES = [
    case(driver, program, name)
    for driver in QUICK
    for program in ("faults", "placement", "registry", "running")
    for name in re.findall(r"GPU_TEST\((\w+)\)", (FOLDER / f"tool_{program}.c").read_text())
    if driver == "debian" or not name.startswith(ON_ONE_DRIVER)
]


def run(path, name, environment):
    result = subprocess.run(
        [path, name], env=environment, capture_output=True, text=True, timeout=1800
    )
    print(result.stdout[-4000:], result.stderr[-4000:])
    assert result.returncode == 0
    assert_silent(result)
    if "SKIPPED" in result.stdout:
        pytest.skip("this driver and compiler do not offer the path")
    assert f"OK ] {name}" in result.stdout


@pytest.mark.parametrize(("driver", "program", "name"), CASES, indirect=["driver"])
def test_case(driver, build_dir, program, name):
    environment = driver.environment(validate=not name.startswith("unvalidated"))
    run(build_dir / "tests" / f"backend_vulkan_{program}", name, environment)


@pytest.mark.parametrize("driver", ["debian"], indirect=True)
def test_the_shared_library_unloads_its_back_end_too(driver, build_dir):
    path = build_dir / "tests" / "backend_vulkan_registry_shared"
    imports = subprocess.run(["nm", "-Du", path], capture_output=True, text=True, check=True)
    assert "tare_backend_unload" in imports.stdout
    name = "unloading_is_refused_in_use_and_then_ends_the_drivers_threads"
    run(path, name, driver.environment())
