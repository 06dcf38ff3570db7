"""Tiny Qwen3-VL folders, which transformers itself builds and saves."""

import json
import shutil

import torch
import transformers
from model_maker.vocabulary import VISION_CHAT_TEMPLATE, VISION_TOKENS, make_vocabulary
from safetensors.torch import load_file, save_file

TOKEN_PIXELS = 32 * 32
LEAST_TOKENS, MOST_TOKENS = 4, 24  # of an image

# A low base makes even the slowest pairs turn within a short prompt. The sections leave some over.
ROPE = {"rope_type": "default", "mrope_section": [7, 5, 4], "mrope_interleaved": True}
TEXT = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 2048,
    "rope_parameters": ROPE | {"rope_theta": 100.0},
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
VISION = {
    "depth": 3,
    "hidden_size": 64,
    "num_heads": 2,
    "intermediate_size": 96,
    "num_position_embeddings": 49,
    "deepstack_visual_indexes": [0, 2],
}
# Like the 30B's, its heads have 72 values and its feed-forward width is no multiple of 32.
AWKWARD_VISION = {"hidden_size": 144, "intermediate_size": 112}


def _make_tokenizer():
    vocabulary = make_vocabulary(384)
    merges = [*vocabulary.merges, (":", "<")]  # joins a user's text to a video's first time
    ids = {token: index for index, token in enumerate([*vocabulary.ordinary, ":<"])}
    tokenizer = transformers.Qwen2Tokenizer(vocab=ids, merges=merges)
    controls = ["<|im_start|>", "<|im_end|>", *VISION_TOKENS.values()]
    tokenizer.add_special_tokens({"extra_special_tokens": controls, "eos_token": "<|im_end|>"})
    return tokenizer


def make_processor(still_size=None, video_size=None, mean=(0.4, 0.5, 0.6), std=(0.3, 0.5, 0.4)):
    """A size is the least and the most pixels."""

    def settings(size):
        limits = dict(zip(("shortest_edge", "longest_edge"), size, strict=True))
        return {"size": limits, "patch_size": 16, "image_mean": mean, "image_std": std}

    still = settings(still_size or (LEAST_TOKENS * TOKEN_PIXELS, MOST_TOKENS * TOKEN_PIXELS))
    video = settings(video_size or (4096, 25165824))
    return transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessor(**still),
        _make_tokenizer(),
        transformers.Qwen3VLVideoProcessor(**video),
        VISION_CHAT_TEMPLATE,
    )


def _randomise(model):
    """Every layer keeps the scale of its input, so that none is drowned by another."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        values = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim == 1:
            values = 0.3 * values + name.endswith("weight")
        elif "patch_embed" in name:
            values /= parameter[0].numel() ** 0.5
        elif "embed" not in name:
            values /= parameter.shape[-1] ** 0.5
        parameter.data.copy_(values)


def make_model(has_experts=False, text=None, vision=None):
    tokenizer = _make_tokenizer()
    text = TEXT | (EXPERTS if has_experts else {}) | {"vocab_size": len(tokenizer)} | (text or {})
    family = "Qwen3VLMoe" if has_experts else "Qwen3VL"
    config = getattr(transformers, f"{family}Config")(
        text_config=text,
        vision_config=VISION | {"out_hidden_size": text["hidden_size"]} | (vision or {}),
        tie_word_embeddings=not has_experts,
        **{key: tokenizer.convert_tokens_to_ids(mark) for key, mark in VISION_TOKENS.items()},
    )
    model = getattr(transformers, f"{family}ForConditionalGeneration")(config)
    _randomise(model)
    return model


def save(folder, model, processor=None):
    """Experts keep the layout that transformers 5 computes with: [expert, out, in]."""
    model.save_pretrained(folder, save_original_format=False)
    (processor or make_processor()).save_pretrained(folder)
    return folder


def edit_json(path, change):
    """`change` alters the file's object in place."""
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def _spell_config_as_published(config):
    text, vision = config["text_config"], config["vision_config"]
    text["rope_scaling"] = text.pop("rope_parameters")
    text["rope_theta"] = text["rope_scaling"].pop("rope_theta")
    if "num_local_experts" in text:
        text["num_experts"] = text.pop("num_local_experts")
    vision["model_type"] = config["model_type"]
    del vision["rope_parameters"]
    config["dtype"] = text["dtype"] = vision["dtype"] = "bfloat16"
    config["transformers_version"] = "4.57.0.dev0"


def as_published(source, folder):
    """Copies a folder into the form of transformers 4.57, in which Qwen published its own."""
    shutil.copytree(source, folder)
    edit_json(folder / "config.json", _spell_config_as_published)

    both = json.loads((folder / "processor_config.json").read_text())
    files = {
        "preprocessor_config.json": both["image_processor"],
        "video_preprocessor_config.json": both["video_processor"],
        "chat_template.json": {"chat_template": (folder / "chat_template.jinja").read_text()},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content | {"processor_class": "Qwen3VLProcessor"}))
    (folder / "processor_config.json").unlink()
    (folder / "chat_template.jinja").unlink()

    tensors = {
        name: (tensor.mT if ".experts." in name else tensor).bfloat16().contiguous()
        for name, tensor in load_file(source / "model.safetensors").items()
    }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder
