"""The nodes that load a language model and ask it things."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import tare

from . import folders, frames, inputs
from .inputs import Inputs, choice, link, real, switch, text, whole
from .language import Answer, LanguageModel
from .progress import show_status

MOST_TOKENS = 1 << 20
CUT_BY = {"max_tokens": "max_tokens", "context_full": "the loader's context_tokens"}
History = tuple[tare.Message, ...]


def _paths(model: str, projector: str) -> tuple[Path, Path | None]:
    path = folders.path_of(model, folders.models())
    if projector == "auto":
        return path, folders.projector_for(path)
    return path, None if projector == "none" else folders.path_of(projector, folders.projectors())


class LoadModel:
    DESCRIPTION = "Chooses a language or vision model. It takes memory only once a node uses it."
    CATEGORY = "tare"
    FUNCTION = "run"
    RETURN_TYPES = ("TARE_MODEL",)
    RETURN_NAMES = ("model",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {
            "required": {
                "model": choice(folders.models(), "A GGUF file or a model's folder in models/LLM."),
            },
            "optional": {
                "projector": choice(
                    ["auto", "none", *folders.projectors()],
                    "A GGUF model's vision encoder (mmproj). auto takes the one named like it.",
                ),
                "device": inputs.device(),
                "context_tokens": whole(
                    0, 0, MOST_TOKENS, "Room for a prompt and its answer. 0: 8,192 at most."
                ),
                "image_max_tokens": whole(
                    1024, 0, MOST_TOKENS, "Larger images are shrunk. 0: the model's limit."
                ),
                "gpu_layers": whole(-1, -1, 1024, "-1: as many as fit."),
                "cache": choice(["f16", "q8_0"], "q8_0 halves the context's memory."),
                "isolate": inputs.isolate(),
            },
        }

    @classmethod
    def IS_CHANGED(cls, model: str = "", projector: str = "auto", **_: Any) -> str:
        """Loads a file again once it has been replaced. An input that is a link comes as None."""
        if not model:
            return ""
        return folders.stamp(filter(None, _paths(model, projector or "none")))

    def run(
        self,
        model: str,
        projector: str = "auto",
        device: str = "auto",
        context_tokens: int = 0,
        image_max_tokens: int = 1024,
        gpu_layers: int = -1,
        cache: Literal["f16", "q8_0"] = "f16",
        isolate: bool = True,
    ) -> tuple[LanguageModel]:
        path, projector_path = _paths(model, projector)
        options: tare.ModelOptions = {
            "projector": projector_path,
            "text_only": projector == "none",
            "context_tokens": context_tokens,
            "image_max_tokens": image_max_tokens,
            "gpu_layers": None if gpu_layers < 0 else gpu_layers,
            "key_cache": cache,
            "value_cache": cache,
        }
        return (LanguageModel(model, path, None if device == "auto" else device, isolate, options),)


class Sampling:
    DESCRIPTION = "How words are drawn. Without this node, it is as the model's files recommend."
    CATEGORY = "tare"
    FUNCTION = "run"
    RETURN_TYPES = ("TARE_SAMPLING",)
    RETURN_NAMES = ("sampling",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {
            "required": {
                "temperature": real(0.8, 0, 5, "0 always takes the likeliest token."),
                "top_k": whole(40, 0, MOST_TOKENS, "0: off."),
                "top_p": real(0.95, 0.01, 1, "1: off."),
                "min_p": real(0.05, 0, 1, "0: off."),
                "repeat_penalty": real(1, 0.01, 5, "1: off."),
                "presence_penalty": real(0, -2, 2, "0: off."),
            }
        }

    def run(self, **sampling: float) -> tuple[dict[str, float]]:
        return (sampling,)


def _asking(prompt: str, links: dict[str, inputs.Input], **more: inputs.Input) -> Inputs:
    """The inputs of a node that calls `_ask`."""
    return {
        "required": {
            "model": link("TARE_MODEL", "From Load Model (tare)."),
            "prompt": text(prompt, "What to ask."),
            "max_tokens": whole(512, 1, MOST_TOKENS, "The longest answer, reasoning included."),
            "seed": whole(0, 0, 2**64 - 1, "For sampling.", control_after_generate="fixed"),
        },
        "optional": {
            **links,
            "sampling": link("TARE_SAMPLING", "From Sampling (tare)."),
            "thinking": switch(False, "Lets a model that can choose reason before it answers."),
            **more,
        },
        "hidden": inputs.NODE_ID,
    }


def _ask(
    model: LanguageModel,
    conversations: Sequence[History],
    max_tokens: int,
    seed: int,
    thinking: bool = False,
    sampling: tare.Sampling | None = None,
    node_id: str | None = None,
) -> list[Answer]:
    try:
        answers = model.answer(conversations, max_tokens, seed, thinking, sampling)
    except tare.ContextFullError as error:
        advice = "raise the loader's context_tokens, or give less text or fewer or smaller images"
        raise tare.ContextFullError(f"{error}; {advice}") from None
    replies = [answer.reply for answer in answers]
    status = f"{sum(reply.generated_tokens for reply in replies)} tokens on {model.plan.device}"
    for finish, limit in CUT_BY.items():
        if cut := sum(reply.finish == finish for reply in replies):
            status += f"; {cut} of {len(replies)} cut short by {limit}"
    if model.plan.note:
        status += f"; {model.plan.note}"
    logging.info("tare: %s: %s", model.name, status)
    show_status(node_id, status)
    return answers


def _question(model: LanguageModel, pictures: Sequence[Any], prompt: str) -> tare.Message:
    if pictures and not model.sees_images:
        raise ValueError(
            f"{model.name} cannot see; load a vision model, and if it is a GGUF file choose its "
            "projector (mmproj)"
        )
    return {"role": "user", "content": [*pictures, prompt]}


class Chat:
    DESCRIPTION = "Answers a prompt. Chain the history to go on with a conversation."
    CATEGORY = "tare"
    FUNCTION = "run"
    RETURN_TYPES = ("STRING", "STRING", "TARE_HISTORY")
    RETURN_NAMES = ("text", "reasoning", "history")

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        links = {
            "images": link("IMAGE", "The model sees the whole batch at once."),
            "history": link("TARE_HISTORY", "From an earlier Chat (tare)."),
        }
        return _asking("", links, system=text("", "Instructions. They replace the history's."))

    def run(
        self,
        model: LanguageModel,
        prompt: str,
        images: Any = (),
        history: History = (),
        system: str = "",
        **asking: Any,
    ) -> tuple[str, str, History]:
        if system:
            turns = (message for message in history if message["role"] != "system")
            history = {"role": "system", "content": system}, *turns
        history = *history, _question(model, list(images), prompt)
        [answer] = _ask(model, [history], **asking)
        history = *history, {"role": "assistant", "content": answer.text}
        return answer.text, answer.reasoning, history


class CaptionImages:
    DESCRIPTION = "Describes each image of a batch by itself, and gives a list of captions."
    CATEGORY = "tare"
    FUNCTION = "run"
    RETURN_TYPES = ("STRING",)
    RETURN_NAMES = ("captions",)
    OUTPUT_IS_LIST = (True,)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        described = _asking("Describe this image in one paragraph.", {})
        described["required"]["images"] = link("IMAGE", "Each gets a caption.")
        return described

    def run(
        self, model: LanguageModel, images: Any, prompt: str, **asking: Any
    ) -> tuple[list[str]]:
        conversations = [(_question(model, [image], prompt),) for image in images]
        return ([answer.text for answer in _ask(model, conversations, **asking)],)


class CaptionVideo:
    DESCRIPTION = "Describes a video, or a batch of images as the frames of one."
    CATEGORY = "tare"
    FUNCTION = "run"
    RETURN_TYPES = ("STRING",)
    RETURN_NAMES = ("caption",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return _asking(
            "Describe this video in one paragraph.",
            {
                "video": link("VIDEO", "Connect this or images."),
                "images": link("IMAGE", "The frames of a video."),
            },
            images_fps=real(24, 0.01, 1000, "The frame rate of images. A video has its own."),
            fps=real(2, 0.01, 1000, "How many frames of each second the model sees."),
            max_frames=whole(32, 1, 768, "The most frames, spread over the whole video."),
            max_side=whole(512, 32, 8192, "Larger frames are shrunk to this many pixels."),
        )

    def run(
        self,
        model: LanguageModel,
        prompt: str,
        video: Any = None,
        images: Any = None,
        images_fps: float = 24,
        fps: float = 2,
        max_frames: int = 32,
        max_side: int = 512,
        **asking: Any,
    ) -> tuple[str]:
        if (video is None) == (images is None):
            raise ValueError("connect either a video or images, and not both")
        if video is None:
            seen = frames.of_batch(images, images_fps, fps, max_frames, max_side)
        else:
            seen = frames.of_video(video, fps, max_frames, max_side)
        [answer] = _ask(model, [(_question(model, [seen], prompt),)], **asking)
        return (answer.text,)
