"""The tiny Z-Image in the forms in which its weights and adapters are published."""

import json
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from gguf import GGUFReader, dequantize
from model_maker import autoencoder, catalogue, transformer, z_image
from model_maker.values import encode, random_floats
from safetensors.torch import load_file, save_file

TINY = Path(__file__).resolve().parents[2] / "build" / "models" / "z-image-tiny"
FILES = {
    "source": TINY / "diffusion.gguf",
    "text_encoder": TINY / "llm.gguf",
    "vae": TINY / "vae.safetensors",
}
TENSORS = {t.name: t for t in transformer.tensors_of(catalogue.Z_IMAGE_TINY.transformer)}
VAE_TENSORS = {t.name: t for t in autoencoder.tensors_of(catalogue.Z_IMAGE_TINY.vae)}


@dataclass(frozen=True)
class Model:
    """What tare loads, and what diffusers must be told to compute the same."""

    load: dict = field(default_factory=FILES.copy)  # for tare.Diffuser
    changes: dict = field(default_factory=dict)  # these two are for Judge.expect
    quantised: tuple[str, ...] = ()
    loras: tuple[tuple[Path, float], ...] = ()

    def with_files(self, **files):
        return replace(self, load=self.load | files)

    def with_weights(self, part, weights):
        return replace(self, changes=self.changes | {part: weights})


def save(path, weights):
    save_file({name: values.contiguous().clone() for name, values in weights.items()}, path)
    return path


def _for_diffusers(module, tensors, weights):
    named = module.for_diffusers({tensors[n]: v.float().numpy() for n, v in weights.items()})
    return {name: torch.from_numpy(values) for name, values in named.items()}


# ---- The transformer ----


def transformer_weights():
    """Under the published names."""
    return {name: torch.from_numpy(random_floats(tensor)) for name, tensor in TENSORS.items()}


def judging(weights, model=None):
    return (model or Model()).with_weights(
        "transformer", _for_diffusers(transformer, TENSORS, weights)
    )


def with_transformer(folder, weights, prefix=""):
    stored = {prefix + name: values for name, values in weights.items()}
    return judging(weights).with_files(source=save(folder / "transformer.safetensors", stored))


def with_gguf(path):
    stored = {tensor.name: tensor for tensor in GGUFReader(path).tensors}
    weights = {n: torch.tensor(dequantize(t.data, t.tensor_type)) for n, t in stored.items()}
    quantised = {n: v for n, v in weights.items() if stored[n].tensor_type == Type.Q8_0}
    names = tuple(_for_diffusers(transformer, TENSORS, quantised))
    return replace(judging(weights).with_files(source=path), quantised=names)


def in_q8_0(folder, weights):
    z_image.write_transformer(
        folder / "q8_0.gguf",
        replace(catalogue.Z_IMAGE_TINY, transformer_type=Type.Q8_0),
        lambda tensor, kind: [encode(weights[tensor.name].numpy(), kind)],
    )
    return with_gguf(folder / "q8_0.gguf")


def constant_transformer(change):
    """Its output is `change` everywhere, which lays bare the noise and the schedule."""
    weights = transformer_weights()
    weights["final_layer.linear.weight"].zero_()
    weights["final_layer.linear.bias"].fill_(change)
    return weights


def outgrowing_f16():
    """Values, attention's outputs and the feed-forward's grow large. A norm follows each."""
    weights = transformer_weights()
    for name, values in weights.items():
        if name.endswith("qkv.weight"):
            values.div_(8).chunk(3)[2].mul_(2e5)
        elif name.endswith("attention_norm1.weight"):
            values.mul_(8)  # so that the weights themselves stay within f16, as real ones do
        elif name.endswith("w1.weight"):
            values.mul_(100)
        elif name.endswith("w3.weight"):
            values.mul_(1e5)
    return weights


# ---- The other parts ----


def vae_weights():
    return load_file(FILES["vae"])


def with_vae(folder, weights, model=None):
    model = (model or Model()).with_files(vae=save(folder / "ae.safetensors", weights))
    return model.with_weights("vae", _for_diffusers(autoencoder, VAE_TENSORS, weights))


