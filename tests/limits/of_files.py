"""The limits on a model's files, its shape and its vocabulary."""

import json
import os
import shutil
import struct
from dataclasses import replace
from unittest import mock

import numpy as np
import tare
from gguf import GGMLQuantizationType as Type
from gguf import GGUFReader
from limits.collisions import colliding
from limits.edges import KIB, MIB, Refused, edge
from model_maker import catalogue, gguf_file, mixes, projector
from model_maker.vocabulary import make_vocabulary

# ---- Containers ----


def text(data):
    return struct.pack("<Q", len(data)) + data


def inspect_gguf(place, pairs=(), tensors=(), data_bytes=64):
    path = place.folder / "model.gguf"
    counts = struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(pairs))
    size = path.write_bytes(b"".join([counts, *pairs, *tensors]))
    os.truncate(path, size + 32 + data_bytes)
    place.run("inspect", "-m", path, "--json")


def tensor(name, *shape, kind=Type.F32):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, 0)


@edge("Model files/A header", 256 * MIB, full=True)
def header(place, size):
    room = size - 24 - len(text(b"k")) - 16
    inspect_gguf(place, [text(b"k") + struct.pack("<IIQ", 9, 0, room) + bytes(room)])


@edge("Model files/A header", 256 * MIB, full=True)
def text_file(place, size):
    (place.folder / "model.safetensors").write_bytes(text(b"{}"))
    (place.folder / "config.json").write_bytes(b"{}".ljust(size))
    tare.inspect(place.folder)


@edge("Model files/Parts", 1024, full=True)
def shards(place, count):
    for i in range(count):
        about = {f"t{i}": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}
        (place.folder / f"s{i}").write_bytes(text(json.dumps(about).encode()) + bytes(4))
    index = {"weight_map": {f"t{i}": f"s{i}" for i in range(count)}}
    (place.folder / "model.safetensors.index.json").write_text(json.dumps(index))
    tare.inspect(place.folder)


@edge("Model files/Tensors", 1 << 20, full=True)
def tensors(place, count):
    inspect_gguf(place, (), [tensor(b"%x" % i, 1) for i in range(count)], 4 * count)


@edge("Model files/Axes", 5)
def axes(place, rank):
    inspect_gguf(place, (), [tensor(b"t", *[2] * rank)], 256)


