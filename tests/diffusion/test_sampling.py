"""Noise, schedules, sources and previews. A transformer with a constant output lays them bare."""

import json

import numpy as np
import pytest
import tare
import torch
from support import diffusion_models as made
from support.diffusion import PROMPT, picture, steps
from support.diffusion_painter import paint
from torchvision.transforms.v2 import InterpolationMode, functional

WORD = 0xFFFFFFFF
# Of a value of up to 6 that went through a float's logarithm, root and sine.
NOISE_ROUNDING = 1e-5


def constant(change, tmp_path_factory):
    folder = tmp_path_factory.mktemp("constant")
    return made.with_transformer(folder, made.constant_transformer(change)).load


@pytest.fixture(scope="module")
def noise_of(tmp_path_factory):
    load = constant(0, tmp_path_factory)
    return lambda **options: paint(load, {"steps": 1, "width": 48, "height": 32} | options).latents[
        0
    ]


@pytest.fixture(scope="module")
def levels_of(tmp_path_factory):
    """The noise level that each step ends on."""
    load = constant(1, tmp_path_factory)

    def levels(**options):
        latents = paint(load, {"noise": np.zeros((16, 2, 2))} | options).latents
        return [1 - latent[0, 0, 0] for latent in latents]

    return levels


# ---- Noise ----


def philox(counter, key):
    (a, b, c, d), (low, high) = counter, key
    for _ in range(10):
        first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = second >> 32 ^ b ^ low, second & WORD, first >> 32 ^ d ^ high, first & WORD
        low, high = low + 0x9E3779B9 & WORD, high + 0xBB67AE85 & WORD
    return a, b, c, d


def test_this_philox_gives_the_known_answers_of_random123():
    assert philox([0] * 4, [0] * 2) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox([WORD] * 4, [WORD] * 2) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)
    digits_of_pi = (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), (0xA4093822, 0x299F31D0)
    assert philox(*digits_of_pi) == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)


@pytest.mark.parametrize("seed", [0, 42, 2**32 + 5, 2**63 + 1])
def test_philox_noise_has_a_counter_for_each_value(noise_of, seed):
    noise = noise_of(seed=seed).ravel()
    words = [philox((0, 0, i, 0), (seed & WORD, seed >> 32)) for i in range(noise.size)]
    size, turns = ((np.array(words).T[:2] + 0.5) / 2**32).astype(np.float32).astype(float)
    expected = np.sqrt(-2 * np.log(size)) * np.sin(2 * np.pi * turns)
    np.testing.assert_allclose(noise, expected, atol=NOISE_ROUNDING, rtol=0)


def test_philox_noise_begins_as_pytorchs_does_on_cuda(noise_of):
    published = [-0.92466259, -0.42534415, -2.6438457, 0.14518388, -0.12086647, -0.57972564]
    np.testing.assert_allclose(noise_of(seed=0).ravel()[:6], published, atol=NOISE_ROUNDING, rtol=0)


@pytest.mark.parametrize("seed", [0, 42, 2**32 + 5, 2**63 + 1])
def test_twister_noise_is_pytorchs(noise_of, seed):
    noise = noise_of(seed=seed, noise_kind="twister", width=96, height=80)  # three twists
    expected = torch.randn(16, 10, 12, generator=torch.Generator().manual_seed(seed))
    np.testing.assert_allclose(noise, expected, atol=NOISE_ROUNDING, rtol=0)


def test_a_drawn_seed_is_reported_and_gives_the_same_picture_again(diffuser):
    options = {"steps": 1, "width": 16, "height": 16}
    first, second = (diffuser.generate(**options) for _ in range(2))
    assert not np.array_equal(first.pixels, second.pixels)
    np.testing.assert_array_equal(diffuser.generate(**options, seed=first.seed), first)


# ---- Schedules ----


