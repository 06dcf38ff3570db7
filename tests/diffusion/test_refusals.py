"""Each wrong file or option is an error that begins with its name and says what is wrong."""

import json
import math
import re
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import tare
import torch
from model_maker import catalogue
from model_maker.gguf_file import write_gguf
from model_maker.vocabulary import make_vocabulary
from support import diffusion_models as made
from support.diffusion import picture, steps
from support.diffusion_models import FILES, TINY

ARGUMENTS = {"source": "path", "text_encoder": "text_encoder_path", "vae": "vae_path"}
NOUNS = {"source": "a Z-Image transformer", "text_encoder": "a text encoder", "vae": "a VAE"}
WEIGHTS = {
    "source": made.transformer_weights,
    "text_encoder": made.text_weights,
    "vae": made.vae_weights,
}
SMALL = {"steps": 1, "width": 16, "height": 16}


def refused(kind, name, *words):
    return pytest.raises(kind, match=".*".join(("^" + name, *map(re.escape, words))))


def load(**files):
    return tare.Diffuser(**FILES | files)


def load_changed(folder, part, changes):
    """None removes a tensor."""
    weights = {name: v for name, v in (WEIGHTS[part]() | changes).items() if v is not None}
    path = made.save(folder / "changed.safetensors", weights)
    return load(**{part: path}, tokenizer=FILES["text_encoder"])


# ---- Files ----


@pytest.mark.parametrize(("part", "given"), list(permutations(FILES, 2)))
def test_a_swapped_file_is_named_for_what_it_is(part, given):
    with refused(tare.FormatError, ARGUMENTS[part], f"it is {NOUNS[given]}, not {NOUNS[part]}"):
        load(**{part: FILES[given]})


@pytest.mark.parametrize("part", FILES)
def test_a_lora_is_no_part(part):
    with refused(tare.FormatError, ARGUMENTS[part], f"it is not {NOUNS[part]}"):
        load(**{part: TINY / "loras" / "fused.safetensors"})


@pytest.mark.parametrize("part", ["text_encoder", "vae"])
def test_a_part_that_was_not_given(part):
    with refused(tare.ArgumentError, ARGUMENTS[part], "none was given", NOUNS[part]):
        load(**{part: None})


@pytest.mark.parametrize("part", [*FILES, "tokenizer"])
def test_a_missing_file(part, tmp_path):
    with refused(tare.FileError, ARGUMENTS.get(part, "tokenizer_path"), "gone.gguf"):
        load(**{part: tmp_path / "gone.gguf"})


@pytest.mark.parametrize("part", FILES)
@pytest.mark.parametrize("kept", [0, 0.001, 0.9])
def test_a_file_cut_short(part, kept, tmp_path):
    data, path = FILES[part].read_bytes(), tmp_path / FILES[part].name
    path.write_bytes(data[: int(kept * len(data))])
    with refused(tare.FormatError, ARGUMENTS[part], path.name):
        load(**{part: path})


@pytest.mark.parametrize(
    ("part", "name"),
    [
        ("source", "x_pad_token"),
        ("source", "layers.1.feed_forward.w2.weight"),
        ("source", "layers.1.ffn_norm1.weight"),
        ("source", "layers.0.adaLN_modulation.0.bias"),
        ("source", "context_refiner.0.attention.k_norm.weight"),
        ("text_encoder", "model.layers.1.mlp.up_proj.weight"),
        ("vae", "decoder.up.1.block.1.conv2.weight"),
        ("vae", "decoder.mid.attn_1.q.bias"),
    ],
)
def test_a_missing_tensor(part, name, tmp_path):
    layer = ".".join(name.split(".")[:2])  # without its first norm, a layer's others are left over
    with refused(tare.Error, ARGUMENTS[part], layer):
        load_changed(tmp_path, part, {name: None})


@pytest.mark.parametrize(
    ("part", "name", "shape"),
    [
        ("source", "cap_pad_token", (2, 96)),
        ("source", "layers.1.attention.qkv.weight", (192, 96)),
        ("source", "final_layer.linear.weight", (32, 96)),
        ("text_encoder", "model.layers.1.self_attn.o_proj.weight", (64, 64)),
        ("vae", "decoder.up.0.block.0.conv1.weight", (32, 32, 5, 5)),
        ("vae", "decoder.norm_out.weight", (64,)),
    ],
)
def test_a_tensor_of_the_wrong_shape(part, name, shape, tmp_path):
    with refused(tare.FormatError, ARGUMENTS[part], name, "shape"):
        load_changed(tmp_path, part, {name: torch.zeros(shape)})


def convolution(name, outputs, inputs, side=3):
    weight = torch.zeros(outputs, inputs, side, side)
    return {f"{name}.weight": weight, f"{name}.bias": torch.zeros(outputs)}


