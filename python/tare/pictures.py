"""Pictures in every form that Python has for them, as red, green and blue bytes.

NumPy and Pillow are imported only once a picture comes.
"""

from __future__ import annotations

import io
import math
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ._convert import from_tensor
from .errors import ArgumentError, FileError, FormatError, LimitError

if TYPE_CHECKING:
    import numpy as np
    import PIL.Image
    from numpy.typing import ArrayLike, NDArray

    Pixels: TypeAlias = NDArray[np.uint8]

# A PIL image, an array or tensor, a path, or the bytes of a file.
Picture: TypeAlias = "PIL.Image.Image | ArrayLike | os.PathLike[str] | str | bytes"

CHANNELS = (1, 3, 4)


class Video:
    """Frames of one size: a list of pictures, or an array or tensor with the frames first.

    `fps` is the rate of these frames. `seconds` gives the time of each instead.
    """

    def __init__(
        self,
        frames: Sequence[Picture] | ArrayLike,
        fps: float = 2,
        seconds: Sequence[float] | None = None,
    ) -> None:
        if isinstance(frames, str | bytes | os.PathLike):
            raise ArgumentError("a Video takes frames, not a file; decode the file first")
        if getattr(frames, "ndim", 4) != 4:
            raise ArgumentError("the frames of a Video need four axes, with the frames first")
        self.frames: list[Picture] = list(frames)  # type: ignore[arg-type]
        if not self.frames:
            raise ArgumentError("the video has no frames")
        if not 0 < fps < math.inf:
            raise ArgumentError(f"fps is {fps}, and must be positive")
        times = [index / fps for index in range(len(self.frames))] if seconds is None else seconds
        self.seconds = [float(time) for time in times]
        if len(self.seconds) != len(self.frames):
            raise ArgumentError(f"{len(self.frames)} frames have {len(self.seconds)} times")


def _over_white(rgba: Pixels) -> Pixels:
    import numpy as np

    alpha = rgba[..., 3:].astype(np.uint16)
    return np.asarray((rgba[..., :3] * alpha + 255 * (255 - alpha) + 127) // 255, np.uint8)


def _of_array(picture: Any) -> Pixels:
    import numpy as np

    values = np.asarray(from_tensor(picture))
    shape = values.shape
    if values.ndim == 4 and len(values) == 1:
        values = values[0]
    if values.ndim == 2:
        values = values[..., None]
    if values.ndim == 3 and values.shape[2] not in CHANNELS and len(values) in CHANNELS:
        values = values.transpose(1, 2, 0)
    if values.ndim != 3 or values.shape[2] not in CHANNELS or not values.size:
        raise ArgumentError(
            f"a picture has the shape {shape}; expected height, width and 1, 3 or 4 channels, "
            "which may come first. Give several pictures as a list or a Video"
        )
    if values.dtype.kind == "f":
        # Resampling overshoots a little. Much more means another scale.
        if not (values.min() >= -0.5 and values.max() <= 1.5):
            raise ArgumentError(
                f"a picture of floats runs from {values.min()} to {values.max()}; expected 0 to 1"
            )
        values = np.rint(values.clip(0, 1).astype(np.float32) * 255).astype(np.uint8)
    if values.dtype != np.uint8:
        raise ArgumentError(f"a picture is of {values.dtype}; expected uint8, or floats up to 1")
    if values.shape[2] == 4:
        values = _over_white(values)
    return np.ascontiguousarray(np.broadcast_to(values, (*values.shape[:2], 3)))


def _of_pil(image: PIL.Image.Image, name: str) -> Pixels:
    import numpy as np
    import PIL.ImageOps

    try:
        image = PIL.ImageOps.exif_transpose(image)
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
            return _of_array((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        return _of_array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    except (OSError, SyntaxError) as error:
        raise FormatError(f"{name} is damaged: {error}") from None


def _of_file(source: str | os.PathLike[str] | io.BytesIO, name: str) -> Pixels:
    import PIL.Image

    try:
        image = PIL.Image.open(source)
    except PIL.UnidentifiedImageError:
        raise FormatError(f"{name} is not a picture of a kind that Pillow reads") from None
    except PIL.Image.DecompressionBombError as error:
        raise LimitError(f"{name}: {error}") from None
    except OSError as error:
        if error.errno is None:
            raise FormatError(f"{name} is damaged: {error}") from None
        raise FileError(f"cannot open {name}: {error.strerror}") from None
    with image:
        return _of_pil(image, name)


def pixels_of(picture: Picture) -> Pixels:
    """By row, column and colour; upright, and with transparency shown over white."""
    if isinstance(picture, str | os.PathLike):
        return _of_file(os.path.expanduser(picture), f"{picture!s:.300}")
    if isinstance(picture, bytes | bytearray):
        return _of_file(io.BytesIO(picture), "the picture's data")
    if (pil := sys.modules.get("PIL.Image")) and isinstance(picture, pil.Image):
        return _of_pil(picture, "the picture")
    if hasattr(picture, "__array__"):
        return _of_array(picture)
    raise ArgumentError(
        f"a picture is {type(picture).__name__}; expected a PIL image, an array, a tensor, a path "
        "or a file's bytes"
    )