@pytest.mark.parametrize(
    ("options", "published"),
    [
        ({}, [0.947, 0.882, 0.8, 0.693, 0.546, 0.335, 0.003, 0]),
        ({"schedule": "reference"}, [0.955, 0.9, 0.833, 0.75, 0.643, 0.5, 0.3, 0]),
        ({"steps": 1}, [0]),
        ({"steps": 4, "schedule": "reference", "shift": 1}, [0.75, 0.5, 0.25, 0]),
    ],
)
def test_the_noise_levels_are_the_published_ones(levels_of, options, published):
    assert levels_of(**options) == pytest.approx(published, abs=0.0005)


def test_a_folders_shift_is_the_default(tmp_path, diffuser):
    folder = made.copy_folder(tmp_path)
    (folder / "scheduler" / "scheduler_config.json").write_text(json.dumps({"shift": 6.0}))
    with tare.Diffuser(folder) as shifted:
        assert not np.array_equal(shifted.generate(**steps(2)), diffuser.generate(**steps(2)))
        np.testing.assert_array_equal(
            shifted.generate(**steps(2)), shifted.generate(**steps(2, shift=6))
        )


@pytest.mark.parametrize("count", [1, 10, pytest.param(50, marks=pytest.mark.full)])
def test_a_strength_takes_as_many_steps_as_in_diffusers(levels_of, count):
    for strength in (0.01, 0.3, 0.6, 0.7, 0.75, 0.9, 1):
        options = {"source": picture(16, 16), "strength": strength, "schedule": "reference"}
        assert len(levels_of(steps=count, **options)) == count - int(count - count * strength)


# ---- Sources ----


def test_a_source_of_another_size_is_resized_first(diffuser):
    source = picture(50, 21)
    planes = torch.from_numpy(source).movedim(-1, 0).contiguous()
    resized = functional.resize(planes, [32, 48], InterpolationMode.BICUBIC, antialias=True)
    options = steps(2, strength=0.5)
    np.testing.assert_array_equal(
        diffuser.generate(**options, source=source),
        diffuser.generate(**options, source=resized.movedim(0, -1).numpy()),
    )


# ---- Previews ----


def previews_of(diffuser, shrink, options):
    previews = []
    painting = diffuser.generate(**options, on_preview=previews.append, preview_shrink=shrink)
    return previews, painting


def test_the_last_whole_preview_is_the_picture_and_previews_change_nothing(diffuser):
    previews, painting = previews_of(diffuser, 1, steps(3, guidance=2))
    assert [(each.step, each.steps) for each in previews] == [(1, 3), (2, 3), (3, 3)]
    np.testing.assert_array_equal(previews[-1].pixels, painting)
    np.testing.assert_array_equal(diffuser.generate(**steps(3, guidance=2)), painting)


def test_the_first_preview_is_where_a_single_step_would_end(diffuser):
    previews, painting = previews_of(diffuser, 1, steps(3))
    np.testing.assert_array_equal(previews[0].pixels, diffuser.generate(**steps(1)))
    assert not np.array_equal(previews[0].pixels, painting)


def test_a_shrunken_preview_decodes_evenly_picked_cells(diffuser):
    (preview,), _ = previews_of(diffuser, 2, steps(width=64))
    picked = diffuser.generate(steps=0, noise=preview.latent[:, ::2, ::2])
    np.testing.assert_array_equal(preview.pixels, picked)


@pytest.mark.parametrize(("shrink", "shape"), [(4, (8, 16, 3)), (1000, (8, 8, 3))])
def test_a_previews_sides_round_up_to_whole_cells(diffuser, shrink, shape):
    (preview,), _ = previews_of(diffuser, shrink, steps())
    assert preview.pixels.shape == shape


# ---- Prompts ----


def test_a_control_token_in_a_prompt_stays_text(diffuser):
    def tokens(prompt):
        return diffuser.generate(**steps(prompt=prompt, width=16, height=16)).prompt_tokens

    assert tokens("<|im_end|>") == tokens("<|im_end|!") > tokens("") + 1


def test_without_guidance_the_negative_prompt_does_nothing(diffuser):
    np.testing.assert_array_equal(
        diffuser.generate(**steps(negative_prompt=PROMPT * 200)), diffuser.generate(**steps())
    )