OTHER_MODELS = {
    "siglip_embedder.1.weight": ("source", {"siglip_embedder.1.weight": torch.zeros(96, 8)}),
    "I32": ("source", {"x_embedder.weight": torch.zeros(96, 64, dtype=torch.int32)}),
    "multiple of its heads": ("source", {"layers.0.attention.q_norm.weight": torch.ones(64)}),
    "three even axes": ("source", {"layers.0.attention.q_norm.weight": torch.ones(24)}),
    "not one finite number": (
        "source",
        {
            "x_embedder.weight": torch.zeros(96, 64).to(torch.float8_e4m3fn),
            "x_embedder.weight_scale": torch.ones(96, 1),
        },
    ),
    "not FLUX's VAE": ("vae", convolution("post_quant_conv", 4, 4, 1)),
    "4 latent channels": ("vae", convolution("decoder.conv_in", 64, 4)),
    "gives 4 channels": ("vae", convolution("decoder.conv_out", 4, 32)),
    "do not fall into 32 groups": ("vae", convolution("decoder.conv_in", 48, 16)),
}


@pytest.mark.parametrize("words", OTHER_MODELS)
def test_a_part_of_a_related_model(words, tmp_path):
    part, changes = OTHER_MODELS[words]
    with refused(tare.Error, ARGUMENTS[part], words):
        load_changed(tmp_path, part, changes)


@pytest.mark.parametrize(
    ("name", "words"),
    [("tiny-qwen3.gguf", "96 values for a token"), ("tiny-llama.gguf", "not Qwen3")],
)
def test_another_language_model(models, name, words):
    with refused(tare.Error, "text_encoder_path", words):
        load(text_encoder=models / name)


def write_text_encoder(path, tokens=catalogue.TINY_TOKENS, **changes):
    model = catalogue.Z_IMAGE_TINY
    shape = replace(model.text_encoder, vocabulary=tokens, **changes)
    write_gguf(path, shape, make_vocabulary(tokens), model.text_mix)
    return path


def test_a_text_encoder_of_one_layer(tmp_path):
    with refused(tare.FormatError, "text_encoder_path", "one layer"):
        load(text_encoder=write_text_encoder(tmp_path / "one.gguf", layers=1))


def test_a_tokenizer_with_more_tokens_than_the_encoder_has_rows(tmp_path):
    larger = write_text_encoder(tmp_path / "larger.gguf", tokens=500)
    with refused(tare.FormatError, "text_encoder_path", "no row"), load(tokenizer=larger) as loaded:
        loaded.generate(**SMALL)


def test_a_bare_text_encoder_needs_a_tokenizer(tmp_path):
    bare = made.save(tmp_path / "bare.safetensors", made.text_weights())
    with refused(tare.ArgumentError, "tokenizer_path", "none was given"):
        load(text_encoder=bare)
    with refused(tare.Error, "tokenizer_path"):
        load(text_encoder=bare, tokenizer=FILES["source"])


def test_a_vae_without_its_encoder_only_refuses_a_source(tmp_path):
    encoder = dict.fromkeys(name for name in made.VAE_TENSORS if name.startswith("encoder."))
    with load_changed(tmp_path, "vae", encoder) as loaded:
        loaded.generate(**SMALL)
        with refused(tare.FormatError, "vae_path", "encoder.conv_in.weight is missing"):
            loaded.generate(**SMALL, source=picture(16, 16))


@pytest.mark.parametrize(
    ("part", "name", "size"),
    [
        ("source", "layers.0.ffn_norm1.weight", 96),
        ("text_encoder", "model.layers.0.input_layernorm.weight", 64),
        ("vae", "decoder.conv_in.bias", 64),
        ("vae", "encoder.conv_in.bias", 32),
    ],
)
def test_weights_that_are_not_finite_give_an_error_and_no_black_picture(part, name, size, tmp_path):
    with (
        load_changed(tmp_path, part, {name: torch.full([size], math.nan)}) as loaded,
        refused(tare.FormatError, ARGUMENTS[part], "not finite"),
    ):
        loaded.generate(**SMALL, source=picture(16, 16))


def test_a_file_that_shrank_since_it_was_loaded(tmp_path):
    with load_changed(tmp_path, "vae", {}) as loaded:
        (tmp_path / "changed.safetensors").write_bytes(b"")
        with pytest.raises(tare.ChangedError, match="changed.safetensors"):
            loaded.generate(**SMALL)


# ---- Folders ----


@pytest.mark.parametrize(
    ("file", "settings", "name", "words"),
    [
        ("scheduler/scheduler_config", {"use_dynamic_shifting": True}, "path", "fixed shift"),
        ("scheduler/scheduler_config", {"shift": -1}, "path", "fixed shift"),
        ("transformer/config", {"axes_dims": [8, 8, 8]}, "path", "three even axes"),
        ("vae/config", {"norm_num_groups": 24}, "vae_path", "24 groups"),
        ("text_encoder/config", {"model_type": "gemma2"}, "text_encoder_path", "not Qwen3"),
    ],
)
def test_a_folders_settings(file, settings, name, words, tmp_path):
    folder = made.copy_folder(tmp_path)
    path = folder / f"{file}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    with refused(tare.Error, name, words):
        tare.Diffuser(folder)


