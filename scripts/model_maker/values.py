"""Seeded random weights. Quantised blocks are drawn as bytes, which is as fast as the disk."""

import zlib
from collections.abc import Iterator
from functools import cache
from math import prod

import numpy as np
from gguf import GGML_QUANT_SIZES, dequantize, quantize
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from model_maker.shape import Tensor

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]

CHUNK_BLOCKS = 1 << 14

# Where a block keeps its 16-bit scale, if not at its start.
SCALE_AT = {Type.Q2_K: 80, Type.Q3_K: 108, Type.Q6_K: 208}
# In some types an offset follows the scale. This multiple of the scale centres the weights on zero.
OFFSET_RATIO = {Type.Q4_1: -7.5, Type.Q5_1: -15.5, Type.Q2_K: 1.5, Type.Q4_K: 7.5, Type.Q5_K: 15.5}


def _generator(tensor: Tensor) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(tensor.name.encode()))


def _set_scales(kind: Type, blocks: Bytes, scales: Floats) -> None:
    halves = scales.astype("<f2")
    if kind == Type.MXFP4:  # a power of two
        blocks[:, :1] = np.round(np.log2(np.abs(scales))) + 128
    elif kind == Type.IQ1_M:  # the top four bits of each of the last four 16-bit words
        quarters = halves.view("<u2") >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | quarters << 4
    else:
        at = SCALE_AT.get(kind, 0)
        blocks[:, at : at + 2] = halves.view(np.uint8)
        if kind in OFFSET_RATIO:
            blocks[:, at + 2 : at + 4] = (halves * OFFSET_RATIO[kind]).view(np.uint8)


def _blocks(kind: Type, count: int, scale: float, generator: np.random.Generator) -> Bytes:
    size = GGML_QUANT_SIZES[kind][1]
    words = generator.bit_generator.random_raw(-(-count * size // 8))
    blocks = words.astype("<u8", copy=False).view(np.uint8)[: count * size].reshape(count, size)
    scales = generator.uniform(0.5 * scale, 1.5 * scale, (count, 1))
    if kind not in OFFSET_RATIO:  # cancels the lean of codes such as -8 to 7
        scales *= generator.choice([-1, 1], (count, 1))
    _set_scales(kind, blocks, scales.astype(np.float32))
    return blocks


@cache
def _spread_at_unit_scale(kind: Type) -> float:
    return float(dequantize(_blocks(kind, 256, 1, np.random.default_rng(0)), kind).std())


def random_floats(tensor: Tensor) -> Floats:
    values = _generator(tensor).standard_normal(tensor.sizes, dtype=np.float32)
    return values * np.float32(tensor.spread) + np.float32(tensor.mean)


def encode(values: Floats, kind: Type) -> Bytes:
    return quantize(values, kind).view(np.uint8)


def is_quantised(kind: Type) -> bool:
    return GGML_QUANT_SIZES[kind][0] > 1


def random_chunks(tensor: Tensor, kind: Type) -> Iterator[Bytes]:
    """The data of a quantised tensor, a few megabytes at a time."""
    generator, scale = _generator(tensor), tensor.spread / _spread_at_unit_scale(kind)
    count = prod(tensor.sizes) // GGML_QUANT_SIZES[kind][0]
    for start in range(0, count, CHUNK_BLOCKS):
        yield _blocks(kind, min(CHUNK_BLOCKS, count - start), scale, generator)
