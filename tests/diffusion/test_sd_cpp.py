"""`tare image` beside stable-diffusion.cpp, with the same files and flags.

TARE_SD_CLI names its program. That has Qwen's vocabulary built in, so tare takes the same from the
checkout of llama.cpp that TARE_LLAMA_CPP names.

sd-cli runs twice, the second time with flash attention, which rounds to f16 as tare does. tare may
be a small multiple of the distance between those two pictures from the first.
"""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from gguf import GGMLQuantizationType as Type
from model_maker import catalogue, transformer, z_image
from support import diffusion_models as made
from support import oracle
from support.diffusion import picture

pytestmark = pytest.mark.full

# sd-cli fixes the heads' sizes, the text encoder's depth and the VAE's encoder, and rounds the
# feed-forward's width up to a multiple of 256. Its time embedding is no wider than the model.
SMALLEST = replace(
    catalogue.Z_IMAGE,
    transformer=replace(
        catalogue.Z_IMAGE.transformer,
        layers=2,
        refiners=1,
        heads=3,
        state_width=32,
        time_hidden=384,
    ),
    transformer_type=Type.F32,
    text_encoder=replace(catalogue.Z_IMAGE.text_encoder, width=32, feed_forward=32),
    text_mix=catalogue.Z_IMAGE_TINY.text_mix,
    float_type=Type.F32,
)
PROMPT = "sunset over a quiet harbour, 夕焼け"
USUAL = {"-p": PROMPT, "--cfg-scale": 1, "--steps": 4, "-W": 80, "-H": 48, "-t": 2}

RUNS = {
    "the default seed": {"--steps": 9},
    "the CPU's noise": {"--rng": "cpu", "-s": 7},
    "guidance": {"--cfg-scale": 3, "-n": "blurry", "--flow-shift": 5},
    "a fused LoRA": {"-p": PROMPT + "<lora:fused:0.8>"},
    "a split LoRA, and one with an alpha": {"-p": PROMPT + "<lora:split:1><lora:alpha:0.5>"},
    "image to image": {"-i": "source.png", "--strength": 0.5},
    "Q8_0": {"--diffusion-model": "q8_0.gguf"},
}


def named_by(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="module")
def programs(build_dir):
    vocabulary = named_by("TARE_LLAMA_CPP") / "models" / "ggml-vocab-qwen2.gguf"
    return [named_by("TARE_SD_CLI")], [
        build_dir / "bin" / "tare",
        "image",
        "--tokenizer",
        vocabulary,
    ]


@pytest.fixture(scope="module")
def folder(programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("z-image")
    z_image.write_parts(folder, SMALLEST)
    z_image.write_transformer(folder / "q8_0.gguf", replace(SMALLEST, transformer_type=Type.Q8_0))
    z_image.write_loras(folder, SMALLEST)
    shapes = {
        tensor.name.removesuffix(".weight"): tensor.sizes
        for tensor in transformer.tensors_of(SMALLEST.transformer)
        if "feed_forward" in tensor.name
    }
    # With dots in its names, because sd-cli applies nothing of a LoRA that has kohya's.
    lora = made.lora_tensors(made.make_adapters(shapes), down="lora_down", up="lora_up", alpha=8.0)
    made.save(folder / "alpha.safetensors", lora)
    PIL.Image.fromarray(picture(USUAL["-W"], USUAL["-H"])).save(folder / "source.png")
    return folder


def paint(program, folder, flags):
    files = {"--diffusion-model": "diffusion.gguf", "--llm": "llm.gguf", "--vae": "vae.safetensors"}
    flags = files | {"--lora-model-dir": ".", "-o": "out.png"} | USUAL | flags
    words = [str(word) for pair in flags.items() for word in pair]
    (folder / "out.png").unlink(missing_ok=True)
    done = subprocess.run([*program, *words], cwd=folder, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return np.asarray(PIL.Image.open(folder / "out.png").convert("RGB"), float)


@pytest.mark.parametrize("name", RUNS)
def test_gives_the_picture_of_sd_cli(programs, folder, name):
    (peer, ours), flags = programs, RUNS[name]
    expected = paint(peer, folder, flags)
    due = np.abs(paint([*peer, "--fa"], folder, flags) - expected)
    errors = np.abs(paint(ours, folder, flags) - expected)
    assert errors.mean() <= oracle.ALLOWED_MULTIPLE * due.mean()
    assert errors.max() <= oracle.ALLOWED_MULTIPLE * due.max()
    without_the_flags = np.abs(paint(ours, folder, {}) - expected)
    assert without_the_flags.mean() > oracle.ALLOWED_MULTIPLE * due.mean()
