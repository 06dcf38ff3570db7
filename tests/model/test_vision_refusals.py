"""A projector that is damaged or made for another model is refused, with its name and the cause."""

import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFReader
from gguf import GGUFValueType as Value
from model_maker.catalogue import TINY_VISION
from model_maker.projector import write_projector
from safetensors.torch import load_file, save_file
from support.gguf_files import rewrite
from support.libtare import TareError
from support.pictures import CONVERSATIONS, said, still, user
from support.vision_models import edit_json


@pytest.fixture
def model(models):
    return models / "tiny-qwen3vl.gguf"


@pytest.fixture
def projector(models):
    return models / "tiny-qwen3vl-mmproj.gguf"


def assert_refused(library, path, status, phrase, projector=None, blamed=None):
    with pytest.raises(TareError) as caught, library.load(path, projector=projector):
        pass
    message = str(caught.value)
    assert caught.value.status.name == status, message
    assert message.startswith(str(blamed or projector or path))
    assert phrase in message.replace(str(projector), "").replace(str(path), "")


def typed(value):
    kinds = {str: Value.STRING, int: Value.INT64, float: Value.FLOAT32, list: Value.ARRAY}
    return None if value is None else (value, kinds[type(value)])


# ---- The wrong pair ----


def test_projector_of_another_width_is_refused(library, models, model):
    other = models / "tiny-qwen3vlmoe-mmproj.gguf"
    assert_refused(library, model, "FORMAT", "96 values for each token", other)


def test_projector_with_another_deepstack_count_is_refused(library, model, tmp_path):
    shape = TINY_VISION["qwen3vl"]
    fewer = replace(shape.vision, deep_blocks=shape.vision.deep_blocks[1:])
    write_projector(tmp_path / "p.gguf", "tiny", replace(shape, vision=fewer), Type.F32)
    assert_refused(library, model, "FORMAT", "DeepStack", tmp_path / "p.gguf")


@pytest.mark.parametrize(
    ("ours", "theirs", "fits"),
    [
        ("Qwen3 VL 30B A3B Instruct", "Qwen3-VL-2B-Instruct", False),
        ("qwen3_vl_2b", "Qwen/Qwen3-VL-30B-A3B-Thinking", False),
        ("Qwen3 VL 2B Instruct", "Qwen3-Vl-2b-Thinking", True),
        ("Qwen3-VL-12B-Upscaled", "Qwen3-VL-8B-Instruct", True),
        ("my captioner", "Qwen3-VL-2B-Instruct", True),
    ],
)
def test_stated_sizes_must_match(library, model, projector, tmp_path, ours, theirs, fits):
    model = rewrite(model, tmp_path / "m.gguf", {"general.name": typed(ours)})
    projector = rewrite(projector, tmp_path / "p.gguf", {"general.name": typed(theirs)})
    if not fits:
        return assert_refused(library, model, "FORMAT", theirs, projector)
    with library.load(model, projector=projector) as loaded:
        assert loaded.info.feature_size


def test_model_and_projector_in_each_others_place_are_refused(library, models, model, projector):
    other = models / "tiny-qwen3vlmoe.gguf"
    assert_refused(library, model, "FORMAT", "not a vision projector", other)
    assert_refused(library, projector, "FORMAT", "not a language model", model, blamed=projector)


def test_projector_with_a_model_of_text_is_refused(library, models, projector):
    assert_refused(library, models / "tiny-qwen3.gguf", "FORMAT", "takes no images", projector)


def test_absent_projector_is_named(library, model, tmp_path):
    assert_refused(library, model, "FILE", "no such file", tmp_path / "absent.gguf")


@pytest.mark.parametrize(
    ("name", "options", "phrase"),
    [
        ("tiny-qwen3vl.gguf", {}, "needs its vision projector"),
        ("tiny-qwen3vl", {"text_only": True}, "text alone"),
        ("tiny-qwen3.gguf", {}, "takes no images"),
    ],
)
def test_image_for_a_model_that_cannot_see_is_refused(library, models, name, options, phrase):
    messages = CONVERSATIONS["one image"](np.random.default_rng(0))
    with library.load(models / name, **options) as model, pytest.raises(TareError) as caught:
        model.session().answer(messages)
    assert str(models / name) in str(caught.value)
    assert phrase in str(caught.value)