@edge("Model files/Weights in", 1 << 40, step=256, full=True)
def weights(place, count):
    inspect_gguf(place, (), [tensor(b"t", count, kind=Type.IQ1_S)], count // 256 * 50)


@edge("Model files/Metadata keys", 65536, full=True)
def keys(place, count):
    inspect_gguf(place, [text(b"%x" % i) + bytes(5) for i in range(count)])


@edge("Model files/Nesting", 8)
def arrays(place, depth):
    value = struct.pack("<IQ", 9, 1) * (depth - 1) + struct.pack("<IQ", 0, 0)
    inspect_gguf(place, [text(b"k") + struct.pack("<I", 9) + value])


@edge("Model files/Names that hash", 256, "collides with 256")
def alike_tensors(place, count):
    inspect_gguf(place, (), [tensor(name.encode(), 1) for name in colliding(count)], 4 * count)


@edge("Model files/Names that hash", 256, "collides with 256")
def alike_keys(place, count):
    inspect_gguf(place, [text(name.encode()) + bytes(5) for name in colliding(count)])


# ---- Shapes. Their weights are a hole in the file. ----

SMALL = dict(layers=1, width=32, heads=1, kv_heads=1, head_size=32, feed_forward=32)
DENSE = replace(catalogue.TINY["qwen3"], **SMALL)
EXPERTS = replace(catalogue.TINY["qwen3moe"], **SMALL)
RECURRENT = replace(catalogue.TINY_VISION["qwen35"], vision=None, drafts=False, layers=2)
SEEING = catalogue.TINY_VISION["qwen3vl"]


def write_hollow(path, shape):
    vocabulary = make_vocabulary(catalogue.TINY_TOKENS, vision=bool(shape.vision))
    add_vocabulary = gguf_file._add_vocabulary
    unpadded = replace(shape, vocabulary=catalogue.TINY_TOKENS)
    with mock.patch.multiple(
        gguf_file,
        _data=lambda *_: (),
        _add_vocabulary=lambda writer, *_: add_vocabulary(writer, unpadded, vocabulary),
    ):
        gguf_file.write_gguf(path, shape, vocabulary, mixes.only(Type.F16))
    os.truncate(path, 8192 * MIB)
    return path


def shape_edge(row, limit, base, field, refusal=None, step=1, **others):
    @edge(f"A model's shape/{row}", limit, refusal, step, full=True)
    def shape(place, size):
        path = write_hollow(place.folder / "model.gguf", replace(base, **others | {field: size}))
        with tare.Model(path, context_tokens=2, threads=1) as model:
            model.session().evaluate([1])


def vision_edge(row, limit, field, refusal=None, step=1, sees=True, **others):
    @edge(f"A model's shape/{row}", limit, refusal, step, full=True)
    def encoder(place, size):
        value = tuple(range(size)) if field == "deep_blocks" else size
        vision = replace(SEEING.vision, **{"deep_blocks": ()} | others | {field: value})
        shape = replace(SEEING, vision=vision, layers=16)
        eyes = place.folder / "projector.gguf"
        with mock.patch.object(projector, "_data", lambda *_: ()):
            projector.write_projector(eyes, "model", shape, Type.F16)
        os.truncate(eyes, 16384 * MIB)
        path = write_hollow(place.folder / "model.gguf", shape)
        with tare.Model(path, projector=eyes, image_min_tokens=1, image_max_tokens=1) as model:
            if sees:
                model.chat("", images=[np.zeros((8, 8, 3), np.uint8)], max_tokens=1)


shape_edge("Layers", 1024, DENSE, "layers")
shape_edge("Width", 262144, DENSE, "width")
shape_edge("Width", 262144, DENSE, "feed_forward")
shape_edge("Width", 262144, EXPERTS, "feed_forward", experts=1, experts_used=1)
shape_edge("Heads", 512, DENSE, "heads")
shape_edge("Values in a head", 512, DENSE, "head_size", step=2)
shape_edge("Values in a recurrent", 256, RECURRENT, "key_size")
shape_edge("Values in a recurrent", 256, RECURRENT, "value_size")
shape_edge("Taps", 8, RECURRENT, "taps")
shape_edge("Experts |", 1024, EXPERTS, "experts")
shape_edge("Experts for", 64, EXPERTS, "experts_used", experts=128)
shape_edge("Rows", 1 << 24, DENSE, "vocabulary", width=8)
vision_edge("Blocks", 256, "blocks")
vision_edge("Its width", 16384, "width", step=128, heads=32, blocks=1, merge_side=1, sees=False)
vision_edge("Its DeepStack", 15, "deep_blocks", blocks=16)
vision_edge("A side of its table", 1024, "table_side", "image_size")
vision_edge("A side of a patch", 64, "patch_side")
vision_edge("A side of a patch", 4, "merge_side")

# ---- Values ----


def logits_with_cached(place, value):
    """Every head caches `value` beside a smaller one, so the logits show what was kept of it."""
    path = shutil.copyfile(place.models / "tiny-qwen2.gguf", place.folder / "model.gguf")
    for weights in GGUFReader(path, "r+").tensors:
        if ".attn_v." in weights.name:
            weights.data[:] = 0
        if weights.name.endswith(".attn_v.bias"):
            weights.data[::32], weights.data[1::32] = value, 32768
    with tare.Model(path, value_cache="q8_0", threads=1) as model:
        logits = np.array(model.session().evaluate([1]))
    assert np.isfinite(logits).all()
    return logits


def clamp_edge(sign):
    @edge("Runtimes, sessions and steps/Magnitude", sign * 65024, "clamped", step=sign * 512)
    def cached(place, value):
        if np.array_equal(*(logits_with_cached(place, v) for v in (value, value - sign * 512))):
            raise Refused("clamped")


clamp_edge(1)
clamp_edge(-1)

# ---- Vocabularies ----


def load_vocabulary(place, more=(), added=(), merges=(), ends=(), first=()):
    document = json.loads((place.models / "tiny-qwen2" / "tokenizer.json").read_bytes())
    spellings = [*first, *list(document["model"]["vocab"])[:256], *more]
    vocab = {token: i for i, token in enumerate(spellings)}
    document["model"] |= {"vocab": vocab, "merges": merges}
    document["added_tokens"] = [
        {"id": len(vocab) + i, "content": token, "special": True} for i, token in enumerate(added)
    ]
    (place.folder / "tokenizer.json").write_text(json.dumps(document))
    (place.folder / "generation_config.json").write_text(json.dumps({"eos_token_id": list(ends)}))
    with tare.Model(place.folder, vocabulary_only=True) as model:
        assert model.detokenize(model.tokenize("a b")) == b"a b"


@edge("Tokenizers/Text in", 256 * MIB, full=True)
def tokenized(place, size):
    """An added token is the cheapest text, since it needs no merging."""
    load_vocabulary(place, added=["#" * 512])
    with tare.Model(place.folder, vocabulary_only=True) as model:
        model.tokenize(b"#" * size, parse_special=True)


@edge("Tokenizers/Tokens in", 2097151, full=True)
def tokens(place, count):
    load_vocabulary(place, [f"_{i:x}" for i in range(count - 256)])


@edge("Tokenizers/One token", 4 * KIB)
def token(place, size):
    load_vocabulary(place, ["x" * size])


@edge("Tokenizers/Merges", 4194304, full=True)
def merges(place, count):
    load_vocabulary(place, ["xy"], merges=["x y"] * count)


@edge("Tokenizers/One added", 512)
def added_token(place, size):
    load_vocabulary(place, added=["x" * size])


@edge("Tokenizers/All added", 4 * MIB, full=True)
def added_tokens(place, size):
    added, beginnings = [], set()
    while size:
        name = f"{len(added):04x}"
        fresh = {name[:end] for end in range(1, 5)} - beginnings
        tail = min(500, size - len(fresh))
        added.append(name + "x" * tail)
        beginnings |= fresh
        size -= len(fresh) + tail
    load_vocabulary(place, added=added)


@edge("Tokenizers/Tokens that start", 64)
def turn_ends(place, count):
    load_vocabulary(place, ends=range(count))


@edge("Tokenizers/Tokens that hash", 1024, "1024 tokens hash alike")
def alike_tokens(place, count):
    """They come first, so that no byte is in their way."""
    load_vocabulary(place, first=colliding(count))
