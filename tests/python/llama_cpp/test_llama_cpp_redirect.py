"""`import llama_cpp` gives tare only after the user asks for that."""

import subprocess
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

WHICH = "import llama_cpp; print(llama_cpp.__name__)"
USE = """
import importlib.util, sys
assert "tare" not in sys.modules
assert importlib.util.find_spec("llama_cpp")
from llama_cpp.llama_chat_format import Qwen3VLChatHandler
from llama_cpp.llama_types import ChatCompletionRequestUserMessage
import llama_cpp.llama, llama_cpp.llama_cpp, tare.llama_cpp as ours
assert llama_cpp is ours and llama_cpp.llama.Llama is ours.Llama
assert Qwen3VLChatHandler is ours.llama_multimodal.Qwen3VLChatHandler
assert llama_cpp.llama_cpp.GGML_TYPE_Q8_0 == llama_cpp.GGML_TYPE_Q8_0 == 8
assert ChatCompletionRequestUserMessage(role="user") == {"role": "user"}
assert not importlib.util.find_spec("llama_cpp.mtmd_cpp")
"""


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Runs the Python of a new environment, where another llama_cpp is installed."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # NumPy then starts faster
    base = tmp_path / "an env 語"
    venv.create(base, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": base}))
    (packages / "numpy.pth").write_text(str(Path(np.__file__).parent.parent))
    (packages / "llama_cpp").mkdir()
    (packages / "llama_cpp" / "__init__.py").touch()
    (packages / "llama_cpp" / "mtmd_cpp.py").touch()

    def run(*arguments):
        command = [base / "bin" / "python", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
        return (done.stdout + done.stderr).strip()

    run.files = lambda: sorted(file for file in packages.rglob("*") if "tare" in file.name)
    return run


def test_enable_wins_over_an_installed_llama_cpp_until_disable(python):
    assert python("-c", WHICH) == "llama_cpp"
    assert python("-m", "tare.llama_cpp", "enable").startswith("enabled")
    assert python("-c", USE) == ""
    assert python("-E", "-c", WHICH) == "llama_cpp"  # as if tare had been uninstalled
    assert python("-m", "tare.llama_cpp", "disable").startswith("disabled")
    assert python("-c", WHICH) == "llama_cpp"
    assert python.files() == []


def test_install_serves_one_process_unless_it_comes_too_late(python):
    install = "import tare.llama_cpp; tare.llama_cpp.install()"
    assert python("-c", f"{install}; {WHICH}; {install}") == "tare.llama_cpp"
    assert "llama_cpp is already imported" in python("-c", f"import llama_cpp; {install}")