# ---- A damaged projector ----

BAD_METADATA = [
    ("clip.projector_type", "qwen2.5vl_merger", "FORMAT", "qwen2.5vl_merger"),
    ("clip.projector_type", None, "FORMAT", "qwen3vl_merger"),
    ("clip.vision.block_count", None, "FORMAT", "block_count"),
    ("clip.vision.block_count", 2**40, "LIMIT", "block_count"),
    ("clip.vision.block_count", 200, "FORMAT", "is missing"),
    ("clip.vision.block_count", 1, "FORMAT", "DeepStack"),
    ("clip.vision.embedding_length", 0, "FORMAT", "embedding_length"),
    ("clip.vision.feed_forward_length", 7, "FORMAT", "ffn_up"),
    ("clip.vision.projection_dim", "wide", "FORMAT", "projection_dim"),
    ("clip.vision.attention.head_count", 0, "FORMAT", "head_count"),
    ("clip.vision.attention.head_count", 7, "FORMAT", "vision heads"),
    ("clip.vision.patch_size", 0, "FORMAT", "patch_size"),
    ("clip.vision.patch_size", 2**20, "LIMIT", "patch_size"),
    ("clip.vision.spatial_merge_size", 3, "FORMAT", "has the shape"),
    ("clip.vision.spatial_merge_size", 64, "LIMIT", "spatial_merge_size"),
    ("clip.vision.image_size", 1, "FORMAT", "position_embd"),
    ("clip.vision.image_mean", [0.5, 0.5], "FORMAT", "image_mean"),
    ("clip.vision.image_mean", [0.5, math.nan, 0.5], "FORMAT", "image_mean"),
    ("clip.vision.image_mean", "grey", "FORMAT", "image_mean"),
    ("clip.vision.image_std", [0.5, 0.5, 0.0], "FORMAT", "image_std"),
    ("clip.vision.is_deepstack_layers", [True] * 300, "FORMAT", "DeepStack"),
    ("clip.vision.is_deepstack_layers", None, "UNSUPPORTED", "v.deepstack."),
]


@pytest.mark.parametrize(("key", "value", "status", "phrase"), BAD_METADATA)
def test_bad_metadata_is_named(library, model, projector, tmp_path, key, value, status, phrase):
    damaged = rewrite(projector, tmp_path / "p.gguf", {key: typed(value)})
    assert_refused(library, model, status, phrase, damaged)


def test_every_missing_tensor_is_named(library, model, projector, tmp_path):
    """Renaming one in place is far quicker than writing the file anew."""
    whole = projector.read_bytes()
    for tensor in GGUFReader(projector).tensors:
        field = len(tensor.name).to_bytes(8, "little") + tensor.name.encode()
        (tmp_path / "p.gguf").write_bytes(whole.replace(field, field[:-1] + b"_", 1))
        assert_refused(library, model, "FORMAT", f"{tensor.name} is missing", tmp_path / "p.gguf")


@pytest.mark.parametrize(
    "name",
    ["v.patch_embd.weight.1", "v.position_embd.weight", "v.blk.0.attn_qkv.bias", "mm.0.bias"],
)
def test_tensor_of_another_shape_is_named(library, model, projector, tmp_path, name):
    damaged = rewrite(projector, tmp_path / "p.gguf", tensors={name: np.zeros((3, 5), np.float32)})
    assert_refused(library, model, "FORMAT", f"{name} has the shape 3 x 5", damaged)


# ---- A damaged folder ----


@pytest.fixture
def folder(judges, tmp_path):
    return shutil.copytree(judges["published dense"].folder, tmp_path / "model")


