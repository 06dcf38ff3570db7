"""The tensors of Qwen3-VL's encoder, and its part of a Hugging Face folder."""

from collections.abc import Callable, Iterator
from math import prod, sqrt
from typing import Any

import numpy as np

from model_maker.shape import Shape, Tensor, Vision, matrix, norm
from model_maker.values import Floats

ROOT = "model.visual"
KERNEL = f"{ROOT}.patch_embed.proj.weight"
KERNEL_FRAMES = ("v.patch_embd.weight", "v.patch_embd.weight.1")  # GGUF splits it
POSITIONS = "v.position_embd.weight"
MEAN = DEVIATION = (0.5, 0.5, 0.5)


def encoder_of(shape: Shape) -> Vision:
    if shape.vision is None:
        raise ValueError(f"{shape.architecture} has no vision encoder")
    return shape.vision


def _bias(name: str, module: str, size: int) -> Tensor:
    return Tensor(f"{name}.bias", f"{module}.bias", (size,), 0.25)


def _linear(name: str, module: str, outputs: int, inputs: int) -> tuple[Tensor, Tensor]:
    return matrix(name, module, outputs, inputs), _bias(name, module, outputs)


def _layer_norm(name: str, module: str, size: int) -> tuple[Tensor, Tensor]:
    return norm(name, module, size), _bias(name, module, size)


def _block(vision: Vision, block: str, module: str) -> Iterator[Tensor]:
    width, hidden = vision.width, vision.feed_forward
    yield from _layer_norm(f"{block}.ln1", f"{module}.norm1", width)
    yield from _linear(f"{block}.attn_qkv", f"{module}.attn.qkv", 3 * width, width)
    yield from _linear(f"{block}.attn_out", f"{module}.attn.proj", width, width)
    yield from _layer_norm(f"{block}.ln2", f"{module}.norm2", width)
    yield from _linear(f"{block}.ffn_up", f"{module}.mlp.linear_fc1", hidden, width)
    yield from _linear(f"{block}.ffn_down", f"{module}.mlp.linear_fc2", width, hidden)


def tensors_of(shape: Shape) -> Iterator[Tensor]:
    vision = encoder_of(shape)
    patch = (3, vision.patch_side, vision.patch_side)
    for name in KERNEL_FRAMES:
        yield Tensor(name, KERNEL, (vision.width, *patch), 1 / sqrt(prod(patch)))
    yield _bias("v.patch_embd", f"{ROOT}.patch_embed.proj", vision.width)
    yield Tensor(POSITIONS, f"{ROOT}.pos_embed.weight", (vision.table_side**2, vision.width), 0.5)
    for block in range(vision.blocks):
        yield from _block(vision, f"v.blk.{block}", f"{ROOT}.blocks.{block}")

    joined = vision.width * vision.merge_side**2
    for index, block in enumerate(vision.deep_blocks):
        name, module = f"v.deepstack.{block}", f"{ROOT}.deepstack_merger_list.{index}"
        yield from _layer_norm(f"{name}.norm", f"{module}.norm", joined)
        yield from _linear(f"{name}.fc1", f"{module}.linear_fc1", joined, joined)
        yield from _linear(f"{name}.fc2", f"{module}.linear_fc2", shape.width, joined)
    yield from _layer_norm("v.post_ln", f"{ROOT}.merger.norm", vision.width)
    yield from _linear("mm.0", f"{ROOT}.merger.linear_fc1", joined, joined)
    yield from _linear("mm.2", f"{ROOT}.merger.linear_fc2", shape.width, joined)


def folder_weights(shape: Shape, values_of: Callable[[Tensor], Floats]) -> dict[str, Floats]:
    tensors = list(tensors_of(shape))
    frames = [values_of(tensor) for tensor in tensors if tensor.folder_name == KERNEL]
    weights = {tensor.folder_name: values_of(tensor) for tensor in tensors}
    return weights | {KERNEL: np.stack(frames, axis=2)}


def config_of(shape: Shape) -> dict[str, Any]:
    vision = encoder_of(shape)
    return {
        "depth": vision.blocks,
        "hidden_size": vision.width,
        "hidden_act": "gelu_pytorch_tanh",
        "intermediate_size": vision.feed_forward,
        "num_heads": vision.heads,
        "in_channels": 3,
        "patch_size": vision.patch_side,
        "spatial_merge_size": vision.merge_side,
        "temporal_patch_size": len(KERNEL_FRAMES),
        "num_position_embeddings": vision.table_side**2,
        "out_hidden_size": shape.width,
        "deepstack_visual_indexes": list(vision.deep_blocks),
    }


def processor_configs(shape: Shape) -> dict[str, dict[str, Any]]:
    """By file name. The limits are the published ones, which a projector's reader must assume."""
    vision = encoder_of(shape)
    common = {
        "processor_class": "Qwen3VLProcessor",
        "patch_size": vision.patch_side,
        "merge_size": vision.merge_side,
        "temporal_patch_size": len(KERNEL_FRAMES),
        "image_mean": MEAN,
        "image_std": DEVIATION,
    }
    still = {
        "image_processor_type": "Qwen2VLImageProcessorFast",
        "size": {"shortest_edge": 65_536, "longest_edge": 16_777_216},
    }
    video = {
        "video_processor_type": "Qwen3VLVideoProcessor",
        "size": {"shortest_edge": 4_096, "longest_edge": 25_165_824},
    }
    return {
        "preprocessor_config.json": common | still,
        "video_preprocessor_config.json": common | video,
    }
