"""Writes a vision encoder as a GGUF projector (mmproj), with the keys and types that llama.cpp's
converter gives one."""

from pathlib import Path

from gguf import (
    GGML_QUANT_SIZES,
    GGML_QUANT_VERSION,
    GGUFType,
    GGUFWriter,
    LlamaFileType,
    VisionProjectorType,
)
from gguf import GGMLQuantizationType as Type

from model_maker import vision
from model_maker.gguf_file import write_file
from model_maker.shape import Shape, Tensor
from model_maker.values import Bytes, encode, random_floats


def type_of(tensor: Tensor, kind: Type) -> Type:
    if len(tensor.sizes) == 1 or tensor.name == vision.POSITIONS:
        return Type.F32
    if tensor.name in vision.KERNEL_FRAMES:
        return Type.F16 if kind == Type.F16 else Type.F32
    whole_blocks = tensor.sizes[-1] % GGML_QUANT_SIZES[kind][0] == 0
    return kind if whole_blocks else Type.F16


def _add_hyperparameters(writer: GGUFWriter, shape: Shape) -> None:
    encoder = vision.encoder_of(shape)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(VisionProjectorType.QWEN3VL)
    writer.add_vision_projection_dim(shape.width)
    writer.add_vision_image_size(encoder.table_side * encoder.patch_side)
    writer.add_vision_patch_size(encoder.patch_side)
    writer.add_vision_spatial_merge_size(encoder.merge_side)
    writer.add_vision_block_count(encoder.blocks)
    writer.add_vision_embedding_length(encoder.width)
    writer.add_vision_feed_forward_length(encoder.feed_forward)
    writer.add_vision_head_count(encoder.heads)
    writer.add_vision_attention_layernorm_eps(shape.epsilon)
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(list(vision.MEAN))
    writer.add_vision_image_std(list(vision.DEVIATION))
    writer.add_vision_is_deepstack_layers(
        [block in encoder.deep_blocks for block in range(encoder.blocks)]
    )


def _data(tensor: Tensor, kind: Type) -> list[Bytes]:
    return [encode(random_floats(tensor), kind)]


def write_projector(path: Path, model_name: str, shape: Shape, kind: Type) -> None:
    writer = GGUFWriter(None, "clip")
    writer.add_type(GGUFType.MMPROJ)
    writer.add_name(model_name)
    writer.add_file_type(LlamaFileType["ALL_F32" if kind == Type.F32 else f"MOSTLY_{kind.name}"])
    writer.add_quantization_version(GGML_QUANT_VERSION)
    _add_hyperparameters(writer, shape)
    tensors = [(tensor, type_of(tensor, kind)) for tensor in vision.tensors_of(shape)]
    write_file(path, writer, tensors, _data)