BAD_CONFIGS = [
    (None, "vision_config", None, "FORMAT", "vision_config"),
    (None, "text_config", None, "FORMAT", "num_hidden_layers"),
    (None, "tie_word_embeddings", False, "FORMAT", "lm_head.weight is missing"),
    ("vision_config", "depth", -1, "FORMAT", "depth"),
    ("vision_config", "hidden_act", "silu", "UNSUPPORTED", "silu"),
    ("vision_config", "temporal_patch_size", 1, "UNSUPPORTED", "temporal_patch_size"),
    ("vision_config", "patch_size", 14, "FORMAT", "patch_embed.proj.weight"),
    ("vision_config", "num_position_embeddings", 64, "FORMAT", "pos_embed.weight"),
    ("vision_config", "out_hidden_size", 96, "FORMAT", "linear_fc2.weight"),
    ("vision_config", "deepstack_visual_indexes", [0, 0], "FORMAT", "DeepStack"),
    ("vision_config", "deepstack_visual_indexes", [0, 3], "FORMAT", "DeepStack"),
    ("vision_config", "deepstack_visual_indexes", [0, "2"], "FORMAT", "DeepStack"),
    ("vision_config", "deepstack_visual_indexes", [0], "UNSUPPORTED", "deepstack_merger_list.1."),
    ("text_config", "rope_scaling", {"mrope_section": [8, 8]}, "FORMAT", "mrope_section"),
    ("text_config", "rope_scaling", {"mrope_section": 16}, "FORMAT", "mrope_section"),
    ("text_config", "rope_scaling", {"mrope_section": [9, -1, 8]}, "FORMAT", "mrope_section"),
]


@pytest.mark.parametrize(("section", "key", "value", "status", "phrase"), BAD_CONFIGS)
def test_bad_config_is_named(library, folder, section, key, value, status, phrase):
    edit_json(
        folder / "config.json", lambda config: config.get(section, config).update({key: value})
    )
    assert_refused(library, folder, status, phrase)


STILL, VIDEO = "preprocessor_config.json", "video_preprocessor_config.json"
BAD_PROCESSORS = [
    (STILL, '{"image_mean": [0.5, 0.5]}', "image_mean"),
    (STILL, '{"image_mean": [127, 127, 127]}', "image_mean"),
    (STILL, '{"image_std": 0}', "image_std"),
    (STILL, '{"size": {"shortest_edge": -1}}', "shortest_edge"),
    (STILL, '{"max_pixels": "many"}', "max_pixels"),
    (STILL, '{"size": ', ""),
    (VIDEO, '{"size": {"longest_edge": 1e300}}', "longest_edge"),
    (VIDEO, "<html>", ""),
    ("processor_config.json", '{"image_processor": {"image_std": "x"}}', "image_std"),
    ("processor_config.json", '{"video_processor": {"min_pixels": 0.5}}', "min_pixels"),
]


@pytest.mark.parametrize(("name", "content", "phrase"), BAD_PROCESSORS)
def test_bad_processor_config_is_named(library, folder, name, content, phrase):
    (folder / name).write_text(content)
    assert_refused(library, folder, "FORMAT", phrase)
    assert_refused(library, folder, "FORMAT", name)


@pytest.mark.parametrize("name", ["blocks.1.norm2.bias", "deepstack_merger_list.1.norm.weight"])
def test_tensor_missing_from_a_folder_is_named_as_it_is_there(library, judges, folder, name):
    weights = load_file(judges["published dense"].folder / "model.safetensors")
    del weights[f"model.visual.{name}"]
    save_file(weights, folder / "model.safetensors")
    assert_refused(library, folder, "FORMAT", f"model.visual.{name} is missing")


@pytest.mark.parametrize("times", [0, 2])
def test_template_that_loses_or_repeats_an_image_is_refused(library, folder, times):
    (folder / "chat_template.jinja").write_text("{# image #}Hello" + "<|image_pad|>" * times)
    messages = [said("system", "Hello"), user(still(np.random.default_rng(0), 64, 64))]
    with library.load(folder) as model, pytest.raises(TareError, match="each image once"):
        model.chat_tokens(messages)
