"""tare beside diffusers, on the CPU."""

from unittest import mock

import numpy as np
import pytest
import torch
from support import diffusion_models as made
from support.diffusion import (
    CASES,
    LONG_CASES,
    LONG_PROMPT,
    PROMPT,
    check,
    check_text_states,
    judge,
    steps,
)
from support.diffusion_oracle import Outcome

F16_MAX = 65504

# Between them they go every way that the others do.
SAMPLE = (
    "a step",
    "encode",
    "uneven bands",
    "the discrete schedule",
    "a longer negative prompt",
    "a sharded folder",
    "ComfyUI's BF16 files",
    "E4M3 with scale_weight",
    "E5M2",
    "values past f16",
    "values past f16, Q8_0",
    "several LoRAs",
)


@pytest.mark.parametrize("prompt", [PROMPT, LONG_PROMPT], ids=["short", "long"])
def test_text_states_are_those_of_diffusers(build_dir, prompt):
    check_text_states(build_dir, prompt)


@pytest.mark.parametrize("name", SAMPLE)
def test_agrees_with_diffusers(name, tmp_path):
    check(CASES[name], tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in CASES | LONG_CASES if name not in SAMPLE])
def test_agrees_with_diffusers_in_the_other_cases(name, tmp_path):
    check((CASES | LONG_CASES)[name], tmp_path)


# ---- The comparison can fail ----


def _swap(values, first, second):
    parts = values.view(4, -1)
    parts[[first, second]] = parts[[second, first]]


FAULTS = {
    "x_pad_token": torch.Tensor.zero_,
    "cap_pad_token": torch.Tensor.zero_,
    "layers.1.adaLN_modulation.0.bias": lambda values: _swap(values, 1, 3),  # the gates
    "noise_refiner.0.attention.k_norm.weight": lambda values: values.fill_(values.mean()),
    "context_refiner.0.ffn_norm2.weight": lambda values: values.fill_(1),
    "t_embedder.mlp.2.bias": torch.Tensor.zero_,
}


@pytest.fixture(scope="module")
def a_step():
    return judge().expect(steps())


@pytest.mark.full
@pytest.mark.parametrize("name", FAULTS)
def test_a_wrong_tensor_would_show(a_step, name):
    weights = made.transformer_weights()
    FAULTS[name](weights[name])
    a_step.assert_missed_by(judge().run(steps(), made.judging(weights).changes))


@pytest.mark.parametrize("axis", range(3))
def test_one_wrong_position_would_show(a_step, axis):
    model = judge().pipeline.transformer
    embed = model.rope_embedder

    def misplace(positions):
        positions = positions.clone()
        positions[1, axis] += 1
        return embed(positions)

    with mock.patch.object(model, "rope_embedder", misplace):
        a_step.assert_missed_by(judge().run(steps()))


def test_decoding_in_tiles_would_show():
    options = CASES["uneven bands"].options
    halves = [judge().run(options | {"noise": half}) for half in np.split(options["noise"], 2, 1)]
    tiled = Outcome([], np.concatenate([half.pixels for half in halves]))
    judge().expect(options).assert_missed_by(tiled)


def test_the_pictures_are_neither_flat_nor_saturated(a_step):
    pixels = a_step.exact.pixels
    assert pixels.std() > 30
    assert np.mean((pixels > 0) & (pixels < 255)) > 0.8


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "part", "module"),
    [
        ("values past f16", "transformer", "layers.0.attention.to_out.0"),
        ("values past f16", "transformer", "layers.0.feed_forward.w2"),
        ("text states past f16", "transformer", "cap_embedder"),
        ("VAE values past f16", "vae", "decoder.up_blocks.3.resnets.0.norm2"),
    ],
)
def test_the_large_values_would_overflow_f16(name, part, module, tmp_path):
    case, peaks = CASES[name], []
    watched = judge().pipeline.components[part].get_submodule(module)
    with watched.register_forward_pre_hook(lambda _, given: peaks.append(given[0].abs().max())):
        judge().run(case.options, case.make(tmp_path).changes)
    assert max(peaks) > F16_MAX
