"""The other tests take the validation layer's silence for approval, so show that it can speak."""

import subprocess

import pytest
from support.vulkan import assert_silent


@pytest.fixture
def misuse(build_dir, driver):
    def run(fault, **options):
        command = [build_dir / "tests" / "backend_vulkan_misuse", fault]
        environment = driver.environment(**options)
        return subprocess.run(command, env=environment, capture_output=True, timeout=60, check=True)

    return run


@pytest.mark.parametrize(
    "fault, complaint",
    [
        ("leak", "VUID-vkDestroyDevice"),
        ("hazard", "SYNC-HAZARD-WRITE-AFTER-WRITE"),
        ("hazard-between-submissions", "SYNC-HAZARD-WRITE-AFTER-WRITE"),
    ],
)
def test_a_planted_violation_is_heard(misuse, fault, complaint):
    with pytest.raises(AssertionError, match=complaint):
        assert_silent(misuse(fault))


@pytest.mark.sanitized
@pytest.mark.parametrize("vector_width", [128, 512])
def test_a_lawful_program_is_silent_at_the_subgroup_size_asked_for(misuse, vector_width):
    result = misuse("none", vector_width=vector_width)
    assert_silent(result)
    assert result.stdout.decode() == f"subgroups of {vector_width // 32}\n"
