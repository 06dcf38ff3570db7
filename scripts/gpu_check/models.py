"""The models with random weights that the check writes for itself."""

from dataclasses import dataclass, replace
from pathlib import Path

from model_maker.plain_gguf import Q4_0, Q4_K, Blocks, write_plain_gguf
from model_maker.shape import Shape

from gpu_check.building import ROOT
from gpu_check.running import Failure


@dataclass(frozen=True)
class Model:
    name: str
    shape: Shape
    blocks: Blocks

    def path_in(self, folder: Path) -> Path:
        """Writes it when it is first wanted."""
        path = folder / f"random-{self.name}.gguf"
        try:
            if not path.exists():
                write_plain_gguf(path, self.shape, self.blocks)
        except OSError as error:
            raise Failure(f"{path} cannot be written: {error.strerror}") from None
        return path


def models_of_the_tests() -> list[Path]:
    """Writing these takes Python's packages, so they are used only if they are there."""
    found = sorted((ROOT / "build" / "models").glob("tiny-*.gguf"))
    return [path for path in found if "mmproj" not in path.name]


TINY_Z_IMAGE = ROOT / "build" / "models" / "z-image-tiny"  # likewise

_QWEN3 = Shape(
    architecture="qwen3",
    layers=28,
    width=2048,
    heads=16,
    kv_heads=8,
    head_size=128,
    feed_forward=6144,
    vocabulary=151_936,
    tied=True,
)
_LLAMA = Shape(
    architecture="llama",
    layers=32,
    width=4096,
    heads=32,
    kv_heads=32,
    head_size=128,
    feed_forward=11008,
    vocabulary=32000,
    tied=False,
    context=4096,
    rope_base=1e4,
    epsilon=1e-5,
)


def _shrunk(shape: Shape) -> Shape:
    return replace(
        shape, layers=3, width=256, heads=2, kv_heads=1, feed_forward=256, vocabulary=387
    )


QWEN3 = Model("qwen3-1.7b-q4_k", _QWEN3, Q4_K)
LLAMA = Model("llama-2-7b-q4_0", _LLAMA, Q4_0)
TINY_QWEN3 = Model("tiny-qwen3-q4_k", _shrunk(_QWEN3), Q4_K)
TINY_LLAMA = Model("tiny-llama-q4_0", _shrunk(_LLAMA), Q4_0)
