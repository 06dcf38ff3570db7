"""The tensors of FLUX's VAE, which Z-Image uses."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import sqrt
from typing import Any

from model_maker.shape import Tensor
from model_maker.transformer import LATENT_CHANNELS
from model_maker.values import Floats

ATTENTION = {"q": "to_q", "k": "to_k", "v": "to_v", "proj_out": "to_out.0"}


@dataclass(frozen=True)
class Autoencoder:
    channels: tuple[int, ...]  # of each level, from the pixels inwards
    blocks: int  # in a level of the encoder; the decoder has one more


@dataclass(frozen=True)
class Place:
    """A module's name in the published file, and in diffusers."""

    name: str
    folder_name: str

    def at(self, name: str, folder_name: str | None = None) -> "Place":
        return Place(f"{self.name}.{name}", f"{self.folder_name}.{folder_name or name}")

    def layer(self, sizes: tuple[int, ...], spread: float, mean: float = 0) -> Iterator[Tensor]:
        yield Tensor(f"{self.name}.weight", f"{self.folder_name}.weight", sizes, spread, mean)
        yield Tensor(f"{self.name}.bias", f"{self.folder_name}.bias", sizes[:1], 0.125)

    def norm(self, channels: int) -> Iterator[Tensor]:
        return self.layer((channels,), 0.25, mean=1)

    def convolution(self, inputs: int, outputs: int, side: int = 3) -> Iterator[Tensor]:
        return self.layer((outputs, inputs, side, side), 1 / sqrt(inputs * side * side))


def _residual_block(block: Place, inputs: int, outputs: int) -> Iterator[Tensor]:
    yield from block.at("norm1").norm(inputs)
    yield from block.at("conv1").convolution(inputs, outputs)
    yield from block.at("norm2").norm(outputs)
    yield from block.at("conv2").convolution(outputs, outputs)
    if inputs != outputs:
        yield from block.at("nin_shortcut", "conv_shortcut").convolution(inputs, outputs, 1)


def _middle(half: Place, channels: int) -> Iterator[Tensor]:
    middle = half.at("mid", "mid_block")
    attention = middle.at("attn_1", "attentions.0")
    yield from _residual_block(middle.at("block_1", "resnets.0"), channels, channels)
    yield from attention.at("norm", "group_norm").norm(channels)
    for names in ATTENTION.items():
        yield from attention.at(*names).convolution(channels, channels, 1)
    yield from _residual_block(middle.at("block_2", "resnets.1"), channels, channels)


def _level(level: Place, blocks: int, inputs: int, outputs: int) -> Iterator[Tensor]:
    for block in range(blocks):
        place = level.at(f"block.{block}", f"resnets.{block}")
        yield from _residual_block(place, outputs if block else inputs, outputs)


def _encoder(shape: Autoencoder) -> Iterator[Tensor]:
    half, width = Place("encoder", "encoder"), shape.channels[0]
    yield from half.at("conv_in").convolution(3, width)
    for number, channels in enumerate(shape.channels):
        level = half.at(f"down.{number}", f"down_blocks.{number}")
        yield from _level(level, shape.blocks, width, channels)
        width = channels
        if number < len(shape.channels) - 1:
            yield from level.at("downsample.conv", "downsamplers.0.conv").convolution(width, width)
    yield from _middle(half, width)
    yield from half.at("norm_out", "conv_norm_out").norm(width)
    yield from half.at("conv_out").convolution(width, 2 * LATENT_CHANNELS)


def _decoder(shape: Autoencoder) -> Iterator[Tensor]:
    half, width = Place("decoder", "decoder"), shape.channels[-1]
    yield from half.at("conv_in").convolution(LATENT_CHANNELS, width)
    yield from _middle(half, width)
    for order, number in enumerate(reversed(range(len(shape.channels)))):
        level = half.at(f"up.{number}", f"up_blocks.{order}")
        yield from _level(level, shape.blocks + 1, width, shape.channels[number])
        width = shape.channels[number]
        if number:
            yield from level.at("upsample.conv", "upsamplers.0.conv").convolution(width, width)
    yield from half.at("norm_out", "conv_norm_out").norm(width)
    yield from half.at("conv_out").convolution(width, 3)


def tensors_of(shape: Autoencoder) -> list[Tensor]:
    return [*_decoder(shape), *_encoder(shape)]


def for_diffusers(weights: Mapping[Tensor, Floats]) -> dict[str, Floats]:
    """Its attention has matrices in place of kernels of one pixel."""
    return {
        tensor.folder_name: values.squeeze() if ".attn_1." in tensor.name else values
        for tensor, values in weights.items()
    }


def config_of(shape: Autoencoder) -> dict[str, Any]:
    return {
        "_class_name": "AutoencoderKL",
        "block_out_channels": list(shape.channels),
        "down_block_types": ["DownEncoderBlock2D"] * len(shape.channels),
        "up_block_types": ["UpDecoderBlock2D"] * len(shape.channels),
        "layers_per_block": shape.blocks,
        "latent_channels": LATENT_CHANNELS,
        "norm_num_groups": 32,
        "scaling_factor": 0.3611,
        "shift_factor": 0.1159,
        "use_quant_conv": False,
        "use_post_quant_conv": False,
    }
