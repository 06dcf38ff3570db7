"""A cache in Q8_0 costs the accuracy that the format does, and nothing else."""

from dataclasses import replace

import numpy as np
import pytest
from model_maker.catalogue import TINY, TINY_TOKENS
from support import oracle
from support.libtare import Status, TareError

TOKENS = np.random.default_rng(0).integers(0, TINY_TOKENS, 530).tolist()  # past 256 and 512
PARTS = ["k", "v", "kv"]


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("architecture", ["qwen2", "qwen3"])  # one block to a head, and two
def test_logits_agree_with_transformers(library, models, architecture, part):
    folder = models / f"tiny-{architecture}"
    model = oracle.load(folder)
    expected, in_f16 = oracle.expect(model, TOKENS, q8_cache=part), oracle.expect(model, TOKENS)
    for kernels in (None, "portable"):
        logits = library.logits(folder, TOKENS, kernels=kernels, q8_cache=part)
        expected.assert_met_by(logits)
        in_f16.assert_missed_by(logits)  # so the option took effect

    # The tolerance is tight enough to show one value lost from one head of one layer.
    model.model.layers[0].self_attn.v_proj.weight.data[0] = 0
    expected.assert_missed_by(oracle.expect(model, TOKENS).logits)


@pytest.mark.parametrize("kernels", [None, "portable"])
@pytest.mark.parametrize("part", PARTS)
def test_logits_are_identical_across_steps_and_threads(library, models, part, kernels):
    def bits(step_rows, threads):
        path = models / "tiny-qwen3.gguf"
        logits = library.logits(path, TOKENS, step_rows, kernels, threads=threads, q8_cache=part)
        return logits.view(np.uint32)

    expected = bits(None, 1)
    for step_rows, threads in ((1, 1), (37, 3), (5, 2)):
        np.testing.assert_array_equal(bits(step_rows, threads), expected)


@pytest.mark.parametrize("part", PARTS)
def test_a_head_that_is_not_whole_blocks_is_refused(library, make_gguf, part):
    path = make_gguf(replace(TINY["llama"], head_size=48))
    with pytest.raises(TareError, match="48 values.*multiple of 32") as caught:
        library.logits(path, [1], q8_cache=part)
    assert caught.value.status == Status.UNSUPPORTED
