"""Conversations in OpenAI's form, as arrays of tare_message."""

from __future__ import annotations

import base64
import binascii
from collections.abc import Iterator, Mapping, Sequence
from ctypes import c_double
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _structs
from ._convert import c_array, c_json, c_string
from ._handle import Handle
from ._library import checked, lib
from .errors import ArgumentError, FormatError
from .pictures import Picture, Video, pixels_of

if TYPE_CHECKING:
    from .pictures import Pixels

Message: TypeAlias = Mapping[str, Any]
Prompt: TypeAlias = str | Sequence[Message]
Pictures: TypeAlias = "Picture | Video | Sequence[Picture | Video]"

# With these, Qwen's examples size or cut one picture or video.
SHAPING_KEYS = (
    *("min_pixels", "max_pixels", "total_pixels", "resized_width", "resized_height"),
    *("nframes", "min_frames", "max_frames", "video_start", "video_end"),
)


def _data_of(url: object) -> Any:
    """A string in a message may come from anyone, so it never names a file or a host."""
    if not isinstance(url, str):
        return url
    head, comma, data = url.partition(",")
    if not (comma and head.startswith("data:") and head.endswith(";base64")):
        raise ArgumentError(
            f"a picture in a message is {url[:60]!r}; expected a base64 data: URL. tare fetches "
            "nothing, and opens a file only when given a pathlib.Path"
        )
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except (binascii.Error, ValueError) as error:
        raise FormatError(f"a picture's data: URL is not base64: {error}") from None


def _value_of(part: Mapping[str, Any]) -> Any:
    kind = part.get("type")
    if kind not in ("text", "image_url", "image", "video") or kind not in part:
        raise ArgumentError(
            f"a part of a message has the type {kind!r}; expected 'text', 'image_url', 'image' or "
            "'video', with its value under that name"
        )
    value = part[kind]
    if kind == "text":
        c_string(value, "the text of a part")
        return value
    for key in SHAPING_KEYS:
        if part.get(key) is not None:
            raise ArgumentError(
                f"a part of a message has {key!r}; resize or cut it first, or set the model's "
                "image_min_tokens and image_max_tokens"
            )
    if kind == "video":
        frames = [_data_of(frame) for frame in value] if isinstance(value, list | tuple) else value
        if isinstance(frames, Video):
            return frames
        rate = part.get("sample_fps", part.get("fps"))
        return Video(frames) if rate is None else Video(frames, float(rate))
    return _data_of(value.get("url") if isinstance(value, Mapping) else value)


def _parts_of(content: Any) -> Iterator[Any]:
    for part in content if isinstance(content, list | tuple) else [content]:
        yield _value_of(part) if isinstance(part, Mapping) else part


def _listed(images: Any) -> list[Any]:
    is_several = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
    return list(images) if is_several else [images]


def image_of(pixels: Pixels) -> _structs.Image:
    """Points into the pixels."""
    return _structs.Image(pixels.ctypes.data, pixels.shape[-2], pixels.shape[-3])


class Conversation:
    """Holds all that its `array` points to. `images` go before the text of the last user turn."""

    def __init__(
        self, model: Handle, prompt: Prompt, images: Pictures | None, system: str | None
    ) -> None:
        messages: list[Any] = [{"role": "user", "content": prompt}]
        if not isinstance(prompt, str):
            if not isinstance(prompt, Sequence) or not all(isinstance(m, Mapping) for m in prompt):
                raise ArgumentError("the prompt must be a string, or a list of messages as dicts")
            messages = list(prompt)
        if system is not None:
            messages.insert(0, {"role": "system", "content": system})
        extra = [] if images is None else _listed(images)
        asked = [index for index, each in enumerate(messages) if each.get("role") == "user"]
        if extra and not asked:
            raise ArgumentError("there are images, but no message of the user to put them in")
        self._model = model
        self._pixels: list[Pixels] = []
        self.count = len(messages)
        structs = [
            self._message(each, extra if extra and index == asked[-1] else [])
            for index, each in enumerate(messages)
        ]
        self.array = c_array(_structs.Message, structs)

    def _message(self, message: Message, leading: list[Any]) -> _structs.Message:
        fields = dict(message)
        struct = _structs.Message(c_string(fields.pop("role", None), "a message's role"))
        images = [self._image(picture, 0) for picture in leading]
        if (content := fields.pop("content", None)) is not None:
            text = bytearray()
            for part in _parts_of(content):
                if isinstance(part, str):
                    text += c_string(part, "a message's text")
                else:
                    images.append(self._image(part, len(text)))
            struct.text = bytes(text)
        if fields:
            struct.fields_json = c_json(fields, "a message")
        if images:
            struct.images, struct.image_count = c_array(_structs.Image, images), len(images)
        return struct

    def _image(self, picture: Picture | Video, text_offset: int) -> _structs.Image:
        pixels = self._resized(picture) if isinstance(picture, Video) else pixels_of(picture)
        self._pixels.append(pixels)
        image = image_of(pixels)
        image.text_offset = text_offset
        if isinstance(picture, Video):
            image.frames, image.resized = len(pixels), True
            image.seconds = c_array(c_double, picture.seconds)
        return image

    def _resized(self, video: Video) -> Pixels:
        """Only one frame at a time is held at its full size."""
        import numpy as np

        first = pixels_of(video.frames[0])
        whole, grid = image_of(first), _structs.ImageGrid()
        whole.frames = len(video.frames)
        with self._model.use() as model:
            checked(lib.tare_image_measure, model, whole, grid)
        resized = np.empty((len(video.frames), grid.height, grid.width, 3), np.uint8)
        for index, frame in enumerate(video.frames):
            pixels = pixels_of(frame) if index else first
            if pixels.shape != first.shape:
                raise ArgumentError(
                    f"frame {index} of the video is {pixels.shape[1]}x{pixels.shape[0]}, and the "
                    f"first is {whole.width}x{whole.height}"
                )
            with self._model.use() as model:
                into = resized[index].ctypes.data
                checked(
                    lib.tare_image_resize, model, image_of(pixels), grid.width, grid.height, into
                )
        return resized
