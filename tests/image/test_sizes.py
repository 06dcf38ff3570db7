"""Pictures get the sizes that transformers' smart_resize gives them."""

import json
from itertools import pairwise, product

import numpy as np
import pytest
import transformers
from support.vision_models import TOKEN_PIXELS, make_processor
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize as resize_image
from transformers.models.qwen3_vl.video_processing_qwen3_vl import smart_resize as resize_video

SIDE, LONGEST_ASPECT = 32, 200
PUBLISHED_STILL, PUBLISHED_VIDEO = (65536, 16777216), (4096, 25165824)
LIMITS = [(4096, 24576), (3136, 1003520), (200000, 200000), (1, 1024), (131072, 786432)]


def sizes(count=1500):
    """Widths and heights: tiny, on and beside the halves of a token, long, usual, and random."""
    edges = [1, 2, 15, 16, 17, 31, 32, 33, 47, 48, 49, 80, 112, 200, 240, 256, 272, 304, 400, 1040]
    usual = [480, 720, 1080, 1920, 2160, 3000, 3840, 4080, 4096, 4112, 6400, 8192]
    random = np.exp(np.random.default_rng(0).uniform(0, np.log(16000), (count, 2))).astype(int)
    both = [*product(edges + usual, repeat=2), *random.tolist()]
    return [size for size in both if max(size) <= LONGEST_ASPECT * min(size)]


def check_images(model, least, most):
    for width, height in sizes():
        grid = model.measure(width, height)
        assert (grid.height, grid.width) == resize_image(height, width, SIDE, least, most)
        assert (grid.columns * SIDE, grid.rows * SIDE) == (grid.width, grid.height)
        assert (grid.slices, grid.tokens) == (1, grid.columns * grid.rows)


def check_videos(model, limits_of):
    """`limits_of` is given the frames, with the one that pads an odd count."""
    counts = np.random.default_rng(0).choice([2, 3, 4, 5, 7, 16, 33, 240, 767, 768], len(sizes()))
    for (width, height), frames in zip(sizes(), counts.tolist(), strict=True):
        grid, slices = model.measure(width, height, frames), (frames + 1) // 2
        expected = resize_video(frames, height, width, 2, SIDE, *limits_of(2 * slices))
        assert (grid.height, grid.width) == expected, (width, height, frames)
        assert (grid.slices, grid.tokens) == (slices, slices * grid.columns * grid.rows)


@pytest.fixture
def load_gguf(library, models):
    projector = models / "tiny-qwen3vl-mmproj.gguf"
    return lambda **options: library.load(
        models / "tiny-qwen3vl.gguf", projector=projector, **options
    )


def test_projector_has_the_published_limits(load_gguf):
    with load_gguf() as model:
        check_images(model, *PUBLISHED_STILL)
        check_videos(model, lambda _: PUBLISHED_VIDEO)


@pytest.mark.parametrize(("still", "video"), list(pairwise([*LIMITS, LIMITS[0]])))
def test_folder_has_the_limits_of_its_processors(library, folder_with, still, video):
    with library.load(folder_with(make_processor(still, video))) as model:
        check_images(model, *still)
        check_videos(model, lambda _: video)


@pytest.mark.parametrize(
    "limits",
    [
        {"min_pixels": 8000, "max_pixels": 90000},
        {"size": {"shortest_edge": 8000, "longest_edge": 50000}, "max_pixels": 90000},
        {"size": {"shortest_edge": 8000, "longest_edge": 90000}, "max_pixels": None},
    ],
)
def test_older_spelling_means_what_it_means_to_transformers(library, folder_with, limits):
    folder = folder_with(make_processor())
    (folder / "processor_config.json").unlink()
    (folder / "preprocessor_config.json").write_text(json.dumps(limits))
    size = transformers.Qwen2VLImageProcessor.from_pretrained(folder).size
    with library.load(folder) as model:
        check_images(model, size.shortest_edge, size.longest_edge)


@pytest.mark.parametrize(("least", "most"), [(4, 24), (256, 256), (100, 1280)])
def test_options_limit_an_image_and_each_frame(load_gguf, least, most):
    with load_gguf(image_min_tokens=least, image_max_tokens=most) as model:
        least, most = least * TOKEN_PIXELS, most * TOKEN_PIXELS
        check_images(model, least, most)
        check_videos(
            model, lambda n: (n * least, min(n * most, max(n * least, PUBLISHED_VIDEO[1])))
        )


@pytest.mark.parametrize("length", [201, 5000, 100000])
@pytest.mark.parametrize("frames", [0, 4])
def test_strip_that_transformers_refuses_keeps_within_the_limit(load_gguf, length, frames):
    with pytest.raises(ValueError, match="aspect ratio"):
        resize_image(1, length, SIDE)
    with load_gguf(image_max_tokens=100) as model:
        wide, tall = model.measure(length, 1, frames), model.measure(1, length, frames)
    assert (wide.rows, tall.columns) == (1, 1)
    assert wide.columns == tall.rows == 100


def test_one_frame_is_sized_as_two(load_gguf):
    with load_gguf() as model:
        for width, height in sizes(100):
            assert bytes(model.measure(width, height, 1)) == bytes(model.measure(width, height, 2))
