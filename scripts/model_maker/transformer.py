"""The tensors of Z-Image's diffusion transformer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np

from model_maker.shape import Tensor
from model_maker.values import Floats

LATENT_CHANNELS = 16
PATCH_WIDTH = 2 * 2 * LATENT_CHANNELS
TIME_WIDTH = 256

DIFFUSERS_SPELLINGS = {
    "attention.q_norm": "attention.norm_q",
    "attention.k_norm": "attention.norm_k",
    "attention.out": "attention.to_out.0",
    "x_embedder": "all_x_embedder.2-1",
    "final_layer": "all_final_layer.2-1",
}


@dataclass(frozen=True, kw_only=True)
class Transformer:
    layers: int
    refiners: int  # for the text, and as many for the picture
    heads: int
    head_size: int
    state_width: int  # the text encoder's
    time_hidden: int = 1024  # diffusers has no other

    @property
    def width(self) -> int:
        return self.heads * self.head_size


def _tensor(name: str, sizes: tuple[int, ...], spread: float, mean: float = 0) -> Tensor:
    folder_name = name
    for published, diffusers in DIFFUSERS_SPELLINGS.items():
        folder_name = folder_name.replace(published, diffusers)
    return Tensor(name, folder_name, sizes, spread, mean)


def _norm(name: str, size: int, mean: float = 1) -> Tensor:
    return _tensor(f"{name}.weight", (size,), 0.25, mean)


def _linear(name: str, outputs: int, inputs: int, *, bias: bool = True) -> Iterator[Tensor]:
    yield _tensor(f"{name}.weight", (outputs, inputs), 1 / sqrt(inputs))
    if bias:
        yield _tensor(f"{name}.bias", (outputs,), 0.25)


def _block(shape: Transformer, block: str, *, timed: bool) -> Iterator[Tensor]:
    width, hidden = shape.width, shape.width * 8 // 3
    if timed:
        yield from _linear(f"{block}.adaLN_modulation.0", 4 * width, min(width, TIME_WIDTH))
    yield from _linear(f"{block}.attention.qkv", 3 * width, width, bias=False)
    yield from _linear(f"{block}.attention.out", width, width, bias=False)
    for name in ("q_norm", "k_norm"):  # above 1, so that attention is sharp and positions show
        yield _norm(f"{block}.attention.{name}", shape.head_size, mean=1.25)
    yield from _linear(f"{block}.feed_forward.w1", hidden, width, bias=False)
    yield from _linear(f"{block}.feed_forward.w2", width, hidden, bias=False)
    yield from _linear(f"{block}.feed_forward.w3", hidden, width, bias=False)
    for name in ("attention_norm1", "attention_norm2", "ffn_norm1", "ffn_norm2"):
        yield _norm(f"{block}.{name}", width)


def tensors_of(shape: Transformer) -> Iterator[Tensor]:
    width, time_width = shape.width, min(shape.width, TIME_WIDTH)
    yield from _linear("t_embedder.mlp.0", shape.time_hidden, TIME_WIDTH)
    yield from _linear("t_embedder.mlp.2", time_width, shape.time_hidden)
    yield _norm("cap_embedder.0", shape.state_width)
    yield from _linear("cap_embedder.1", width, shape.state_width)
    yield from _linear("x_embedder", width, PATCH_WIDTH)
    for name in ("cap_pad_token", "x_pad_token"):
        yield _tensor(name, (1, width), 1)
    for block in range(shape.refiners):
        yield from _block(shape, f"context_refiner.{block}", timed=False)
    for block in range(shape.refiners):
        yield from _block(shape, f"noise_refiner.{block}", timed=True)
    for block in range(shape.layers):
        yield from _block(shape, f"layers.{block}", timed=True)
    yield from _linear("final_layer.adaLN_modulation.1", width, time_width)
    yield from _linear("final_layer.linear", PATCH_WIDTH, width)


def for_diffusers(weights: Mapping[Tensor, Floats]) -> dict[str, Floats]:
    """It has three matrices in place of `qkv`."""
    named = {tensor.folder_name: values for tensor, values in weights.items()}
    for name in [name for name in named if ".qkv." in name]:
        for letter, part in zip("qkv", np.split(named.pop(name), 3), strict=True):
            named[name.replace("qkv", f"to_{letter}")] = part
    return named


def config_of(shape: Transformer) -> dict[str, Any]:
    return {
        "_class_name": "ZImageTransformer2DModel",
        "in_channels": LATENT_CHANNELS,
        "dim": shape.width,
        "n_layers": shape.layers,
        "n_refiner_layers": shape.refiners,
        "n_heads": shape.heads,
        "n_kv_heads": shape.heads,
        "norm_eps": 1e-5,
        "cap_feat_dim": shape.state_width,
        "rope_theta": 256.0,
        "axes_dims": [shape.head_size * eighths // 8 for eighths in (2, 3, 3)],
        "axes_lens": [1536, 512, 512],
    }
