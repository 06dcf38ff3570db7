"""The nodes that load a diffuser and generate pictures."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import tare
import torch
from tare.diffuser import LATENT_CELL, MAX_SIDE, SIDE_GRAIN

from . import folders, inputs
from .inputs import Inputs, choice, link, real, switch, text, whole
from .painter import Painter, tokenizer_for
from .progress import show_status

OWN = "the diffusers folder's"
LATENT_CHANNELS = 16
SEEDS = 2**64
Loras = tuple[tuple[Path, float], ...]


def _file(name: str, kind: str) -> Path:
    return folders.path_of(name, folders.weights(kind), kind)


def _paths(model: str, text_encoder: str, vae: str) -> tuple[Path, Path | None, Path | None]:
    return (
        folders.path_of(model, folders.diffusers(), "diffusion_models"),
        None if text_encoder == OWN else _file(text_encoder, "text_encoders"),
        None if vae == OWN else _file(vae, "vae"),
    )


class LoadDiffuser:
    DESCRIPTION = "Chooses the files of Z-Image. It takes memory only while it makes a picture."
    CATEGORY = "tare"
    FUNCTION = "run"
    RETURN_TYPES = ("TARE_DIFFUSER",)
    RETURN_NAMES = ("diffuser",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {
            "required": {
                "model": choice(
                    folders.diffusers(),
                    "A file in models/diffusion_models or unet, or a folder in models/diffusers.",
                ),
                "text_encoder": choice(
                    [*folders.weights("text_encoders"), OWN], "Qwen3-4B, in models/text_encoders."
                ),
                "vae": choice([*folders.weights("vae"), OWN], "FLUX.1's, in models/vae."),
            },
            "optional": {
                "device": inputs.device(),
                "stream_weights": switch(
                    False, "Keep no weights on the GPU. It is done anyway if they do not fit."
                ),
                "text_encoder_on_cpu": switch(False, "Read the prompts on the CPU."),
                "vae_on_cpu": switch(False, "Encode and decode pictures on the CPU."),
                "isolate": inputs.isolate(),
            },
        }

    @classmethod
    def IS_CHANGED(cls, model: str = "", text_encoder: str = "", vae: str = "", **_: Any) -> str:
        """Loads a file again once it has been replaced. An input that is a link comes as None."""
        if not model:
            return ""
        return folders.stamp(filter(None, _paths(model, text_encoder or OWN, vae or OWN)))

    def run(
        self,
        model: str,
        text_encoder: str,
        vae: str,
        device: str = "auto",
        stream_weights: bool = False,
        text_encoder_on_cpu: bool = False,
        vae_on_cpu: bool = False,
        isolate: bool = True,
    ) -> tuple[Painter]:
        path, encoder_path, vae_path = _paths(model, text_encoder, vae)
        options: tare.DiffuserOptions = {
            "text_encoder": encoder_path,
            "vae": vae_path,
            "tokenizer": tokenizer_for(path, encoder_path),
            "stream_weights": stream_weights,
            "text_encoder_on_cpu": text_encoder_on_cpu,
            "vae_on_cpu": vae_on_cpu,
        }
        return (Painter(model, path, None if device == "auto" else device, isolate, options),)


class Lora:
    DESCRIPTION = "Adds a LoRA to those of a picture. It is never merged into the weights."
    CATEGORY = "tare"
    FUNCTION = "run"
    RETURN_TYPES = ("TARE_LORAS",)
    RETURN_NAMES = ("loras",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {
            "required": {
                "lora": choice(folders.weights("loras"), "A file in models/loras."),
                "strength": real(1, -100, 100, "0 leaves it out."),
            },
            "optional": {"loras": link("TARE_LORAS", "From another LoRA (tare).")},
        }

    @classmethod
    def IS_CHANGED(cls, lora: str = "", **_: Any) -> str:
        return folders.stamp([_file(lora, "loras")] if lora else [])

    def run(self, lora: str, strength: float, loras: Loras = ()) -> tuple[Loras]:
        return ((*loras, (_file(lora, "loras"), strength)) if strength else loras,)


def _starts(noise: str, seed: int, width: int, height: int) -> Iterator[tare.PictureOptions]:
    """ComfyUI draws a whole batch from one seed, and stable-diffusion.cpp counts up from it."""
    generator = torch.Generator().manual_seed(seed)
    shape = LATENT_CHANNELS, height // LATENT_CELL, width // LATENT_CELL
    while noise == "ComfyUI":
        yield {"noise": torch.randn(shape, generator=generator, dtype=torch.float32)}
    while True:
        yield {"noise_kind": "philox", "seed": seed}
        seed = (seed + 1) % SEEDS


class GenerateImages:
    DESCRIPTION = "Makes pictures from a prompt, or from a prompt and an image."
    CATEGORY = "tare"
    FUNCTION = "run"
    RETURN_TYPES = ("IMAGE",)
    RETURN_NAMES = ("images",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        side = whole(1024, SIDE_GRAIN, MAX_SIDE, "An image gives its own.", step=SIDE_GRAIN)
        return {
            "required": {
                "diffuser": link("TARE_DIFFUSER", "From Load Diffuser (tare)."),
                "prompt": text("", "What to show."),
                "negative_prompt": text("", "What to avoid. It counts only if guidance is not 1."),
                "width": side,
                "height": side,
                "steps": whole(8, 1, 1000, "About 8 for Turbo, and 28 to 50 for the base model."),
                "guidance": real(1, 0, 100, "ComfyUI's cfg: 1 for Turbo, about 4 for the base."),
                "seed": whole(0, 0, SEEDS - 1, "For the noise.", control_after_generate=True),
            },
            "optional": {
                "loras": link("TARE_LORAS", "From LoRA (tare)."),
                "image": link("IMAGE", "Pictures to start from, each in turn."),
                "strength": real(0.75, 0.01, 1, "The share of the steps that an image takes."),
                "batch_count": whole(1, 1, 4096, "How many pictures, or how many for each image."),
                "noise": choice(["ComfyUI", "stable-diffusion.cpp"], "Whose noise a seed gives."),
                "schedule": choice(
                    ["reference", "discrete"], "That of diffusers, or stable-diffusion.cpp's."
                ),
                "shift": real(0, 0, 100, "Of the schedule. 0: the diffusers folder's, or 3."),
                "previews": switch(True, "Decode a small picture after each step."),
            },
            "hidden": inputs.NODE_ID,
        }

    def run(
        self,
        diffuser: Painter,
        prompt: str,
        negative_prompt: str,
        width: int,
        height: int,
        steps: int,
        guidance: float,
        seed: int,
        loras: Loras = (),
        image: Any = None,
        strength: float = 0.75,
        batch_count: int = 1,
        noise: str = "ComfyUI",
        schedule: Literal["reference", "discrete"] = "reference",
        shift: float = 0,
        previews: bool = True,
        node_id: str | None = None,
    ) -> tuple[Any]:
        if image is not None:
            if not len(image):
                raise ValueError("image is an empty batch")
            height, width = (max(1, round(n / SIDE_GRAIN)) * SIDE_GRAIN for n in image.shape[1:3])
        common: tare.PictureOptions = {
            "negative_prompt": negative_prompt,
            "width": width,
            "height": height,
            "steps": steps,
            "guidance": guidance,
            "loras": loras,
            "strength": strength,
            "schedule": schedule,
            "shift": shift,
        }
        starts = _starts(noise, seed, width, height)
        pictures = [
            common | next(starts) | {"source": source}
            for source in ([None] if image is None else image)
            for _ in range(batch_count)
        ]
        paintings = diffuser.paint(prompt, pictures, previews)

        plan = diffuser.plan
        status = (
            f"{len(paintings)} at {width}x{height}, {paintings[0].steps} steps on {plan.device}"
        )
        status += "; weights streamed" if plan.streams_weights else ""
        status += f"; {plan.note}" if plan.note else ""
        logging.info("tare: %s: %s", diffuser.name, status)
        show_status(node_id, status)
        pixels = torch.stack([torch.from_numpy(painting.pixels) for painting in paintings])
        return (pixels.float().div_(255),)
