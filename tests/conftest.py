"""Where the tests find the build, the tiny models and the optional public data."""

import os
import subprocess
from pathlib import Path

import pytest
from support.libtare import Library

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("TARE_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def library(build_dir):
    return Library(build_dir / "lib" / "libtare.so")


@pytest.fixture(scope="session")
def models():
    """The folder that `scripts/make-model tiny` fills."""
    return ROOT / "build" / "models"


@pytest.fixture(scope="session")
def tare(build_dir):
    """Runs the command line, and returns the finished process with its output as bytes."""

    def run(*arguments, stdin=b"", timeout=120, **options):
        command = [build_dir / "bin" / "tare", *map(str, arguments)]
        return subprocess.run(
            command, input=stdin, capture_output=True, timeout=timeout, check=False, **options
        )

    return run


@pytest.fixture(scope="session")
def conformance():
    folder = ROOT.parent / "shared" / "conformance"
    if not folder.is_dir():
        pytest.skip("the public conformance data is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def real_model():
    """A small published chat model, as a Hugging Face folder."""
    from huggingface_hub import snapshot_download

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        return Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))
    except Exception as error:
        pytest.skip(f"{name} does not download: {type(error).__name__}")
