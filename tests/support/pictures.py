"""Seeded pictures, and conversations that show them."""

from dataclasses import dataclass

import numpy as np

DEFAULT_RATE = 2  # frames a second, of a video that states no times
WORDS = ("the", "sky", "blue", "why", "what", "other", "time", "café", "語", "42")


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: np.ndarray  # bytes by row, column and colour; for a video, by frame first
    indices: tuple[int, ...] = ()  # of the frames, in a source that has `rate` of them a second
    rate: float = DEFAULT_RATE
    resized: bool = False

    @property
    def is_video(self):
        return self.pixels.ndim == 4

    @property
    def seconds(self):
        return [index / self.rate for index in self.indices] or None


def _noise(generator, *shape):
    """Black and white specks among the colours make a cubic filter overshoot."""
    return generator.integers(-40, 296, (*shape, 3)).clip(0, 255).astype(np.uint8)


def still(generator, width, height):
    return Picture(_noise(generator, height, width))


def video(generator, width, height, frames, **timing):
    return Picture(_noise(generator, frames, height, width), **timing)


def words(generator, count=3):
    return " ".join(generator.choice(WORDS, count))


def user(*content):
    return {"role": "user", "content": list(content)}


def said(role, text):
    return {"role": role, "content": text}


def pictures_in(messages):
    return [part for each in messages for part in each["content"] if isinstance(part, Picture)]


# Each makes its messages from a generator. No grid is square, so that no two axes can be confused.
CONVERSATIONS = {
    "one image": lambda g: [user(still(g, 150, 100), words(g))],
    "several images": lambda g: [
        user(still(g, 64, 128), still(g, 20, 9), still(g, 400, 130), words(g))
    ],
    "an image in a later turn": lambda g: [
        said("system", words(g)),
        user(still(g, 96, 64), words(g)),
        said("assistant", words(g)),
        user(still(g, 70, 160), words(g)),
    ],
    "text between images": lambda g: [
        user("é語 ", still(g, 96, 64), f" {words(g)} é", still(g, 64, 96))
    ],
    "video": lambda g: [user(video(g, 100, 70, 4), words(g))],
    "video of an odd length, with times": lambda g: [
        user("Hello:", video(g, 64, 90, 5, indices=(0, 7, 301, 344, 3700), rate=29.97), words(g))
    ],
    "videos and an image": lambda g: [
        user(video(g, 96, 64, 3), still(g, 64, 96), words(g), video(g, 64, 96, 2))
    ],
    "text only": lambda g: [said("user", words(g, 8))],
}
