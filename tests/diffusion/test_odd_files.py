"""Files that other tools write give the picture that they mean, or an error."""

import numpy as np
import pytest
import tare
import torch
from support import diffusion_models as made
from support.diffusion_models import FILES

SMALL = {"prompt": "the sky", "steps": 1, "width": 16, "height": 32, "seed": 1}


def painted(**files):
    with tare.Diffuser(**FILES | files) as loaded:
        return loaded.generate(**SMALL).pixels


def bare_text_encoder(folder, weights):
    return made.with_bare_text_encoder(folder, weights).load


def test_the_norm_that_comfyui_saved_is_passed_over(tmp_path):
    weights = made.transformer_weights()
    plain = made.save(tmp_path / "plain.safetensors", weights)
    weights["norm_final.weight"] = torch.full([96], 3.0)
    weights = {f"model.diffusion_model.{name}": values for name, values in weights.items()}
    saved = made.save(tmp_path / "saved.safetensors", weights)
    np.testing.assert_array_equal(painted(source=saved), painted(source=plain))


def test_a_checkpoint_that_holds_every_part(tmp_path):
    parts = {
        "model.diffusion_model.": made.transformer_weights(),
        "text_encoders.qwen3_4b.transformer.": made.text_weights(),
        "text_encoders.qwen3_4b.": {"logit_scale": torch.tensor(4.6)},
        "vae.": made.vae_weights(),
    }
    weights = {root + name: v for root, part in parts.items() for name, v in part.items()}
    whole = made.save(tmp_path / "whole.safetensors", weights)
    pixels = painted(source=whole, text_encoder=None, vae=None, tokenizer=FILES["text_encoder"])
    np.testing.assert_allclose(pixels.astype(int), painted(), atol=1)


def test_scale_weight_also_scales_wider_floats(tmp_path):
    weights, layer = made.text_weights(), "model.layers.0.mlp.down_proj"
    expected = painted(**bare_text_encoder(tmp_path, weights))
    weights[f"{layer}.weight"] /= 64  # a power of two, so no bit changes
    weights[f"{layer}.scale_weight"] = torch.tensor([64.0])
    np.testing.assert_array_equal(painted(**bare_text_encoder(tmp_path, weights)), expected)


def test_a_text_encoder_scaled_by_blocks_is_refused(tmp_path):
    """Qwen's own FP8 models are."""
    weights, layer = made.text_weights(), "model.layers.0.mlp.down_proj"
    weights[f"{layer}.weight"] = weights[f"{layer}.weight"].to(torch.float8_e4m3fn)
    weights[f"{layer}.weight_scale_inv"] = torch.full([2, 3], 0.01)
    with pytest.raises(tare.Error, match="^text_encoder_path.*weight_scale_inv"):
        painted(**bare_text_encoder(tmp_path, weights))


@pytest.mark.parametrize(
    ("lost", "words"),
    [
        (("model.layers.2.", "model.norm."), "model.norm.weight is missing"),
        (("model.layers.2.self_attn.q_proj",), "model.layers.2"),
    ],
    ids=["a lone shard", "a broken layer"],
)
def test_part_of_a_text_encoder_does_not_pass_for_a_shallower_one(lost, words, tmp_path):
    weights = {name: v for name, v in made.text_weights().items() if not name.startswith(lost)}
    with pytest.raises(tare.Error, match=f"^text_encoder_path.*{words}"):
        painted(**bare_text_encoder(tmp_path, weights))


def test_a_smaller_models_tokenizer_is_refused(tmp_path):
    weights = made.text_weights()
    weights["model.embed_tokens.weight"] = weights["model.embed_tokens.weight"].repeat(2, 1)
    with pytest.raises(tare.FormatError, match="^tokenizer_path.*387 tokens.* 774"):
        painted(**bare_text_encoder(tmp_path, weights))


def test_an_adapter_under_both_of_a_layers_names_counts_once(diffuser, tmp_path):
    shapes = {"layers.0.attention.qkv": (288, 96), "layers.0.attention.out": (96, 96)}
    fused = made.make_adapters(shapes)
    (down, up), out = fused.values()
    split = {
        f"layers.0.attention.to.{n}": (down, u) for n, u in zip("qkv", up.chunk(3), strict=True)
    }
    split["layers.0.attention.to_out.0"] = out

    def adapted(name, adapters):
        tensors = made.lora_tensors(adapters, down="lora.down", up="lora.up")
        path = made.save(tmp_path / f"{name}.safetensors", tensors)
        return diffuser.generate(**SMALL, loras=path).pixels

    once = adapted("split", split)
    assert not np.array_equal(once, diffuser.generate(**SMALL).pixels)
    np.testing.assert_array_equal(adapted("both", fused | split), once)
