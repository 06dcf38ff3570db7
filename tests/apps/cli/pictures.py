"""Pictures and clips for the tests."""

import random
import shutil
import struct
import subprocess
import zlib

import pytest
from PIL import Image


def paint(path, seed=0, size=(96, 64)):
    """Saves blocks of colour, in the format that the name says."""
    blocks = Image.frombytes("RGB", (4, 4), random.Random(seed).randbytes(48))
    blocks.resize(size, Image.Resampling.NEAREST).save(path)
    return path


def hollow(path, size):
    """A PNG whose header is sound, and whose pixels cannot be decoded."""
    data = bytearray(paint(path).read_bytes())
    data[16:24] = struct.pack(">II", *size)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    return path


def film(path, seconds=3):
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    source = f"testsrc=size=96x64:rate=10:duration={seconds}"
    subprocess.run(["ffmpeg", "-v", "error", "-f", "lavfi", "-i", source, path], check=True)
    return path