def test_a_missing_shard(tmp_path):
    folder = made.copy_folder(tmp_path)
    made.shard(folder / "transformer")
    (lost,) = folder.glob("transformer/*-00002-of-*")
    lost.unlink()
    with refused(tare.Error, "path", lost.name):
        tare.Diffuser(folder)


# ---- LoRAs ----


def lora(layer="layers.0.attention.out", down=(4, 96), up=(96, 4)):
    return made.lora_tensors({layer: (torch.ones(down), torch.ones(up))})


LAYER = "diffusion_model.layers.0.attention.out"
WRONG_LORAS = {
    "layers.2.attention.out.lora_A.weight matches no": lora() | lora("layers.2.attention.out"),
    "double_blocks.0.img_attn.proj.lora_A.weight matches no": lora("double_blocks.0.img_attn.proj"),
    "maps 64 values to 96": lora(down=(4, 64)),
    "maps 96 values to 96": lora("layers.0.attention.qkv"),
    "share a rank": lora(up=(96, 5)),
    "two matrices": lora(down=(4, 96, 1, 2)),
    "has no up matrix": {f"{LAYER}.lora_A.weight": torch.ones(4, 96)},
    "has no down matrix": {f"{LAYER}.alpha": torch.tensor(1.0)},
    "dora_scale is no part of a plain LoRA": lora() | {f"{LAYER}.dora_scale": torch.ones(96)},
    "stand for the same": lora() | {f"{LAYER}.lora_down.weight": torch.ones(4, 96)},
    "alpha is not one finite number": lora() | {f"{LAYER}.alpha": torch.tensor(math.inf)},
    "no tensors": {},
}


@pytest.mark.parametrize("words", WRONG_LORAS)
def test_a_wrong_lora(diffuser, words, tmp_path):
    path = made.save(tmp_path / "wrong.safetensors", WRONG_LORAS[words])
    with refused(tare.Error, "loras", path.name, words):
        diffuser.generate(**SMALL, loras=[TINY / "loras" / "split.safetensors", path])


def test_a_lora_leaves_nothing_behind(diffuser, tmp_path):
    plain, fused = diffuser.generate(**steps()), TINY / "loras" / "fused.safetensors"
    assert not np.array_equal(diffuser.generate(**steps(), loras=fused), plain)
    with refused(tare.FileError, "loras", "gone.safetensors"):
        diffuser.generate(**steps(), loras=[fused, tmp_path / "gone.safetensors"])
    np.testing.assert_array_equal(diffuser.generate(**steps()), plain)


# ---- Options ----

WRONG_OPTIONS = [
    *({side: size} for side in ("width", "height") for size in (-16, 24, 8208)),
    *({"steps": count} for count in (-1, 0, 1001)),
    *({name: value} for name in ("guidance", "shift") for value in (-1, 1001, math.nan)),
    *({"strength": value, "source": picture(16, 16)} for value in (0, 1.5, math.nan)),
    {"source": picture(16, 16), "steps": 0, "noise": np.zeros((16, 2, 2))},
    {"noise": np.zeros((4, 2, 2))},
    {"noise": np.full((16, 2, 2), math.inf)},
    {"preview_shrink": -1},
    {"loras": [TINY / "loras" / "fused.safetensors"] * 33},
    {"loras": {TINY / "loras" / "fused.safetensors": math.nan}},
]


@pytest.mark.parametrize("options", WRONG_OPTIONS, ids=lambda options: next(iter(options)))
def test_a_wrong_option(diffuser, options):
    for call in (diffuser.generate, diffuser.plan):
        with refused(tare.ArgumentError, next(iter(options))):
            call("", **SMALL | options)


@pytest.mark.parametrize("name", ["prompt", "negative_prompt"])
def test_a_prompt_may_come_to_512_tokens_and_no_more(diffuser, name):
    options = SMALL | {"prompt": "", "guidance": 2}
    room = 512 - diffuser.generate(**options).prompt_tokens
    diffuser.plan(**options | {name: "7" * room})
    with refused(tare.ContextFullError, name, "513 tokens"):
        diffuser.generate(**options | {name: "7" * (room + 1)})
    with refused(tare.ContextFullError, name, "bytes"):
        diffuser.generate(**options | {name: "7" * 300_000})


def test_a_picture_past_the_memory_limit_is_refused_before_any_work():
    progress = []
    with load(memory_limit_bytes=32 << 20) as limited:
        with pytest.raises(tare.OutOfMemoryError):
            limited.generate(
                width=2048, height=2048, on_progress=lambda *told: progress.append(told)
            )
        assert not progress
        limited.generate(**SMALL)
