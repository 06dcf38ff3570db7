"""Tensor types agree with the `gguf` package, and 8-bit floats with PyTorch."""

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from safetensors.torch import save_file
from support.gguf_files import finish

DECODED = (
    "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ1_S IQ1_M IQ2_XXS IQ2_XS "
    "IQ2_S IQ3_XXS IQ3_S IQ4_NL IQ4_XS MXFP4"
)
BLOCKS = 1024  # enough to meet every point of every grid


@pytest.fixture(scope="module")
def every_type(tmp_path_factory):
    """Random bytes, so the scales include subnormals, infinities and NaN."""
    path = tmp_path_factory.mktemp("types") / "types.gguf"
    writer = gguf.GGUFWriter(path, "none")
    blocks = {}
    for kind in Type:
        shape = (BLOCKS, gguf.GGML_QUANT_SIZES[kind][1])
        blocks[kind] = np.random.default_rng(kind).integers(0, 256, shape, np.uint8)
        writer.add_tensor(kind.name, blocks[kind], raw_dtype=kind)
    finish(writer)
    return path, blocks


@pytest.mark.parametrize("name", DECODED.split())
def test_decoder_gives_exactly_the_values_of_gguf(reader, every_type, name):
    path, blocks = every_type
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks[Type[name]], Type[name])
    np.testing.assert_array_equal(reader.values(path, name), expected.ravel())


@pytest.mark.parametrize("kind", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_every_8_bit_float_has_the_value_and_sign_that_torch_gives(reader, tmp_path, kind):
    codes = torch.arange(256, dtype=torch.uint8).view(kind)
    save_file({"codes": codes}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text("{}")
    found, expected = reader.values(tmp_path, "codes"), codes.float().numpy()
    np.testing.assert_array_equal(found, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


def test_every_type_is_listed_with_its_name_and_size(reader, every_type):
    path, blocks = every_type
    listed = {tensor["type"]: tensor["bytes"] for tensor in reader.describe(path)["tensors"]}
    expected = {kind.name: data.size for kind, data in blocks.items()}
    expected["Q8_1"] = BLOCKS * 36  # the package still counts two F32 scales; ggml has two F16
    assert listed == expected
