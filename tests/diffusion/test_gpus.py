"""On each GPU, in every placement, pictures agree with diffusers and the weights stay shared."""

import json
import os
import re
import subprocess
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import PIL.Image
import pytest
from support.diffusion import CASES, check
from support.diffusion_models import FILES, TINY
from support.mappings import survey
from support.vulkan import assert_silent

GPUS = ("debian", "conda", "cuda", "hip")  # two of lavapipe, and the emulator
MIB = 1 << 20
NO_IMPORTS = "hide=VK_EXT_external_memory_host"


@dataclass(frozen=True)
class Gpu:
    backend: str
    device: str
    library: Path
    variables: dict

    def environment(self, settings=""):
        """`settings` are for the stand-in: see its controls.h. It always reorders all that a GPU
        may, so a missing barrier gives a wrong answer."""
        if self.backend == "vulkan":
            return self.variables | {"TARE_STANDIN": f"reverse late poison {settings}"}
        return self.variables | {"TARE_CUDA_STANDIN": f"reverse {settings}"}


@pytest.fixture
def gpu(request, build_dir, cuda_standin):
    if (name := request.param) in ("cuda", "hip"):
        return Gpu(name, f"{name.upper()}0", cuda_standin(name), dict(os.environ))
    variables = request.getfixturevalue("driver_named")(name).environment()
    return Gpu("vulkan", "Vulkan0", build_dir / "tests" / "libstandin.so", variables)


def sampled(names, cases, quick=()):
    """Each case begins with a GPU's name."""
    assert all(case in cases for case in quick)
    marked = [pytest.param(*c, marks=[] if c in quick else pytest.mark.full) for c in cases]
    return pytest.mark.parametrize(("gpu", *names), marked, indirect=["gpu"])


# ---- Agreement with diffusers ----

PLACEMENTS = {
    "resident": {"isolate": False},
    "streamed": {"isolate": False, "stream_weights": True},
    "worker": {"isolate": True},
    "worker, streamed": {"isolate": True, "stream_weights": True},
    "only the transformer": {"text_encoder_on_cpu": True, "vae_on_cpu": True},
    "imported": {},
}

# The cases that differ in what a GPU is given.
PLACED = ("image to image", "Q8_0", "a LoRA on FP8", "a sharded folder", "ComfyUI's BF16 files")
OTHERS = ("a longer negative prompt", "one patch", "one patch more than that", "uneven bands")
OTHERS += ("E5M2", "several LoRAs", *(name for name in CASES if "past f16" in name))


def check_on(gpu, name, folder, settings="", **load):
    """Gives the plan that the picture had."""
    load |= {"device": gpu.device, "driver": (gpu.backend, gpu.library)}
    return check(CASES[name], folder, gpu.environment(settings), **load).plan


@sampled(
    ("name", "placement"),
    [(gpu, name, "resident") for gpu in GPUS for name in PLACED + OTHERS]
    + [
        (gpu, name, placement)
        for gpu in GPUS
        for name, placement in zip(PLACED, list(PLACEMENTS)[1:], strict=True)
        if placement != "imported" or gpu in GPUS[:2]
    ],
    quick=[("debian", "image to image", "streamed"), ("cuda", "Q8_0", "worker")],
)
def test_agrees_with_diffusers(gpu, name, placement, tmp_path):
    load, imports = PLACEMENTS[placement], placement == "imported"
    settings = NO_IMPORTS if gpu.backend == "vulkan" and not imports else ""
    plan = check_on(gpu, name, tmp_path, settings, **load)
    assert (plan.device, plan.note) == (gpu.device, "")
    if CASES[name].options["steps"]:
        assert plan.encoder_on_gpu == ("text_encoder_on_cpu" not in load)
        assert (plan.streams_weights, plan.imports_weights) == ("stream_weights" in load, imports)


