"""The models that can be made."""

from dataclasses import replace

from gguf import GGMLQuantizationType as Type

from model_maker import mixes
from model_maker.autoencoder import Autoencoder
from model_maker.gemma4 import Gemma4
from model_maker.qwen35 import Qwen35
from model_maker.shape import Shape, Vision
from model_maker.transformer import Transformer
from model_maker.z_image import ZImage

TINY_TOKENS = 387  # odd, to leave kernels a tail
QWEN_TOKENS, QWEN_ROWS = 151_646, 151_936  # the rows past the tokens are padding

_TINY = Shape(
    architecture="qwen2",
    layers=2,
    width=128,
    heads=4,
    kv_heads=2,
    head_size=32,
    feed_forward=160,
    vocabulary=TINY_TOKENS,
    tied=True,
)
_TINY_QWEN3 = replace(_TINY, architecture="qwen3", width=96, head_size=64)
_TINY_MOE = replace(
    _TINY_QWEN3, architecture="qwen3moe", feed_forward=64, experts=8, experts_used=3, tied=False
)
_TINY_LLAMA = replace(
    _TINY, architecture="llama", width=192, heads=6, tied=False, rope_base=1e4, epsilon=1e-5
)

# Each is written in F32, as a GGUF and as a folder.
TINY = {shape.architecture: shape for shape in (_TINY, _TINY_QWEN3, _TINY_MOE, _TINY_LLAMA)}

# Their rows are whole blocks of every type.
TINY_QUANTISED = {
    "tiny-mixed": (replace(_TINY_QWEN3, width=256, head_size=128, feed_forward=768), mixes.q4_k_m),
    "tiny-moe-mixed": (replace(_TINY_MOE, width=256, kv_heads=1, feed_forward=256), mixes.iq4_xs),
}


def _interleaved(*pairs: int) -> dict[str, object]:
    """M-RoPE: how many of a head's pairs turn with the time, the row and the column."""
    return {"rope_type": "default", "mrope_interleaved": True, "mrope_section": list(pairs)}


_TINY_VL = replace(
    _TINY,
    architecture="qwen3vl",
    layers=3,
    width=64,
    feed_forward=96,
    rope_base=5e6,
    rope_scaling=_interleaved(6, 5, 5),
    vision=Vision(blocks=3, width=32, heads=2, feed_forward=64, deep_blocks=(0, 1), table_side=6),
)
# As in the 30B, neither the encoder's heads nor its feed-forward are whole vectors.
_TINY_VL_MOE = replace(
    _TINY_VL,
    architecture="qwen3vlmoe",
    width=96,
    feed_forward=32,
    experts=8,
    experts_used=3,
    tied=False,
    vision=Vision(blocks=4, width=48, heads=2, feed_forward=76, deep_blocks=(0, 2), table_side=11),
)

_TINY_QWEN35 = Qwen35(
    architecture="qwen35",
    layers=4,
    period=2,
    width=64,
    heads=4,
    kv_heads=2,
    head_size=32,
    rotated=0.5,
    key_heads=2,
    value_heads=4,
    key_size=32,
    value_size=32,
    feed_forward=96,
    vocabulary=TINY_TOKENS,
    tied=True,
    drafts=True,
    rope_base=1e3,
    rope_scaling=_interleaved(3, 3, 2),
    vision=Vision(blocks=2, width=32, heads=2, feed_forward=64, deep_blocks=(), table_side=6),
)
# Its last layer is recurrent.
_TINY_QWEN35_MOE = replace(
    _TINY_QWEN35,
    architecture="qwen35moe",
    layers=3,
    width=96,
    head_size=64,
    rotated=0.25,
    value_heads=6,
    key_size=16,
    value_size=16,
    feed_forward=32,
    shared_feed_forward=64,
    experts=8,
    experts_used=3,
    tied=False,
    drafts=False,
)

# Each is written in F32, as a GGUF with its projector and as a folder.
TINY_VISION = {
    shape.architecture: shape for shape in (_TINY_VL, _TINY_VL_MOE, _TINY_QWEN35, _TINY_QWEN35_MOE)
}

_TINY_GEMMA4 = Gemma4(
    architecture="gemma4",
    layers=6,
    period=2,
    window=24,
    sharing_layers=2,
    width=64,
    per_layer_width=32,
    heads=4,
    kv_heads=2,
    head_size=32,
    whole_head_size=64,
    feed_forward=64,
    double_wide=True,
    vocabulary=TINY_TOKENS,
    tied=True,
    rope_base=1e4,
    logit_cap=12.0,
)
_TINY_GEMMA4_MOE = replace(
    _TINY_GEMMA4,
    layers=3,
    period=3,
    sharing_layers=0,
    per_layer_width=0,
    whole_kv_heads=1,
    double_wide=False,
    width=96,
    experts=8,
    experts_used=3,
    expert_feed_forward=32,
    nested=False,
)

# Each is written in F32, as a GGUF and as a folder.
TINY_SLIDING = {"gemma4": _TINY_GEMMA4, "gemma4moe": _TINY_GEMMA4_MOE}

