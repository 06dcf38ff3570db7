"""Compares the pictures that `tare image` writes, without Pillow."""

import struct
import zlib
from pathlib import Path

from gpu_check.running import Failure, Part

# The two differ by roundings to 16-bit floats.
MOST_LEVELS = 2
COLOURS = 3


def _prediction(kind: int, left: int, above: int, corner: int) -> int:
    """By the five filters of the PNG specification."""
    nearest = min(left, above, corner, key=lambda value: abs(left + above - corner - value))
    return (0, left, above, (left + above) // 2, nearest)[kind]


def pixels_of(path: Path) -> bytes:
    """Of an 8-bit RGB picture that is not interlaced."""
    data, at, packed = path.read_bytes(), 8, b""
    line_bytes = COLOURS * struct.unpack_from(">I", data, 16)[0]
    while at < len(data):
        size, name = struct.unpack_from(">I4s", data, at)
        packed += data[at + 8 : at + 8 + size] if name == b"IDAT" else b""
        at += size + 12
    lines, pixels = zlib.decompress(packed), b""
    above = bytearray(COLOURS + line_bytes)
    for start in range(0, len(lines), 1 + line_bytes):
        line = bytearray(COLOURS)
        for i, byte in enumerate(lines[start + 1 : start + 1 + line_bytes]):
            predicted = _prediction(lines[start], line[i], above[i + COLOURS], above[i])
            line.append((byte + predicted) % 256)
        pixels, above = pixels + line[COLOURS:], line
    return pixels


def judge_picture(found: Path, expected: Path, part: Part) -> None:
    pairs = zip(pixels_of(found), pixels_of(expected), strict=True)
    levels = max(abs(ours - theirs) for ours, theirs in pairs)
    part.facts["Worst pixel, in levels of 255"] = str(levels)
    if levels > MOST_LEVELS:
        raise Failure(f"A pixel is more than {MOST_LEVELS} levels from the CPU's.")
