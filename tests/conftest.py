"""Where the tests find the build, the tiny models and the optional public data."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.libtare import Library
from support.vulkan import drivers

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("TARE_BUILD", ROOT / "build")).resolve()

# `import tare` gives the checkout's bindings on the build's library, in child processes too.
sys.path.insert(0, str(ROOT / "python"))
os.environ["PYTHONPATH"] = str(ROOT / "python")
os.environ["TARE_LIBRARY"] = str(BUILD / "lib" / "libtare.so")

# Tests stay on the CPU of a machine that has a GPU, unless they ask support.vulkan for a driver.
# The first is for the command line. The others hide every driver from the library's other users.
os.environ["TARE_DEVICE"] = "cpu"
os.environ["VK_DRIVER_FILES"] = os.environ["VK_ICD_FILENAMES"] = "/no/driver.json"
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = "-1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(ROOT / "tests" / "apps"):
            item.add_marker("sanitized")


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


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
def vulkan_built(build_dir):
    """Skips the test if the build has no Vulkan back end."""
    if not (build_dir / "tests" / "backend_vulkan_misuse").exists():
        pytest.skip("this build has no Vulkan back end: it needs glslc and Vulkan's headers")


@pytest.fixture(scope="session")
def driver_named(vulkan_built):
    def find(name):
        for found in drivers():
            if found.name == name:
                return found
        pytest.skip(f"{name}'s lavapipe is not installed; see scripts/setup")

    return find


@pytest.fixture(scope="session", params=["debian", "conda"])
def driver(request, driver_named):
    """Each software Vulkan driver in turn."""
    return driver_named(request.param)


@pytest.fixture(scope="session")
def cuda_standin(build_dir):
    """Gives the stand-in for "cuda" or "hip", or skips the test if the build cannot use it."""

    def for_backend(backend):
        if not (build_dir / "tests" / "libcuda_standin.so").exists():
            pytest.skip("this build has no emulator: it needs Linux and a C++ compiler")
        if backend not in (build_dir / "tests" / "emulated_backends").read_text().split():
            pytest.skip(f"this build has no kernels for {backend}; try -DTARE_EMPTY_IMAGES=ON")
        return build_dir / "tests" / "libcuda_standin.so"

    return for_backend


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
