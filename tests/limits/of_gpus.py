"""The limits of GPUs, on lavapipe dressed up by the stand-in."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFReader
from limits.edges import KIB, MIB, Refused, edge
from limits.of_files import DENSE, write_hollow
from model_maker import mixes
from model_maker.catalogue import TINY_TOKENS
from model_maker.gguf_file import write_gguf
from model_maker.vocabulary import make_vocabulary


def gpu_edge(row, limit, refusal, step=1, driver="debian"):
    # The cap counts what the driver reserves.
    return edge(f"GPUs/{row}", limit, refusal, step, True, 8 * KIB * MIB, driver)


def run(place, settings, *arguments):
    standin = place.build / "tests" / "libstandin.so"
    environment = place.driver.environment(validate=False, vector_width=256)
    environment |= {"TARE_STANDIN": settings}
    return place.run(*arguments, "--vulkan-library", standin, env=environment)


@gpu_edge("Devices", 16, "only 16")
def devices(place, count):
    listing = run(place, "kind=" + "+".join(["discrete"] * count), "devices")
    if (listed := len(set(re.findall(r"Vulkan\d+", listing)))) != count:
        raise Refused(f"only {listed}")


def page_edge(largest_buffer_bytes, limit):
    @gpu_edge("A step's activations", limit, "on the CPU", step=64 * MIB)
    def page(place, size):
        """A layer of the largest heads takes 64 MiB of a page."""
        shape = replace(DENSE, layers=size // (64 * MIB), heads=512, kv_heads=512, head_size=512)
        model = write_hollow(place.folder / "model.gguf", shape)
        settings = f"kind=software heap=64G allocation={largest_buffer_bytes} broken=anything"
        flags = "--device", "vulkan", "-c", 64, "-b", 1, "--json"
        found = json.loads(run(place, settings, "plan", "-m", model, *flags))["placement"]
        if found.get("gpu_layers", 0) <= shape.layers:
            raise Refused("some layers are on the CPU")


page_edge(8 * KIB * MIB, 2 * KIB * MIB)
page_edge(KIB * MIB, KIB * MIB)


@gpu_edge("Magnitude", 65280, "disagrees", step=256, driver="conda")
def weight(place, value):
    """These two are BF16's neighbours of 65,504. Weights in F32 never take the path."""
    path, vocabulary = place.folder / "model.gguf", make_vocabulary(TINY_TOKENS)
    write_gguf(path, DENSE, vocabulary, mixes.only(Type.BF16))
    tensors = {t.name: t.data for t in GGUFReader(path, "r+").tensors}
    tensors["blk.0.attn_v.weight"].view(np.uint16)[0, 0] = np.float32(value).view(np.uint32) >> 16
    tensors["blk.0.attn_norm.weight"][0] = 0.001  # so that the product fits the cache
    (place.folder / "text").write_text("7" * 64)
    arguments = "perplexity", "-m", path, "-c", 32, "-f", place.folder / "text", "--json"
    expected = json.loads(place.run(*arguments))["perplexity"]
    found = json.loads(run(place, "kind=software", *arguments, "--device", "vulkan"))
    assert "cooperative-matrix" in found["placement"]["paths"]
    if found["perplexity"] != pytest.approx(expected, rel=1e-4):
        raise Refused("it disagrees with the CPU")
