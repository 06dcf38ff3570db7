"""scripts/make-model's Z-Image has the published model's shapes."""

from math import prod

import pytest
from model_maker import autoencoder, catalogue, transformer


@pytest.mark.parametrize(
    ("tensors", "millions"),
    [
        (list(transformer.tensors_of(catalogue.Z_IMAGE.transformer)), 6155),
        (autoencoder.tensors_of(catalogue.Z_IMAGE.vae), 84),
    ],
    ids=["transformer", "vae"],
)
def test_it_has_the_published_number_of_weights(tensors, millions):
    assert round(sum(prod(tensor.sizes) for tensor in tensors) / 1e6) == millions
