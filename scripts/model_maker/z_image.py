"""Writes Z-Image: as the three files that stable-diffusion.cpp takes, and as a diffusers folder."""

import json
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import prod, sqrt
from pathlib import Path

from gguf import GGML_QUANT_SIZES, GGUFWriter
from gguf import GGMLQuantizationType as Type

from model_maker import autoencoder, transformer
from model_maker.atomic import replacing
from model_maker.folder import Files, model_files, tokenizer_files, write_files
from model_maker.gguf_file import write_file, write_gguf
from model_maker.mixes import Mix
from model_maker.shape import Shape, Tensor
from model_maker.values import Bytes, encode, is_quantised, random_chunks, random_floats
from model_maker.vocabulary import make_vocabulary

LORA_RANK = 4


@dataclass(frozen=True, kw_only=True)
class ZImage:
    transformer: transformer.Transformer
    transformer_type: Type  # of its blocks' matrices
    text_encoder: Shape
    text_mix: Mix
    tokens: int
    vae: autoencoder.Autoencoder
    float_type: Type  # of the VAE, and of the transformer's other matrices


def rounded_floats(tensor: Tensor, kind: Type) -> Iterable[Bytes]:
    """Every type then holds the same model."""
    return [encode(random_floats(tensor), kind)]


def _quickest_data(tensor: Tensor, kind: Type) -> Iterable[Bytes]:
    return random_chunks(tensor, kind) if is_quantised(kind) else rounded_floats(tensor, kind)


def write_transformer(
    path: Path, model: ZImage, data_of: Callable[[Tensor, Type], Iterable[Bytes]] = _quickest_data
) -> None:
    def type_of(tensor: Tensor) -> Type:
        if len(tensor.sizes) == 1:
            return Type.F32
        is_in_block = tensor.name.startswith(("layers", "context_refiner", "noise_refiner"))
        return model.transformer_type if is_in_block else model.float_type

    tensors = [(tensor, type_of(tensor)) for tensor in transformer.tensors_of(model.transformer)]
    write_file(path, GGUFWriter(None, "lumina2"), tensors, data_of)


def _write_safetensors(path: Path, tensors: list[Tensor], kind: Type) -> None:
    """The safetensors package takes BF16 only from PyTorch."""
    header, end = {}, 0
    for tensor in tensors:
        start, end = end, end + prod(tensor.sizes) * GGML_QUANT_SIZES[kind][1]
        entry = {"dtype": kind.name, "shape": tensor.sizes, "data_offsets": (start, end)}
        header[tensor.name] = entry
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in tensors:  # flat, because `gguf` is slow over short rows
            file.write(encode(random_floats(tensor).ravel(), kind).data)


def write_parts(folder: Path, model: ZImage) -> None:
    write_transformer(folder / "diffusion.gguf", model)
    vocabulary = make_vocabulary(model.tokens)
    write_gguf(folder / "llm.gguf", model.text_encoder, vocabulary, model.text_mix)
    vae = autoencoder.tensors_of(model.vae)
    _write_safetensors(folder / "vae.safetensors", vae, model.float_type)


def _diffusers_files(model: ZImage) -> dict[str, Files]:
    weights_name = "diffusion_pytorch_model.safetensors"
    denoiser = {t: random_floats(t) for t in transformer.tensors_of(model.transformer)}
    vae = {t: random_floats(t) for t in autoencoder.tensors_of(model.vae)}
    vocabulary = make_vocabulary(model.tokens)
    scheduler = "FlowMatchEulerDiscreteScheduler"
    index = {
        "_class_name": "ZImagePipeline",
        "scheduler": ["diffusers", scheduler],
        "text_encoder": ["transformers", "Qwen3Model"],
        "tokenizer": ["transformers", "PreTrainedTokenizerFast"],
        "transformer": ["diffusers", "ZImageTransformer2DModel"],
        "vae": ["diffusers", "AutoencoderKL"],
    }
    return {
        "scheduler": Files({"scheduler_config.json": {"_class_name": scheduler, "shift": 3.0}}),
        "text_encoder": model_files(model.text_encoder, vocabulary),
        "tokenizer": tokenizer_files(model.text_encoder, vocabulary),
        "transformer": Files(
            {"config.json": transformer.config_of(model.transformer)},
            {weights_name: transformer.for_diffusers(denoiser)},
        ),
        "vae": Files(
            {"config.json": autoencoder.config_of(model.vae)},
            {weights_name: autoencoder.for_diffusers(vae)},
        ),
        ".": Files({"model_index.json": index}),
    }


def write_diffusers_folder(path: Path, model: ZImage) -> None:
    path.mkdir(exist_ok=True)
    for name, files in _diffusers_files(model).items():
        write_files(path / name, files)


def _adapters(model: ZImage, *, split: bool) -> Iterator[Tensor]:
    """For the attention and the feed-forward of each of the joint layers."""
    for tensor in transformer.tensors_of(model.transformer):
        if not tensor.name.startswith("layers") or len(tensor.sizes) == 1:
            continue
        layer = (tensor.folder_name if split else tensor.name).removesuffix(".weight")
        parts = ("to_q", "to_k", "to_v") if split and "qkv" in layer else ("qkv",)
        outputs, inputs = tensor.sizes[0] // len(parts), tensor.sizes[1]
        for part in parts:
            name = "diffusion_model." + layer.replace("qkv", part)
            yield Tensor(f"{name}.lora_A.weight", "", (LORA_RANK, inputs), 1 / sqrt(inputs))
            yield Tensor(f"{name}.lora_B.weight", "", (outputs, LORA_RANK), 0.5 / sqrt(LORA_RANK))


def write_loras(folder: Path, model: ZImage) -> None:
    """One names the layers as the published transformer does, and one as diffusers does."""
    folder.mkdir(exist_ok=True)
    for name, split in (("fused", False), ("split", True)):
        adapters = list(_adapters(model, split=split))
        _write_safetensors(folder / f"{name}.safetensors", adapters, Type.F32)
