import pytest
from tare.llama_cpp import Llama


@pytest.fixture
def path(models):
    return models / "tiny-qwen3.gguf"


@pytest.fixture
def llm(path):
    with Llama(path, n_ctx=128, n_threads=1) as opened:
        yield opened


@pytest.fixture
def seeing(models):
    """A vision model's file, and its projector's."""
    return models / "tiny-qwen3vl.gguf", models / "tiny-qwen3vl-mmproj.gguf"
