"""Resized bytes are torchvision's, and patches are those of transformers' processors."""

import subprocess

import numpy as np
import pytest
import torch
from support.pictures import Picture, still, user, video
from support.vision_models import make_processor
from support.vision_oracle import process
from torchvision.transforms.v2 import InterpolationMode, functional


@pytest.fixture
def model(library, models):
    with library.load(models / "tiny-qwen3vl") as loaded:
        yield loaded


def assert_resized_alike(model, picture, width, height):
    source = torch.from_numpy(picture.pixels).movedim(-1, -3).contiguous()
    expected = functional.resize(source, [height, width], InterpolationMode.BICUBIC, antialias=True)
    np.testing.assert_array_equal(
        model.resize(picture, width, height),
        expected.movedim(-3, -1).numpy(),
        f"from {picture.pixels.shape}",
    )


RESIZES = {
    "unchanged": (64, 96, 64, 96),
    "only across": (100, 64, 96, 64),
    "only down": (64, 100, 64, 96),
    "by a pixel": (255, 257, 256, 256),
    "halved": (256, 128, 128, 64),
    "doubled": (48, 32, 96, 64),
    "wider and shorter": (50, 300, 128, 64),
    "from one pixel": (1, 1, 256, 256),
    "to one pixel": (300, 200, 1, 1),
    "a row": (3000, 1, 640, 32),
    "a column": (2, 3000, 32, 640),
    "a photograph": (1600, 1200, 352, 256),
    "a thousandth": (32000, 5, 32, 32),
}


@pytest.mark.parametrize("case", RESIZES)
def test_resized_bytes_are_torchvisions(model, case):
    sizes = RESIZES[case]
    assert_resized_alike(model, still(np.random.default_rng(0), *sizes[:2]), *sizes[2:])


@pytest.mark.parametrize("count", [150, pytest.param(5000, marks=pytest.mark.full)])
def test_random_sizes_are_resized_alike(model, count):
    generator = np.random.default_rng(0)
    for sizes in np.exp(generator.uniform(0, np.log(500), (count, 4))).astype(int).tolist():
        assert_resized_alike(model, still(generator, *sizes[:2]), *sizes[2:])


def test_frames_with_padded_rows_are_resized_alike(model):
    padded = video(np.random.default_rng(0), 107, 70, 3)
    for size in ((96, 64), (100, 70)):
        assert_resized_alike(model, Picture(padded.pixels[:, :, :100]), *size)


PICTURES = {
    "rounded": lambda g: still(g, 150, 100),
    "already of its size": lambda g: still(g, 64, 96),
    "shrunk": lambda g: still(g, 500, 333),
    "grown": lambda g: still(g, 9, 20),
    "one pixel": lambda g: still(g, 1, 1),
    "strip": lambda g: still(g, 1500, 8),
    "video": lambda g: video(g, 100, 70, 4),
    "video of an odd length": lambda g: video(g, 70, 100, 5),
    "shrunk video": lambda g: video(g, 300, 200, 7),
    "tiny video": lambda g: video(g, 10, 7, 2),
}


@pytest.mark.parametrize("colours", [{}, {"mean": (0.5,) * 3, "std": (0.5,) * 3}])
def test_patches_are_the_processors(build_dir, folder_with, colours):
    processor = make_processor(video_size=(4096, 150000), **colours)
    folder = folder_with(processor)
    for name, make in PICTURES.items():
        picture = make(np.random.default_rng(0))
        inputs = process(processor, [user(picture)])
        expected = inputs["pixel_values_videos" if picture.is_video else "pixel_values"].numpy()
        *frames, height, width, _ = picture.pixels.shape
        sizes = map(str, (width, height, sum(frames)))
        command = [build_dir / "tests" / "image_patches", folder, *sizes]
        output = subprocess.check_output(command, input=picture.pixels.tobytes(), timeout=60)
        np.testing.assert_array_equal(np.frombuffer(output, np.float32), expected.ravel(), name)
