"""scripts/gpu-check, on a software driver and on the stand-in for a faulty GPU."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from gguf import GGUFReader, dequantize
from gpu_check.command import TINY
from model_maker.plain_gguf import write_plain_gguf
from model_maker.shape import tensors_of
from support.vulkan import drivers

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "gpu-check"


@pytest.fixture
def check(build_dir, tmp_path):
    """Returns the exit status and the report. Python is given none of its installed packages."""

    def run(*arguments, environment=None):
        command = [sys.executable, "-S", SCRIPT, "--build", build_dir, *arguments]
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=700
        )
        assert "Traceback" not in result.stderr
        assert [path.name for path in tmp_path.glob("*gpu-check*")] == ["gpu-check.md"]
        return result.returncode, (tmp_path / "gpu-check.md").read_text("utf-8")

    return run


@pytest.fixture
def lavapipe(vulkan_built):
    if not drivers():
        pytest.skip("no lavapipe is installed; see scripts/setup")
    return drivers()[-1].environment(validate=False)


@pytest.fixture
def faulty_gpu(build_dir, check, lavapipe):
    def run(fault):
        library = build_dir / "tests" / "libstandin.so"
        environment = lavapipe | {"TARE_STANDIN": f"kind=discrete {fault}"}
        return check("--quick", "--vulkan-library", library, environment=environment)

    return run


def results(report):
    return dict(re.findall(r"^\| ([^|]+) \| (passed|FAILED|not run) \|", report, re.MULTILINE))


def test_the_models_have_the_weights_that_were_asked_for(tmp_path):
    write_plain_gguf(tmp_path / "plain.gguf", TINY)
    read = GGUFReader(tmp_path / "plain.gguf").tensors
    for found, wanted in zip(read, tensors_of(TINY), strict=True):
        values = dequantize(found.data, found.tensor_type)
        assert (found.name, values.shape) == (wanted.name, wanted.sizes)
        assert values.mean() == pytest.approx(wanted.mean, abs=wanted.spread / 3)
        assert values.std() == pytest.approx(wanted.spread, rel=0.25)


@pytest.mark.full
def test_a_sound_device_passes_every_part(check, lavapipe, models):
    flags = ["--quick", "--device", "vulkan0", "-m", models / "tiny-qwen3moe.gguf"]
    status, report = check(*flags, environment=lavapipe)
    assert (status, set(results(report).values())) == (0, {"passed"}), report
    assert {"sleep and wake", "tare audit", "full", "partial", "streamed"} <= set(results(report))
    assert re.search(r"without .*integer-dot, subgroups \| passed \| \d+ \| 1 \| 0 \|", report)
    for text in ("**PASSED", "llvmpipe", "tiny-qwen3moe.gguf", "llama-bench: none was named"):
        assert text in report


@pytest.mark.full
def test_a_path_that_computes_wrongly_is_named(faulty_gpu):
    status, report = faulty_gpu("broken=subgroups hide=VK_KHR_cooperative_matrix")
    found = results(report)
    assert (status, found["the check at opening"]) == (1, "FAILED"), report
    assert (found["with every path"], found["without subgroups"]) == ("FAILED", "passed")
    assert "will not use them: subgroups" in report


def test_a_lost_device_fails_each_part_with_its_reason(faulty_gpu):
    status, report = faulty_gpu("lose=1")
    assert status == 1 and "**FAILED" in report
    for name in ("with every path", "sleep and wake", "tare audit", "full", "streamed"):
        assert results(report)[name] == "FAILED"
    assert "lost" in report


def test_a_software_device_is_not_checked_unless_named(check, lavapipe):
    status, report = check(environment=lavapipe)
    assert status == 1
    assert "There is no GPU to check" in report and "`--device Vulkan0` would check it" in report


def test_without_a_driver_the_report_says_so(check):
    status, report = check()
    assert (status, results(report)) == (1, {"find the devices": "FAILED"})
    assert "Vulkan does not load" in report or "There is no GPU" in report


def test_a_program_that_hangs_is_stopped(check, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "tare").write_text("#!/bin/sh\nsleep 1000\n")
    (tmp_path / "bin" / "tare").chmod(0o755)
    status, report = check("--build", tmp_path, "--minutes", "0.02")
    assert status == 1
    assert "It hung" in report or "1 not reached" in report


@pytest.mark.parametrize(
    "arguments",
    [["-m", "absent"], ["--llama-bench", "absent"], ["--minutes", "0"], ["-o", "absent/report.md"]],
)
def test_a_wrong_call_is_refused_at_once(tmp_path, arguments):
    result = subprocess.run([SCRIPT, *arguments], cwd=tmp_path, capture_output=True, timeout=60)
    assert result.returncode == 2 and not list(tmp_path.iterdir())
    assert re.search(rb"error: .*(absent|--minutes)", result.stderr)
