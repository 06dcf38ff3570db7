"""A tall picture that becomes a wide one costs no more than the two."""

import numpy as np
import pytest
from PIL import Image
from support.pictures import Picture


@pytest.fixture
def model(library, models):
    with library.load(models / "tiny-qwen2.gguf", memory_limit_bytes=64 << 20) as loaded:
        yield loaded


def test_the_longest_column_becomes_the_longest_row(model):
    column = Picture(np.full((131072, 1, 3), (10, 128, 250), np.uint8))
    row = model.resize(column, 131072, 1)
    assert np.abs(row.astype(int) - (10, 128, 250)).max() <= 1


def test_going_down_first_gives_pillows_pixels(model):
    frames = np.random.default_rng(0).integers(0, 256, (2, 50, 9, 3), np.uint8).repeat(100, 1)
    padded = frames[:, :, :7]
    for frame, found in zip(padded, model.resize(Picture(padded), 6000, 40), strict=True):
        expected = Image.fromarray(frame).resize((7, 40), Image.BICUBIC)
        expected = np.asarray(expected.resize((6000, 40), Image.BICUBIC))
        assert np.abs(found.astype(int) - expected).max() <= 2  # its weights have more bits
