"""A model's hyperparameters, and the tensors that follow from them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import sqrt
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Vision:
    """Qwen3-VL's encoder."""

    blocks: int
    width: int
    heads: int
    feed_forward: int
    deep_blocks: tuple[int, ...]  # those whose output also goes to a text layer (DeepStack)
    table_side: int = 48  # of the learned positions, in patches
    patch_side: int = 16
    merge_side: int = 2


@dataclass(frozen=True, kw_only=True)
class Shape:
    architecture: str  # as GGUF spells it
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    feed_forward: int  # of one expert, where there are experts
    vocabulary: int
    tied: bool
    context: int = 32768
    rope_base: float = 1e6
    epsilon: float = 1e-6
    experts: int = 0
    experts_used: int = 0
    normalise_routing: bool = True
    attention_bias: bool = False  # on all four projections; qwen2 always has it on q, k and v
    rope_scaling: Mapping[str, Any] = field(default_factory=dict)  # as config.json spells it
    vision: Vision | None = None


@dataclass(frozen=True)
class Tensor:
    name: str  # in GGUF
    folder_name: str  # in safetensors; each expert's number takes the place of {}
    sizes: tuple[int, ...]  # the row length last
    spread: float  # the standard deviation of its values
    mean: float = 0

    @property
    def role(self) -> str:
        return self.name.split(".")[-2]

    @property
    def layer(self) -> int:
        return int(self.name.split(".")[1])


def matrix(name: str, folder_name: str, *sizes: int) -> Tensor:
    """Keeps the size of its input, so that every layer shows in the logits."""
    return Tensor(f"{name}.weight", f"{folder_name}.weight", sizes, 1 / sqrt(sizes[-1]))


def norm(name: str, folder_name: str, size: int) -> Tensor:
    return Tensor(f"{name}.weight", f"{folder_name}.weight", (size,), 0.25, mean=1)


def _attention(shape: Shape, block: str, module: str) -> Iterator[Tensor]:
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    projections = {
        "q": (queries, shape.width),
        "k": (keys, shape.width),
        "v": (keys, shape.width),
        "output": (shape.width, queries),
    }
    for part, sizes in projections.items():
        name, folder_name = f"{block}.attn_{part}", f"{module}.self_attn.{part[0]}_proj"
        yield matrix(name, folder_name, *sizes)
        if shape.attention_bias or (shape.architecture == "qwen2" and part != "output"):
            yield Tensor(f"{name}.bias", f"{folder_name}.bias", sizes[:1], 0.5)
        if shape.architecture.startswith("qwen3") and part in ("q", "k"):
            yield norm(f"{name}_norm", f"{module}.self_attn.{part}_norm", shape.head_size)


def _feed_forward(shape: Shape, block: str, module: str) -> Iterator[Tensor]:
    widening = (shape.feed_forward, shape.width)
    if shape.experts:
        yield matrix(f"{block}.ffn_gate_inp", f"{module}.mlp.gate", shape.experts, shape.width)
    for part, sizes in {"gate": widening, "up": widening, "down": widening[::-1]}.items():
        if shape.experts:
            folder_name = f"{module}.mlp.experts.{{}}.{part}_proj"
            yield matrix(f"{block}.ffn_{part}_exps", folder_name, shape.experts, *sizes)
        else:
            yield matrix(f"{block}.ffn_{part}", f"{module}.mlp.{part}_proj", *sizes)


def tensors_of(shape: Shape) -> Iterator[Tensor]:
    """Those of the text model."""
    root = "model.language_model" if shape.vision else "model"
    table = (shape.vocabulary, shape.width)
    # An untied embedding is as large as all that the layers add. Otherwise random attention blurs
    # the tokens together, and a router sends them all to the same few experts.
    spread = 2 / sqrt(shape.width) if shape.tied else sqrt(shape.layers)
    yield Tensor("token_embd.weight", f"{root}.embed_tokens.weight", table, spread)
    for layer in range(shape.layers):
        block, module = f"blk.{layer}", f"{root}.layers.{layer}"
        yield norm(f"{block}.attn_norm", f"{module}.input_layernorm", shape.width)
        yield from _attention(shape, block, module)
        yield norm(f"{block}.ffn_norm", f"{module}.post_attention_layernorm", shape.width)
        yield from _feed_forward(shape, block, module)
    yield norm("output_norm", f"{root}.norm", shape.width)
    if not shape.tied:
        yield Tensor("output.weight", "lm_head.weight", table, 2 / sqrt(shape.width))
