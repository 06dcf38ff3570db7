"""Writes a model as a Hugging Face folder, with the weights that its F32 GGUF has."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors.numpy import save
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from model_maker.atomic import replacing
from model_maker.shape import Shape, Tensor, tensors_of
from model_maker.values import Floats, random_floats
from model_maker.vocabulary import CHAT_TEMPLATE, CONTROL_TOKENS, END_OF_TEXT, TURN_END, Vocabulary

CLASS_AND_TYPE = {
    "qwen2": ("Qwen2ForCausalLM", "qwen2"),
    "qwen3": ("Qwen3ForCausalLM", "qwen3"),
    "qwen3moe": ("Qwen3MoeForCausalLM", "qwen3_moe"),
    "llama": ("LlamaForCausalLM", "llama"),
}
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def config_of(shape: Shape) -> dict[str, Any]:
    """In the spelling of transformers 4, which most published models have."""
    class_name, model_type = CLASS_AND_TYPE[shape.architecture]
    config: dict[str, Any] = {
        "architectures": [class_name],
        "model_type": model_type,
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.width,
        "hidden_act": "silu",
        "intermediate_size": shape.feed_forward * max(shape.experts_used, 1),
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "max_position_embeddings": shape.context,
        "rms_norm_eps": shape.epsilon,
        "rope_theta": shape.rope_base,
        "rope_scaling": dict(shape.rope_scaling) or None,
        "tie_word_embeddings": shape.tied,
        "torch_dtype": "float32",
        "vocab_size": shape.vocabulary,
    }
    if shape.architecture != "qwen2":
        config |= {"head_dim": shape.head_size, "attention_bias": shape.attention_bias}
    if shape.experts:
        config |= {
            "num_experts": shape.experts,
            "num_experts_per_tok": shape.experts_used,
            "moe_intermediate_size": shape.feed_forward,
            "norm_topk_prob": shape.normalise_routing,
            "decoder_sparse_step": 1,
            "mlp_only_layers": [],
        }
    return config


def _tokenizer(shape: Shape, vocabulary: Vocabulary) -> Tokenizer:
    ids = {token: row for row, token in enumerate(vocabulary.ordinary)}
    tokenizer = Tokenizer(models.BPE(ids, list(vocabulary.merges)))
    if shape.architecture == "llama":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(QWEN_PATTERN), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(CONTROL_TOKENS))
    return tokenizer


def _weights(shape: Shape, values_of: Callable[[Tensor], Floats]) -> dict[str, Floats]:
    weights = {}
    for tensor in tensors_of(shape):
        values = values_of(tensor)
        for expert, part in enumerate(values if values.ndim == 3 else [values]):
            weights[tensor.folder_name.format(expert)] = part
    return weights


def write_folder(
    path: Path,
    shape: Shape,
    vocabulary: Vocabulary,
    values_of: Callable[[Tensor], Floats] = random_floats,
) -> None:
    start, end = vocabulary.control_id(END_OF_TEXT), vocabulary.control_id(TURN_END)
    documents = {
        "config.json": config_of(shape) | {"bos_token_id": start, "eos_token_id": end},
        "generation_config.json": {"bos_token_id": start, "eos_token_id": [end, start]},
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "add_bos_token": False,
            "eos_token": TURN_END,
            "pad_token": END_OF_TEXT,
            "chat_template": CHAT_TEMPLATE,
        },
    }
    with replacing(path) as draft:
        draft.mkdir()
        for name, document in documents.items():
            (draft / name).write_text(json.dumps(document, indent=2) + "\n", "utf-8")
        (draft / "tokenizer.json").write_text(_tokenizer(shape, vocabulary).to_str(), "utf-8")
        weights = save(_weights(shape, values_of), metadata={"format": "pt"})
        (draft / "model.safetensors").write_bytes(weights)