@sampled(
    ("budget_mib", "streams", "on_the_cpu"),
    [
        ("debian", 3.5, True, []),
        ("debian", 2.5, True, ["the VAE"]),
        ("debian", 1.9, False, ["the transformer", "the VAE"]),
    ],
    quick=[("debian", 2.5, True, ["the VAE"])],
)
def test_a_budget_moves_stages_and_not_the_picture(gpu, budget_mib, streams, on_the_cpu, tmp_path):
    """A small largest allocation makes the ring smaller than even the tiny transformer."""
    budget = int(budget_mib * MIB)
    plan = check_on(
        gpu, "a step", tmp_path, f"{NO_IMPORTS} allocation=2M", device_budget_bytes=budget
    )
    assert 0 < plan.memory.device_bytes <= budget
    assert plan.streams_weights == streams
    assert re.findall("so the CPU takes ([^;]+)", plan.note) == on_the_cpu


# ---- The command line ----


def command(build_dir, gpu, transformer, *flags):
    words = [build_dir / "bin" / "tare", "image", f"--{gpu.backend}-library", gpu.library]
    words += ["--backend", "ROCm0" if gpu.backend == "hip" else gpu.device, "-p", "sunset"]
    words += ["--diffusion-model", transformer, "--llm", FILES["text_encoder"]]
    return [str(word) for word in (*words, "--vae", FILES["vae"], *flags)]


@sampled(
    ("submission",),
    [("debian", 1), ("debian", 12), ("conda", 12), ("hip", 30)],
    quick=[("debian", 12)],
)
def test_a_lost_device_is_an_error_and_leaves_no_file(gpu, submission, build_dir, tmp_path):
    done = subprocess.run(
        command(build_dir, gpu, FILES["source"], "-W", 16, "-H", 16, "--steps", 40),
        env=gpu.environment(f"lose={submission}"),
        cwd=tmp_path,
        capture_output=True,
        timeout=600,
        check=False,
    )
    assert_silent(done)
    assert done.returncode == 1 and b"lost" in done.stderr, done.stderr
    assert not list(tmp_path.iterdir())


def family_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(int(child) for path in lists for child in path.read_text().split())]


def watch(process, weights):
    """The most of each of the survey's sums, by process and file."""
    most = defaultdict(Counter)
    while process.poll() is None:
        with suppress(FileNotFoundError, ProcessLookupError):  # one of them has just ended
            for pid in family_of(process.pid):
                for path in weights:
                    most["host" if pid == process.pid else "worker", path] |= survey(pid, path)
        time.sleep(0.1)
    return most


@sampled(
    ("side", "settings"),
    [
        ("debian", 32, ""),
        ("conda", 128, ""),
        ("debian", 128, NO_IMPORTS),
        ("debian", 1024, f"{NO_IMPORTS} broken=anything poison=0"),
        ("hip", 16, ""),
        ("hip", 64, ""),
    ],
    quick=[("hip", 16, "")],
)
def test_sd_clis_command_leaves_no_private_page(gpu, side, settings, build_dir, tmp_path):
    """Its own size would take a software device many minutes, so that runs without kernels."""
    transformer = TINY / "diffusion-q8_0.gguf"
    weights = [path.resolve() for path in (transformer, FILES["text_encoder"], FILES["vae"])]
    flags = ["--cfg-scale", 1, "--steps", 9, "-W", side, "-H", side]
    words = command(
        build_dir, gpu, transformer, *flags, "--fa", "--mmap", "--offload-to-cpu", "--json"
    )
    with (
        (tmp_path / "out").open("w") as out,
        subprocess.Popen(words, env=gpu.environment(settings), cwd=tmp_path, stdout=out) as process,
    ):
        most = watch(process, weights)
    said = (tmp_path / "out").read_text()
    assert_silent(said)
    assert process.returncode == 0 and json.loads(said)["device"] == gpu.device
    with PIL.Image.open(tmp_path / "output.png") as picture:
        assert picture.size == (side, side)

    reader = "worker" if gpu.backend == "hip" else "host"
    assert most[reader, weights[0]]["model_resident"] > transformer.stat().st_size // 2
    assert all(most["host", path]["model_resident"] for path in weights)
    for where, sums in most.items():
        assert sums["writable"] == sums["model_private"] == 0, where
