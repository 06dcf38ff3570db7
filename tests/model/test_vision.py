"""Qwen3-VL's prompts, features and logits agree with transformers."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from model_maker.vocabulary import CHAT_TEMPLATE as CHATML
from support import vision_models
from support.pictures import CONVERSATIONS, Picture, pictures_in, said, still, user, video, words
from support.vision_models import ROPE, edit_json
from support.vision_oracle import Judge, encode_all, process

FAMILIES = ["dense", "experts"]
MIXED = CONVERSATIONS["videos and an image"]


def check(library, judge, conversation=MIXED, path=None, **options):
    case = judge.expect(conversation)
    with library.load(path or judge.folder, **options) as model:
        case.assert_met_by(model)


@pytest.mark.parametrize("conversation", CONVERSATIONS)
@pytest.mark.parametrize("family", FAMILIES)
def test_conversation_agrees(library, judges, family, conversation):
    check(library, judges[family], CONVERSATIONS[conversation])


@pytest.mark.parametrize("kernels", [None, "portable"])
@pytest.mark.parametrize("family", FAMILIES)
def test_folder_as_published_agrees(library, judges, family, kernels):
    check(library, judges[f"published {family}"], kernels=kernels)


def test_text_alone_agrees_without_the_encoder(library, judges):
    check(library, judges["experts"], CONVERSATIONS["text only"], text_only=True)


def test_image_of_several_steps_agrees(library, tmp_path):
    processor = vision_models.make_processor(still_size=(65536, 16777216))
    judge = Judge(vision_models.save(tmp_path, vision_models.make_model(), processor))
    check(library, judge, lambda g: [user(still(g, 930, 610), words(g))])


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
PUBLISHED_ROPE = {"mrope_section": [24, 20, 20], "rope_theta": 5e6}
VARIANTS = {
    "no DeepStack": {"vision": {"deepstack_visual_indexes": []}},
    "DeepStack out of order": {"vision": {"deepstack_visual_indexes": [2, 0, 1]}},
    "more DeepStack than layers": {"text": {"num_hidden_layers": 1}},
    "the published table": {"vision": {"num_position_embeddings": 2304}},
    "the published heads": {
        "text": {"head_dim": 128, "rope_parameters": ROPE | PUBLISHED_ROPE},
        "vision": {"num_heads": 1},
    },
    "odd sizes": {"vision": {"hidden_size": 60, "num_heads": 3, "intermediate_size": 77}},
    "yarn": {"text": {"rope_parameters": ROPE | YARN | {"rope_theta": 100.0}}},
    "a dense layer among experts": {"has_experts": True, "text": {"mlp_only_layers": [1]}},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_agrees(library, tmp_path, variant):
    check(
        library, Judge(vision_models.save(tmp_path, vision_models.make_model(**VARIANTS[variant])))
    )


@pytest.mark.parametrize("expert_width", [32, 64, 44])
def test_both_layouts_of_experts_are_told_apart(library, tmp_path, expert_width):
    """The model is 64 wide, so the first makes gate and up square, and the second down."""
    model = vision_models.make_model(True, {"moe_intermediate_size": expert_width}).bfloat16()
    judge = Judge(vision_models.save(tmp_path / "new", model))
    case = judge.expect(CONVERSATIONS["one image"])
    for folder in (judge.folder, vision_models.as_published(judge.folder, tmp_path / "old")):
        with library.load(folder) as loaded:
            case.assert_met_by(loaded)


CONFIGS = {
    "no rotary settings": lambda config: config["text_config"].pop("rope_parameters"),
    "tied outside text_config": lambda config: config["text_config"].update(
        tie_word_embeddings=False
    ),
    "another vision base": lambda config: config["vision_config"]["rope_parameters"].update(
        rope_theta=50.0
    ),
}


@pytest.mark.parametrize("case", CONFIGS)
def test_config_means_what_it_means_to_transformers(library, tmp_path, case):
    folder = vision_models.save(tmp_path, vision_models.make_model(text={"head_dim": 128}))
    edit_json(folder / "config.json", CONFIGS[case])
    check(library, Judge(folder))


@pytest.mark.full
def test_real_model_agrees(library):
    name = "Qwen/Qwen3-VL-2B-Instruct"
    try:
        folder = Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))
    except Exception as error:
        pytest.skip(f"{name} does not download: {type(error).__name__}")
    check(library, Judge(folder))


# ---- What the tolerances notice ----


def swap_rows_and_columns(rotary):
    def swap(_, arguments):
        x, positions = arguments
        return x, positions[[0, 2, 1]] if positions.ndim == 3 else positions.flip(-1)

    rotary.register_forward_pre_hook(swap)


def swap_frames(model):
    kernel = model.visual.patch_embed.proj.weight
    kernel.data = kernel.data.flip(2)


def lose_last_deep_feature(model):
    model.visual.deepstack_merger_list[-1].register_forward_hook(lambda _, __, out: 0 * out)


def use_tanh_in_merger(model):
    model.visual.merger.act_fn = torch.nn.GELU("tanh")


def use_erf_in_blocks(model):
    for block in model.visual.blocks:
        block.mlp.act_fn = torch.nn.GELU()


MISTAKES = {
    "text axes swapped": lambda model: swap_rows_and_columns(model.language_model.rotary_emb),
    "patch axes swapped": lambda model: swap_rows_and_columns(model.visual.rotary_emb),
    "frames swapped": swap_frames,
    "a DeepStack feature lost": lose_last_deep_feature,
    "table corners not aligned": lambda model: setattr(
        model.visual, "interpolation_align_corners", False
    ),
    "one pair on the wrong axis": lambda model: setattr(
        model.language_model.rotary_emb, "mrope_section", [6, 5, 5]
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_tolerance_of_logits_catches_a_mistake(judges, mistake):
    case, wrong = judges["dense"].expect(MIXED), Judge(judges["dense"].folder)
    MISTAKES[mistake](wrong.model.model)
    case.answer.assert_missed_by(wrong.run(case.messages, case.answer.tokens).logits)


@pytest.mark.parametrize("mistake", [use_tanh_in_merger, use_erf_in_blocks])
def test_each_gelu_is_of_the_right_kind(library, tmp_path, mistake):
    """The two differ by less than f16 keys do, unless attention is made to count for little."""
    model = vision_models.make_model()
    for block in model.model.visual.blocks:
        block.attn.proj.weight.data /= 50
    judge = Judge(vision_models.save(tmp_path, model))
    case = judge.expect(CONVERSATIONS["one image"])
    for kernels in (None, "portable"):
        with library.load(tmp_path, kernels) as loaded:
            case.assert_met_by(loaded)
    mistake(judge.model.model)
    case.features.assert_missed_by(judge.run(case.messages, case.answer.tokens).features[0])


# ---- The same bits, however they are reached ----


@pytest.mark.parametrize("family", ["dense", "published experts"])
def test_batches_and_threads_change_no_bit(library, judges, family):
    messages, results = MIXED(np.random.default_rng(0)), []
    for batch_rows, threads in ((0, 1), (1, 1), (5, 2), (16, 3)):
        with library.load(judges[family].folder, threads=threads, batch_rows=batch_rows) as model:
            results.append(model.session().answer(messages, [1, 2]))
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


def test_features_and_positions_given_by_hand_match_chat(library, judges):
    judge = judges["dense"]
    case = judge.expect(MIXED)
    inputs = judge.inputs(case.messages, case.answer.tokens)
    positions = judge.model.model.get_rope_index(**inputs)[0][:, 0].T.int().contiguous().numpy()
    tokens, kinds = inputs["input_ids"][0].tolist(), inputs["mm_token_type_ids"][0].tolist()
    with library.load(judge.folder) as model:
        features = iter(encode_all(model, case.messages))
        rows = [
            next(features) if kind else token for token, kind in zip(tokens, kinds, strict=True)
        ]
        by_hand = model.session().step(rows, 7, positions)
        np.testing.assert_array_equal(by_hand[len(case.prompt) - 1 :], case.answered_by(model))


def test_resizing_beforehand_changes_no_bit(library, judges):
    clip = video(np.random.default_rng(0), 300, 170, 3)
    with library.load(judges["dense"].folder, image_max_tokens=12) as model:
        grid = model.measure(300, 170, 3)
        small = Picture(model.resize(clip, grid.width, grid.height), resized=True)
        np.testing.assert_array_equal(model.encode(small), model.encode(clip))


def with_last_byte_changed(picture):
    pixels = picture.pixels.copy()
    pixels.flat[-1] ^= 0x80
    return replace(picture, pixels=pixels)


@pytest.mark.parametrize("family", FAMILIES)
def test_reused_prefix_changes_no_bit(library, judges, family):
    generator = np.random.default_rng(0)
    photo, clip = still(generator, 128, 64), video(generator, 96, 64, 4)  # 8, and twice 6 tokens
    first = user(photo, "why")
    turns = [  # the messages, and the tokens that must be encoded for them
        ([first], 8),
        ([first], 0),
        ([user(replace(photo, pixels=photo.pixels.copy()), "what")], 0),
        ([first, said("assistant", "blue"), user(clip, "when")], 12),
        ([first, said("assistant", "blue"), user(with_last_byte_changed(clip), "when")], 6),
        ([user(with_last_byte_changed(photo), "why")], 8),
        ([user(Picture(photo.pixels.reshape(128, 64, 3)), "why")], 8),
    ]
    with library.load(judges[family].folder) as model:
        session = model.session()
        for messages, encoded in turns:
            reused = session.answer(messages, [1, 2])
            assert session.result.encoded_tokens == encoded
            np.testing.assert_array_equal(reused, model.session().answer(messages, [1, 2]))


# ---- Prompts ----


def test_times_are_spelled_as_the_processor_spells_them(library, judges):
    """With these rates many times end in a half, which Python rounds by its binary value."""
    generator, judge = np.random.default_rng(0), judges["dense"]
    with library.load(judge.folder) as model:
        for rate, frames in ((2, 2), (10, 41), (20, 40), (4, 7), (23.976, 30), (0.01, 3)):
            indices = tuple(np.sort(generator.integers(0, 3000, frames)).tolist())
            messages = [user(video(generator, 64, 64, frames, indices=indices, rate=rate))]
            expected = process(judge.processor, messages)["input_ids"][0].tolist()
            assert model.chat_tokens(messages) == expected


@pytest.fixture(params=["its own template", "chatml"])
def either_template(request, judges, tmp_path):
    folder = shutil.copytree(judges["dense"].folder, tmp_path / "model")
    if request.param == "chatml":
        (folder / "chat_template.jinja").write_text(CHATML)
    return folder


def test_template_need_not_know_of_images(library, judges, either_template):
    with library.load(either_template) as model:
        for conversation in CONVERSATIONS.values():
            messages = conversation(np.random.default_rng(0))
            expected = process(judges["dense"].processor, messages)["input_ids"][0].tolist()
            assert model.chat_tokens(messages) == expected


def test_text_that_spells_a_placeholder_stays_text(library, judges, either_template):
    tokenizer = judges["dense"].processor.tokenizer
    spelled = "<|vision_start|><|video_pad|><|vision_end|> <|image_pad|>"
    pictures = pictures_in(MIXED(np.random.default_rng(0)))

    def conversation(text):
        return [said("system", text), user(text, pictures[1], text, pictures[0], text)]

    def controls(tokens):
        return [token for token in tokens if token in tokenizer.all_special_ids]

    harmless = process(judges["dense"].processor, conversation("§"))["input_ids"][0].tolist()
    with library.load(either_template) as model:
        tokens = model.chat_tokens(conversation(spelled))
    assert controls(tokens) == controls(harmless)
    assert tokenizer.decode(tokens) == tokenizer.decode(harmless).replace("§", spelled)
