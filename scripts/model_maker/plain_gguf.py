"""Writes a dense Qwen3 in Q4_K with Python's own library, for a machine that has no packages."""

import random
import struct
from collections.abc import Iterator
from math import prod
from pathlib import Path

from model_maker.atomic import replacing
from model_maker.shape import Shape, Tensor, tensors_of
from model_maker.vocabulary import TURN_END, make_vocabulary

F32, Q4_K = 0, 12
NORMAL, CONTROL, UNUSED = 1, 3, 5  # kinds of token
ALIGNMENT = 32
BLOCK_WEIGHTS, BLOCK_BYTES = 256, 144
MOST_TOKENS = 4096  # the rows past them are padding

# Of a block of random bytes whose scale is 1, and whose offset centres it on zero.
BLOCK_SPREAD, BLOCK_OFFSET = 258, 7.5
# A large tensor repeats this many blocks. It is a prime, so that few rows are alike.
POOL_BLOCKS = 16381

Value = bool | int | float | str | list[int] | list[str]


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
    return {
        "general.architecture": "qwen3",
        "qwen3.block_count": shape.layers,
        "qwen3.context_length": shape.context,
        "qwen3.embedding_length": shape.width,
        "qwen3.feed_forward_length": shape.feed_forward,
        "qwen3.attention.head_count": shape.heads,
        "qwen3.attention.head_count_kv": shape.kv_heads,
        "qwen3.attention.key_length": shape.head_size,
        "qwen3.attention.value_length": shape.head_size,
        "qwen3.attention.layer_norm_rms_epsilon": shape.epsilon,
        "qwen3.rope.freq_base": shape.rope_base,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens + padding,
        "tokenizer.ggml.token_type": kinds + [UNUSED] * len(padding),
        "tokenizer.ggml.merges": [" ".join(merge) for merge in vocabulary.merges],
        "tokenizer.ggml.eos_token_id": vocabulary.control_id(TURN_END),
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": vocabulary.chat_template,
    }


def _type_and_bytes(tensor: Tensor) -> tuple[int, int]:
    count = prod(tensor.sizes)
    if len(tensor.sizes) == 1:
        return F32, 4 * count
    return Q4_K, count // BLOCK_WEIGHTS * BLOCK_BYTES


def _data(tensor: Tensor) -> Iterator[bytes | bytearray]:
    generator = random.Random(tensor.name)
    kind, size = _type_and_bytes(tensor)
    if kind == F32:
        for _ in range(size // 4):
            yield struct.pack("<f", generator.gauss(tensor.mean, tensor.spread))
        return
    pool = bytearray(generator.randbytes(min(size, POOL_BLOCKS * BLOCK_BYTES)))
    scale = tensor.spread / BLOCK_SPREAD
    for at, byte in enumerate(struct.pack("<ee", scale, scale * BLOCK_OFFSET)):
        pool[at::BLOCK_BYTES] = bytes([byte]) * (len(pool) // BLOCK_BYTES)
    for start in range(0, size, len(pool)):
        yield pool[: size - start]


def write_plain_gguf(path: Path, shape: Shape) -> None:
    metadata, tensors = _metadata(shape), list(tensors_of(shape))
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)))
        file.writelines(_string(key) + _typed(value) for key, value in metadata.items())
        offset = 0
        for tensor in tensors:
            (kind, size), sizes = _type_and_bytes(tensor), tensor.sizes[::-1]
            file.write(_string(tensor.name))
            file.write(struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset))
            offset += size + -size % ALIGNMENT
        for tensor in tensors:
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.writelines(_data(tensor))
