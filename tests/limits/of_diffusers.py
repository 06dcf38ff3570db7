"""The limits on a diffuser's shape. Its weights are a hole in the file."""

import json
import os
from dataclasses import replace
from math import prod
from unittest import mock

import tare
from limits.edges import edge
from limits.of_files import text
from model_maker import autoencoder, transformer
from model_maker.catalogue import Z_IMAGE_TINY as TINY


def write_hollow(path, tensors):
    header, end = {}, 0
    for tensor in tensors:
        start, end = end, end + 2 * prod(tensor.sizes)
        header[tensor.name] = {"dtype": "F16", "shape": tensor.sizes, "data_offsets": (start, end)}
    data = json.dumps(header).encode()
    os.truncate(path, path.write_bytes(text(data + b" " * (-len(data) % 8))) + end)
    return path


def paint(place, denoiser=None, vae=None):
    denoiser = denoiser or transformer.tensors_of(TINY.transformer)
    with tare.Diffuser(
        write_hollow(place.folder / "transformer.safetensors", denoiser),
        vae=write_hollow(place.folder / "vae.safetensors", vae or autoencoder.tensors_of(TINY.vae)),
        text_encoder=place.models / "z-image-tiny" / "llm.gguf",
        threads=1,
    ) as diffuser:
        diffuser.generate("a", width=16, height=16, steps=1)


ROW = "Generated pictures/"


def blocks_edge(kind):
    @edge(ROW + "Blocks", 256, f"256 blocks named {kind}", full=True)
    def blocks(place, count):
        shape = replace(TINY.transformer, layers=count, refiners=count)
        others = {"layers", "context_refiner", "noise_refiner"} - {kind}
        dropped = tuple(f"{other}.{digit}" for other in others for digit in range(1, 10))
        paint(place, [t for t in transformer.tensors_of(shape) if not t.name.startswith(dropped)])


blocks_edge("layers")
blocks_edge("context_refiner")
blocks_edge("noise_refiner")


@edge(ROW + "Blocks", 16, "more than 16 blocks")
def level(place, count):
    """The decoder has one more than the encoder."""
    paint(place, vae=autoencoder.tensors_of(replace(TINY.vae, blocks=count - 1)))


@edge(ROW + "Channels", 4096, "from 1 to 4096", step=32, full=True)
def channels(place, count):
    """Only between the two convolutions of one block, as 4,096 squared is slow."""
    block, width = autoencoder.Place("decoder.mid.block_1", ""), TINY.vae.channels[-1]
    wide = [
        *block.at("conv1").convolution(width, count),
        *block.at("norm2").norm(count),
        *block.at("conv2").convolution(count, width),
    ]
    paint(place, vae={t.name: t for t in autoencoder.tensors_of(TINY.vae) + wide}.values())


@edge(ROW + "Channels", 256, "from 1 to 256")
def latent_channels(place, count):
    with (
        mock.patch.object(autoencoder, "LATENT_CHANNELS", count),
        mock.patch.object(transformer, "PATCH_WIDTH", 4 * count),
    ):
        paint(place)


@edge(ROW + "Width", 512, "attention has more than 512", step=32, full=True)
def attention(place, width):
    shape = replace(TINY.vae, channels=(*TINY.vae.channels[:-1], width))
    paint(place, vae=autoencoder.tensors_of(shape))
