"""The same calls give the same replies in the real llama-cpp-python.

TARE_LLAMA_CPP_PYTHON names a Python that has it, and TARE_LLAMA_CPP_MODEL an F32 GGUF file of
SmolLM2-135M-Instruct.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

# Both keep their caches in 16 bits, and round at different places.
LOGPROB_TOLERANCE = 0.02


def comparable(value, key=None):
    """Leaves out what differs between any two runs."""
    if isinstance(value, dict):
        return {name: comparable(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if key == "id":
        return re.sub("[0-9a-f]", "x", value)
    return type(value) if key == "created" else value


def tolerant(value):
    if isinstance(value, dict):
        return {name: tolerant(item) for name, item in value.items()}
    if isinstance(value, list):
        return [tolerant(item) for item in value]
    return pytest.approx(value, abs=LOGPROB_TOLERANCE) if isinstance(value, float) else value


@pytest.mark.full
def test_replies_chunks_usage_and_errors_are_the_peers():
    python, model = map(os.environ.get, ("TARE_LLAMA_CPP_PYTHON", "TARE_LLAMA_CPP_MODEL"))
    if not (python and model):
        pytest.skip("TARE_LLAMA_CPP_PYTHON and TARE_LLAMA_CPP_MODEL are not both set")

    def run(python, module):
        command = [python, Path(__file__).with_name("scenarios.py"), module, model]
        return comparable(json.loads(subprocess.check_output(command)))

    theirs, ours = tolerant(run(python, "llama_cpp")), run(sys.executable, "tare.llama_cpp")
    assert "Paris" in theirs["chat"]["choices"][0]["message"]["content"]
    differing = [name for name in theirs if ours[name] != theirs[name]]
    assert not differing, "\n".join(f"{n}:\n  {ours[n]}\n  {theirs[n]}" for n in differing)
