"""Pictures on which tare must agree with diffusers, on any device.

check(CASES["guidance"], tmp_path, driver.environment(), device="Vulkan0")
"""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch
from model_maker import catalogue
from support import diffusion_models as made
from support import oracle
from support.diffusion_models import TINY, Model
from support.diffusion_oracle import judge_of
from support.diffusion_painter import paint

PROMPT = "the blue sky, 語"
LONG_PROMPT = "what we have to be when there was a time for all of you and the world, " * 2
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
KOHYA = {"prefix": "lora_unet_", "down": "lora_down", "up": "lora_up"}


@dataclass(frozen=True)
class Case:
    options: dict  # for Diffuser.generate
    make: Callable[[Path], Model] = field(default=lambda folder: Model())


def noise(width, height, seed=0):
    return np.random.default_rng(seed).standard_normal((16, height // 8, width // 8), np.float32)


def picture(width, height):
    """Specks on a slope, so that no two bands have the same statistics."""
    specks = np.random.default_rng(1).integers(0, 128, (height, width, 3))
    return (specks + np.linspace(0, 127, height)[:, None, None]).astype(np.uint8)


def steps(count=1, width=48, height=32, **options):
    """No picture is square, so that no two axes can be confused."""
    usual = {"prompt": PROMPT, "schedule": "reference", "noise": noise(width, height)}
    return usual | {"steps": count} | options


def from_image(count, width=32, height=64, **options):
    return steps(count, width, height, source=picture(width, height), **options)


def decoding(width, height):
    slope = np.linspace(-1, 1, height // 8, dtype=np.float32)[:, None]
    return {"steps": 0, "noise": noise(width, height) + slope}


def _still(folder):
    return made.with_transformer(folder, made.constant_transformer(0))


def _sharded(folder):
    copy = made.copy_folder(folder)
    for part in ("transformer", "text_encoder", "vae"):
        made.shard(copy / part)
    return Model({"source": copy})


def _comfyui(folder):
    weights = made.in_bf16(made.transformer_weights())
    model = made.with_transformer(folder, weights, "model.diffusion_model.")
    model = made.with_bare_text_encoder(folder, made.in_bf16(made.text_weights()), model=model)
    return made.with_vae(folder, made.in_bf16(made.vae_weights()), model)


def _flat_pad_tokens(folder):
    weights = made.transformer_weights()
    flat = {name: values[0] for name, values in weights.items() if name.endswith("pad_token")}
    return Model().with_files(source=made.save(folder / "flat.safetensors", weights | flat))


def _fp8(kind, scale_name, folder):
    stored, meant = made.in_fp8(made.transformer_weights(), kind, scale_name)
    if scale_name == "scale_weight":  # ComfyUI marks its files so, and has an older and a newer way
        stored["scaled_fp8"] = torch.zeros(2, dtype=kind)
        stored["layers.0.attention.qkv.scale_input"] = torch.tensor(1.0)
    elif scale_name:
        note = torch.tensor(list(b'{"format": "float8_e4m3fn"}'), dtype=torch.uint8)
        stored["layers.0.attention.qkv.comfy_quant"] = note
        stored["layers.0.attention.qkv.input_scale"] = torch.tensor(0.25)
    model = made.judging(meant).with_files(source=made.save(folder / "fp8.safetensors", stored))
    text = made.in_fp8(made.text_weights(), kind, scale_name)
    return made.with_bare_text_encoder(folder, *text, model=model)


def _large_text_states(folder):
    """Qwen3's states reach tens of thousands."""
    weights = made.text_weights()
    weights["model.layers.1.mlp.up_proj.weight"] *= 1e5
    return made.with_bare_text_encoder(folder, weights)


def _large_vae_values(folder):
    """A norm follows each. A mean far from zero would also cancel a careless variance."""
    weights = made.vae_weights()
    for name, values in weights.items():
        if ".conv1." in name:
            values.add_(30 if name.endswith("bias") else 0).mul_(1e5)
    return made.with_vae(folder, weights)


def _lora(folder, split=False, model=None, **options):
    return made.with_lora(folder, made.make_adapters(made.layers(split)), model=model, **options)


def _several_loras(folder):
    """They differ in rank, type, naming and sign, and share some layers."""
    some = {name: shape for name, shape in made.layers(True).items() if name[-2:] in ("_v", "w3")}
    halves = {n: (d.half(), u.half()) for n, (d, u) in made.make_adapters(some, 1, 1).items()}
    wide = made.make_adapters(made.layers(False), 33, 2)
    wide = {
        n: (down.bfloat16(), up.bfloat16()) for n, (down, up) in wide.items() if "layers.1" in n
    }
    model = made.with_lora(folder, halves, -1.5, _lora(folder, strength=0.5), prefix="transformer.")
    return made.with_lora(folder, wide, 0.75, model, alpha=16, **KOHYA)


def _q8_0(folder):
    return made.with_gguf(TINY / "diffusion-q8_0.gguf")


def _in_folder(make, folder):
    model = make(folder)
    return Model({"source": TINY / "diffusers"}, model.changes, loras=model.loras)


SEEDED = {"noise": None, "noise_kind": "twister", "seed": 7, "width": 32, "height": 48}

CASES = {
    "a step": Case(steps()),
    "decode": Case(decoding(48, 32)),
    "encode": Case(from_image(10, strength=0.05), _still),
    "the reference schedule": Case(steps(4) | SEEDED),
    "the discrete schedule": Case(steps(4, schedule="discrete")),
    "another shift": Case(steps(2, shift=6)),
    "guidance": Case(steps(2, guidance=3)),
    "a longer negative prompt": Case(steps(2, guidance=2.5, negative_prompt=LONG_PROMPT)),
    "a shorter negative prompt": Case(steps(prompt=LONG_PROMPT, guidance=4, negative_prompt="you")),
    "an empty prompt": Case(steps(prompt="")),
    "one patch": Case(steps(width=16, height=16)),
    "patches that need no padding": Case(steps(width=128, height=64)),
    "one patch more than that": Case(steps(width=48, height=176)),
    "uneven bands": Case(decoding(16, 112)),
    "image to image": Case(from_image(4, strength=0.5)),
    "image to image, discrete": Case(from_image(4, strength=0.5, schedule="discrete")),
    "a folder": Case(from_image(2, strength=0.5), lambda _: Model({"source": TINY / "diffusers"})),
    "a sharded folder": Case(steps(), _sharded),
    "ComfyUI's BF16 files": Case(from_image(2, strength=0.5), _comfyui),
    "flat pad tokens": Case(steps(), _flat_pad_tokens),
    "Q8_0": Case(steps(2), _q8_0),
    "E4M3": Case(steps(), partial(_fp8, E4M3, None)),
    "E5M2": Case(steps(), partial(_fp8, E5M2, None)),
    "E4M3 with scale_weight": Case(steps(), partial(_fp8, E4M3, "scale_weight")),
    "E4M3 with weight_scale": Case(steps(), partial(_fp8, E4M3, "weight_scale")),
    "E5M2 with scale_weight": Case(steps(), partial(_fp8, E5M2, "scale_weight")),
    "values past f16": Case(steps(), lambda f: made.with_transformer(f, made.outgrowing_f16())),
    "values past f16, Q8_0": Case(steps(), lambda f: made.in_q8_0(f, made.outgrowing_f16())),
    "text states past f16": Case(steps(), _large_text_states),
    "VAE values past f16": Case(from_image(2, strength=0.5), _large_vae_values),
    "a fused LoRA": Case(steps(), _lora),
    "a split LoRA": Case(steps(), partial(_lora, split=True, prefix="transformer.")),
    "a fused LoRA on a folder": Case(steps(), partial(_in_folder, partial(_lora, prefix=""))),
    "a split LoRA on a folder": Case(steps(), partial(_in_folder, partial(_lora, split=True))),
    "kohya's LoRA": Case(steps(), partial(_lora, split=True, strength=0.8, alpha=2.0, **KOHYA)),
    "PEFT's LoRA": Case(
        steps(),
        partial(_lora, prefix="base_model.model.", down="lora_A.default", up="lora_B.default"),
    ),
    "several LoRAs": Case(steps(2, guidance=2), _several_loras),
    "a LoRA on Q8_0": Case(steps(), lambda folder: _lora(folder, model=_q8_0(folder))),
    "a LoRA on FP8": Case(steps(), lambda f: _lora(f, model=_fp8(E4M3, "scale_weight", f))),
}

# Each takes seconds on a CPU.
LONG_CASES = {
    "more than three bands": Case(from_image(2, 400, 528, strength=0.5)),
    "the longest prompt": Case(steps(prompt="7" * 503)),
    "twenty guided steps": Case(steps(20, 96, 80, guidance=4, negative_prompt="the world")),
}


def judge():
    return judge_of(TINY / "diffusers")


def check(case, folder, environment=None, **load):
    """Compares the latent after each step, and the pixels. `folder` is for the case's files, and
    `load` for tare.Diffuser. With an environment, tare runs in a process of its own."""
    model = case.make(folder)
    outcome = paint(model.load | load, case.options | {"loras": model.loras}, environment)
    judge().expect(case.options, model.changes, model.quantised).assert_met_by(outcome)
    return outcome


def text_states(build_dir, prompt, environment=None, device="cpu"):
    command = [build_dir / "tests" / "diffusion_states", *made.FILES.values(), device, prompt]
    done = subprocess.run(command, env=environment, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    width = catalogue.Z_IMAGE_TINY.text_encoder.width
    return np.frombuffer(done.stdout, np.float32).reshape(-1, width)


def check_text_states(build_dir, prompt, environment=None, device="cpu"):
    expected, tolerance = judge().text_states(prompt)
    states = text_states(build_dir, prompt, environment, device)
    assert states.shape == expected.shape
    assert oracle.distance(states, expected) <= tolerance