def text_weights():
    return load_file(TINY / "diffusers" / "text_encoder" / "model.safetensors")


def with_bare_text_encoder(folder, stored, meant=None, model=None):
    """As ComfyUI has it: one file, with no configuration and no tokenizer."""
    path = save(folder / "qwen_3.safetensors", stored)
    model = (model or Model()).with_files(text_encoder=path, tokenizer=FILES["text_encoder"])
    weights = {name.removeprefix("model."): v.float() for name, v in (meant or stored).items()}
    return model.with_weights("text_encoder", weights)


def in_bf16(weights):
    return {name: values.bfloat16() for name, values in weights.items()}


def in_fp8(weights, kind, scale_name=None):
    """Gives what is stored, and what it stands for. Without scales, every tensor is cast."""
    stored, meant = {}, {}
    for name, values in weights.items():
        is_matrix = values.ndim == 2 and name.endswith(".weight")
        scale = torch.tensor(1.0)
        if scale_name and is_matrix:
            scale = values.abs().max() / torch.finfo(kind).max
            stored[name.removesuffix("weight") + scale_name] = scale
        stored[name] = (values / scale).to(kind) if is_matrix or not scale_name else values
        meant[name] = stored[name].float() * scale
    return stored, meant


def copy_folder(folder):
    return Path(shutil.copytree(TINY / "diffusers", folder / "copy"))


def shard(part, count=3):
    """Splits the weights of a folder's part, as large models are published."""
    (whole,) = part.glob("*.safetensors")
    weights, places = load_file(whole), {}
    for number in range(count):
        names, file = list(weights)[number::count], f"{whole.stem}-{number + 1:05}-of-{count:05}"
        save(part / f"{file}.safetensors", {name: weights[name] for name in names})
        places |= dict.fromkeys(names, f"{file}.safetensors")
    (part / f"{whole.name}.index.json").write_text(json.dumps({"weight_map": places}))
    whole.unlink()


# ---- LoRAs ----


def layers(split):
    """The shape of every matrix, named as diffusers names it or as the published file does."""
    weights = judging(transformer_weights()).changes["transformer"] if split else None
    return {
        name.removesuffix(".weight"): values.shape
        for name, values in (weights or transformer_weights()).items()
        if values.ndim == 2 and name.endswith(".weight")
    }


def make_adapters(shapes, rank=4, seed=0):
    """A down and an up matrix for each layer."""
    generator = np.random.default_rng(seed)

    def matrix(rows, columns):
        return torch.from_numpy(generator.normal(0, 0.5 / columns**0.5, (rows, columns))).float()

    return {
        n: (matrix(rank, inputs), matrix(outputs, rank)) for n, (outputs, inputs) in shapes.items()
    }


def lora_tensors(adapters, prefix="diffusion_model.", down="lora_A", up="lora_B", alpha=None):
    """With a prefix that ends in an underscore, the names have no dots, as kohya's have none."""
    tensors = {}
    for layer, matrices in adapters.items():
        name = prefix + (layer.replace(".", "_") if prefix.endswith("_") else layer)
        tensors[f"{name}.{down}.weight"], tensors[f"{name}.{up}.weight"] = matrices
        if alpha is not None:
            tensors[f"{name}.alpha"] = torch.tensor(alpha)
    return tensors


def with_lora(folder, adapters, strength=1, model=None, **naming):
    """The judge gets the adapters merged into its weights."""
    model = model or judging(transformer_weights())
    path = save(folder / f"lora{len(model.loras)}.safetensors", lora_tensors(adapters, **naming))
    weights = dict(model.changes["transformer"])
    for layer, (down, up) in adapters.items():
        name, rank = f"{layer}.weight", len(down)
        change = {name: strength * naming.get("alpha", rank) / rank * up.float() @ down.float()}
        if name in TENSORS:
            change = _for_diffusers(transformer, TENSORS, change)
        weights |= {name: weights[name] + values for name, values in change.items()}
    model = model.with_weights("transformer", weights)
    return replace(model, loras=(*model.loras, (path, strength)))
