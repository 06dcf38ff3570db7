"""What a process holds during and after its use of a GPU, by the system's own figures."""

import json
import mmap
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from support.mappings import survey

ROOT = Path(__file__).resolve().parents[3]
KIB, MIB = 1 << 10, 1 << 20

DEBIAN_WHEN_QUICK = pytest.mark.parametrize(
    "driver", ["debian", pytest.param("conda", marks=pytest.mark.full)], indirect=True
)


# ---- After a close ----


@pytest.fixture
def usage(driver, build_dir):
    """Runs a program that prints its usage: at the start, after each cycle, and at the end."""

    def run(name, *arguments, **variables):
        command = [build_dir / "tests" / f"backend_{name}", *map(str, arguments)]
        environment = driver.environment(validate=False) | {"LP_NUM_THREADS": "2"} | variables
        result = subprocess.run(command, env=environment, capture_output=True, timeout=1800)
        assert result.returncode == 0, result.stderr.decode()
        return [json.loads(line) for line in result.stdout.splitlines()]

    return run


@pytest.fixture
def pipelines(usage, build_dir, models, tmp_path):
    """Those of one cycle. Making them also fills the shader cache, for both programs alike."""
    path, standin = tmp_path / "pipelines", build_dir / "tests" / "libstandin.so"
    model = models / "tiny-qwen2.gguf"
    usage("cycles", model, "Vulkan0", "runtime", 1, standin, TARE_STANDIN=f"dump={path}")
    usage("vulkan_bare", path, 1)
    return path


def private(figures, first, last):
    return figures[last]["private_bytes"] - figures[first]["private_bytes"]


def assert_threads_and_descriptors_return(figures):
    for name in ("threads", "descriptors"):
        assert {each[name] for each in figures} == {figures[0][name]}, name


@DEBIAN_WHEN_QUICK
def test_a_close_keeps_little_more_than_a_bare_program_does(usage, pipelines, models):
    ours = usage("cycles", models / "tiny-qwen2.gguf", "Vulkan0", "runtime", 3)
    bare = usage("vulkan_bare", pipelines, 3)
    print(f"kept: tare {private(ours, 0, -1) // KIB} KiB, bare {private(bare, 0, -1) // KIB} KiB")
    assert_threads_and_descriptors_return(ours)
    assert private(ours, 0, -1) < private(bare, 0, -1) + 4 * MIB


@pytest.mark.full
@pytest.mark.parametrize("ending", ["model", "sleep"])
def test_a_driver_that_stays_loaded_gathers_no_threads(usage, models, ending):
    start, *cycles, end = usage("cycles", models / "tiny-qwen2.gguf", "Vulkan0", ending, 2)
    assert_threads_and_descriptors_return(cycles)
    assert_threads_and_descriptors_return([start, end])


@pytest.mark.full
def test_a_hundred_cycles_grow_no_more_than_a_bare_programs(usage, pipelines, models):
    """Both get one heap. glibc deals its heaps out anew to each cycle's driver threads, which adds
    steps of half a MiB at chance cycles."""
    one_heap = {"MALLOC_ARENA_MAX": "1"}
    ours = usage("cycles", models / "tiny-qwen2.gguf", "Vulkan0", "runtime", 150, **one_heap)
    bare = usage("vulkan_bare", pipelines, 150, **one_heap)
    for name, figures in (("tare", ours), ("bare", bare)):
        print(name, {n: f"{private(figures, 0, n) // KIB} KiB" for n in (1, 20, 50, 150)})
    assert_threads_and_descriptors_return(ours)
    assert private(ours, 50, 150) < private(bare, 50, 150) + 256 * KIB


# ---- While streaming ----


def test_the_survey_sees_a_page_that_turned_private(models):
    model = (models / "tiny-llama.gguf").resolve()
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as copy:
        copy[0] = 0
        found = survey(os.getpid(), model)
    assert found["writable"] and found["model_private"]


@pytest.fixture
def stream(driver, build_dir, tmp_path):
    """Streams a model through the ring. Gives the most of each sum, and the stand-in's counts."""

    def run(model, tokens):
        model, report = model.resolve(), tmp_path / "report.json"
        command = [
            build_dir / "bin" / "tare",
            "run",
            "-m",
            model,
            "-no-cnv",
            "-p",
            "a",
            "-c",
            "256",
        ]
        command += ["-n", str(tokens), "--ignore-eos", "--offload-to-cpu", "--device", "Vulkan0"]
        command += ["--vulkan-library", build_dir / "tests" / "libstandin.so"]
        # Poison makes every buffer resident, so that taking them away forgives nothing.
        settings = f"kind=software refuse_imports transfer_queue poison report={report}"
        environment = driver.environment(validate=False) | {"TARE_STANDIN": settings}
        most = Counter()
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, env=environment, stdin=quiet, stdout=quiet) as child:
            while child.poll() is None:
                most |= survey(child.pid, model)
                time.sleep(0.05)
        assert child.returncode == 0
        counts = json.loads(report.read_text())
        assert counts["transfer_submissions"] >= tokens
        assert most["model_resident"] > model.stat().st_size // 2
        assert most["writable"] == most["model_private"] == 0
        return most, counts

    return run


@DEBIAN_WHEN_QUICK
def test_a_streamed_model_has_no_private_page(stream, models):
    stream(models / "tiny-qwen2.gguf", 20)


@pytest.fixture(scope="module")
def large_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    subprocess.run([sys.executable, ROOT / "scripts/make-model", "qwen3-0.6b", folder], check=True)
    yield folder / "qwen3-0.6b.gguf"
    (folder / "qwen3-0.6b.gguf").unlink()


@pytest.mark.full
def test_streaming_takes_under_128_mib_beyond_the_devices_buffers(stream, large_model):
    """The driver's own memory is not taken away, so this asks more than is promised."""
    stream(large_model, 1)  # compiles the pipelines
    most, counts = stream(large_model, 1)
    beyond = most["private"] - counts["peak_device_bytes"]
    print(f"private {most['private'] // MIB} MiB, of which {beyond // MIB} are not the device's")
    assert counts["peak_device_bytes"] < large_model.stat().st_size // 2
    assert 0 < beyond < 128 * MIB
