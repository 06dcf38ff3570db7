import subprocess
import sys
import textwrap

import pytest
import tare

PRELUDE = """
import gc, os, signal, sys, threading, time
from pathlib import Path
import tare
gc.disable()
PATH = sys.argv[1]
ENDLESS = dict(ignore_end=True, max_tokens=None)

def usage():
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    mapped = os.path.realpath(PATH) in Path("/proc/self/maps").read_text()
    descriptors = len(os.listdir("/proc/self/fd"))
    return int(status["RssAnon"].split()[0]), (int(status["Threads"]), descriptors, mapped)
"""


@pytest.fixture
def model(models):
    with tare.Model(models / "tiny-qwen3.gguf", threads=1) as opened:
        yield opened


@pytest.fixture
def seeing_model(models):
    projector = models / "tiny-qwen3vl-mmproj.gguf"
    with tare.Model(models / "tiny-qwen3vl.gguf", projector=projector, threads=1) as opened:
        yield opened


@pytest.fixture
def script(models):
    """Runs code in a fresh interpreter with the cycle collector off. It must end silently."""

    def run(code, path=models / "tiny-qwen3.gguf"):
        source = PRELUDE + textwrap.dedent(code)
        command = [sys.executable, "-X", "dev", "-W", "ignore:This process", "-c", source, path]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run
