"""Folders that differ only in how they prepare pictures."""

import pytest
from support import vision_models


@pytest.fixture(scope="session")
def _model():
    return vision_models.make_model()


@pytest.fixture
def folder_with(_model, tmp_path):
    return lambda processor: vision_models.save(tmp_path / "model", _model, processor)
