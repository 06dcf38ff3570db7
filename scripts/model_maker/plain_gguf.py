"""Writes a dense Qwen3 or Llama with Python's own library, for a machine that has no packages."""

import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path

from model_maker.atomic import replacing
from model_maker.shape import Shape, Tensor, tensors_of
from model_maker.vocabulary import TURN_END, make_vocabulary

F32 = 0
NORMAL, CONTROL, UNUSED = 1, 3, 5  # kinds of token
ALIGNMENT = 32
MOST_TOKENS = 4096  # the rows past them are padding

# A large tensor repeats this many blocks. It is a prime, so that few rows are alike.
POOL_BLOCKS = 16381

Value = bool | int | float | str | list[int] | list[str]


@dataclass(frozen=True)
class Blocks:
    """A quantised type. Its blocks are random bytes, but for their scales in F16."""

    number: int  # in GGUF
    weights: int
    size: int
    scales_at: int
    scales: tuple[float, ...]  # any second one is an offset, which centres the weights on zero
    spread: float  # of the weights, with those scales


Q4_0 = Blocks(2, weights=32, size=18, scales_at=0, scales=(1,), spread=4.64)
Q4_K = Blocks(12, weights=256, size=144, scales_at=0, scales=(1, 7.5), spread=258)
Q6_K = Blocks(14, weights=256, size=210, scales_at=208, scales=(1,), spread=1366)


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _typed(value: Value) -> bytes:
    if isinstance(value, bool):
        return struct.pack("<I?", 7, value)
    if isinstance(value, int):
        return struct.pack("<II", 4, value)
    if isinstance(value, float):
        return struct.pack("<If", 6, value)
    if isinstance(value, str):
        return struct.pack("<I", 8) + _string(value)
    items = [_string(item) if isinstance(item, str) else struct.pack("<i", item) for item in value]
    item_type = 8 if isinstance(value[0], str) else 5
    return struct.pack("<IIQ", 9, item_type, len(items)) + b"".join(items)


def _metadata(shape: Shape) -> dict[str, Value]:
    vocabulary = make_vocabulary(min(shape.vocabulary, MOST_TOKENS))
    tokens = [*vocabulary.ordinary, *vocabulary.controls]
    kinds = [NORMAL] * len(vocabulary.ordinary) + [CONTROL] * len(vocabulary.controls)
    padding = [f"[PAD{row}]" for row in range(len(tokens), shape.vocabulary)]
    name = shape.architecture
    return {
        "general.architecture": name,
        f"{name}.block_count": shape.layers,
        f"{name}.context_length": shape.context,
        f"{name}.embedding_length": shape.width,
        f"{name}.feed_forward_length": shape.feed_forward,
        f"{name}.attention.head_count": shape.heads,
        f"{name}.attention.head_count_kv": shape.kv_heads,
        f"{name}.attention.key_length": shape.head_size,
        f"{name}.attention.value_length": shape.head_size,
        f"{name}.attention.layer_norm_rms_epsilon": shape.epsilon,
        f"{name}.rope.freq_base": shape.rope_base,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens + padding,
        "tokenizer.ggml.token_type": kinds + [UNUSED] * len(padding),
        "tokenizer.ggml.merges": [" ".join(merge) for merge in vocabulary.merges],
        "tokenizer.ggml.eos_token_id": vocabulary.control_id(TURN_END),
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": vocabulary.chat_template,
    }


def _blocks_of(tensor: Tensor, usual: Blocks) -> Blocks:
    """Published files keep their output finer."""
    return Q6_K if tensor.name == "output.weight" else usual


def _type_and_bytes(tensor: Tensor, blocks: Blocks) -> tuple[int, int]:
    count = prod(tensor.sizes)
    if len(tensor.sizes) == 1:
        return F32, 4 * count
    return blocks.number, count // blocks.weights * blocks.size


def _data(tensor: Tensor, blocks: Blocks) -> Iterator[bytes | bytearray]:
    generator = random.Random(tensor.name)
    kind, size = _type_and_bytes(tensor, blocks)
    if kind == F32:
        for _ in range(size // 4):
            yield struct.pack("<f", generator.gauss(tensor.mean, tensor.spread))
        return
    pool = bytearray(generator.randbytes(min(size, POOL_BLOCKS * blocks.size)))
    # Every other block is negated, because Q4_0's levels, -8 to 7, are not centred.
    for index, sign in enumerate((1, -1)):
        scales = [sign * scale * tensor.spread / blocks.spread for scale in blocks.scales]
        packed = struct.pack(f"<{len(scales)}e", *scales)
        for at, byte in enumerate(packed, index * blocks.size + blocks.scales_at):
            places = slice(at, None, 2 * blocks.size)
            pool[places] = bytes([byte]) * len(pool[places])
    for start in range(0, size, len(pool)):
        yield pool[: size - start]


def write_plain_gguf(path: Path, shape: Shape, blocks: Blocks = Q4_K) -> None:
    metadata, tensors = _metadata(shape), list(tensors_of(shape))
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)))
        file.writelines(_string(key) + _typed(value) for key, value in metadata.items())
        offset = 0
        for tensor in tensors:
            kind, size = _type_and_bytes(tensor, _blocks_of(tensor, blocks))
            sizes = tensor.sizes[::-1]
            file.write(_string(tensor.name))
            file.write(struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset))
            offset += size + -size % ALIGNMENT
        for tensor in tensors:
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.writelines(_data(tensor, _blocks_of(tensor, blocks)))