_QWEN2_1_5B = Shape(
    architecture="qwen2",
    layers=28,
    width=1536,
    heads=12,
    kv_heads=2,
    head_size=128,
    feed_forward=8960,
    vocabulary=QWEN_ROWS,
    tied=True,
)
_QWEN3_0_6B = replace(
    _QWEN2_1_5B,
    architecture="qwen3",
    width=1024,
    heads=16,
    kv_heads=8,
    feed_forward=3072,
    context=40960,
)
_QWEN3_4B = replace(_QWEN3_0_6B, layers=36, width=2560, heads=32, feed_forward=9728)
_QWEN3_30B = replace(
    _QWEN3_4B,
    architecture="qwen3moe",
    layers=48,
    width=2048,
    kv_heads=4,
    feed_forward=768,
    experts=128,
    experts_used=8,
    tied=False,
)
_QWEN3_VL_4B = replace(
    _QWEN3_4B,
    architecture="qwen3vl",
    context=262_144,
    rope_base=5e6,
    rope_scaling=_interleaved(24, 20, 20),
    vision=Vision(blocks=24, width=1024, heads=16, feed_forward=4096, deep_blocks=(5, 11, 17)),
)
_QWEN3_VL_30B = replace(
    _QWEN3_30B,
    architecture="qwen3vlmoe",
    context=262_144,
    rope_base=5e6,
    rope_scaling=_interleaved(24, 20, 20),
    vision=Vision(blocks=27, width=1152, heads=16, feed_forward=4304, deep_blocks=(8, 16, 24)),
)
_QWEN35_4B = Qwen35(
    architecture="qwen35",
    layers=32,
    period=4,
    width=2560,
    heads=16,
    kv_heads=4,
    head_size=256,
    key_heads=16,
    value_heads=32,
    key_size=128,
    value_size=128,
    feed_forward=9216,
    vocabulary=248_320,
    tied=True,
    context=262_144,
    rope_base=1e7,
    rope_scaling=_interleaved(11, 11, 10),
    vision=Vision(blocks=24, width=1024, heads=16, feed_forward=4096, deep_blocks=()),
)
_GEMMA4_E4B = Gemma4(
    architecture="gemma4",
    layers=42,
    period=6,
    window=512,
    sharing_layers=18,
    width=2560,
    per_layer_width=256,
    heads=8,
    kv_heads=2,
    head_size=256,
    whole_head_size=512,
    feed_forward=10240,
    vocabulary=262_144,
    tied=True,
    context=131_072,
    rope_base=1e4,
)

# Published models' shapes and types, for benchmarks.
FULL_SIZE = {
    "qwen2.5-1.5b": (_QWEN2_1_5B, mixes.q4_k_m),
    "qwen3-0.6b": (_QWEN3_0_6B, mixes.only(Type.Q8_0)),
    "qwen3-4b-q6_k": (_QWEN3_4B, mixes.only(Type.Q6_K)),
    "qwen3-4b-q8_0": (_QWEN3_4B, mixes.only(Type.Q8_0)),
    "qwen3-30b-a3b": (_QWEN3_30B, mixes.iq4_xs),
    "qwen3vl-4b": (_QWEN3_VL_4B, mixes.only(Type.Q6_K)),
    "qwen3vl-30b-a3b": (_QWEN3_VL_30B, mixes.iq4_xs),
    "qwen3.5-4b": (_QWEN35_4B, mixes.q4_k_m),
    "gemma4-e4b": (_GEMMA4_E4B, mixes.q4_k_m),
    "six-layers-iq2_xxs": (replace(_QWEN3_4B, layers=6), mixes.only(Type.IQ2_XXS)),
    "six-layers-iq3_xxs": (replace(_QWEN3_4B, layers=6), mixes.only(Type.IQ3_XXS)),
    # Only its logits are of full size, so that what a token costs outside the layers shows.
    "qwen-vocabulary": (
        replace(_TINY, width=32, heads=1, kv_heads=1, vocabulary=QWEN_ROWS),
        mixes.only(Type.Q8_0),
    ),
}

# A text encoder's last layer is left out. A VAE's channels come in 32 groups.
Z_IMAGE_TINY = ZImage(
    transformer=Transformer(layers=2, refiners=1, heads=3, head_size=32, state_width=64),
    transformer_type=Type.F32,
    text_encoder=replace(_TINY_QWEN3, layers=3, width=64, head_size=32, feed_forward=96),
    text_mix=mixes.only(Type.F32),
    tokens=TINY_TOKENS,
    vae=Autoencoder((32, 32, 64, 64), blocks=1),
    float_type=Type.F32,
)
Z_IMAGE = ZImage(
    transformer=Transformer(layers=30, refiners=2, heads=30, head_size=128, state_width=2560),
    transformer_type=Type.Q8_0,
    text_encoder=_QWEN3_4B,
    text_mix=mixes.q4_k_m,
    tokens=QWEN_TOKENS,
    vae=Autoencoder((128, 256, 512, 512), blocks=2),
    float_type=Type.BF16,
)
