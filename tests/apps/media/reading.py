"""What reader.c says of each file."""

import io
import subprocess
from dataclasses import dataclass
from enum import IntEnum

import numpy as np


class Status(IntEnum):
    CANCELLED = 1
    ARGUMENT = 2
    FILE = 3
    FORMAT = 4
    UNSUPPORTED = 5
    LIMIT = 6
    SYSTEM = 13


@dataclass
class Refusal:
    status: int
    message: str


@dataclass
class Decoded:
    size: tuple
    seconds: list
    pixels: np.ndarray  # [frame, row, column, colour]; no frames after a probe


class Reader:
    def __init__(self, build_dir):
        self.program = build_dir / "tests" / "apps_media_reader"

    def run(self, *arguments, **options):
        command = [self.program, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, timeout=300, check=False, **options)
        assert result.returncode == 0, result.stderr.decode() or result.stdout[-2000:]
        return result

    def __call__(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.stderr == b""
        output = io.BytesIO(result.stdout)
        answers = []
        while line := output.readline().decode().removesuffix("\n"):
            word, number, rest = line.split(" ", 2)
            if word == "error":
                answers.append(Refusal(int(number), rest))
                continue
            width, height, *seconds = rest.split()
            pixels = np.frombuffer(output.read(int(number)), np.uint8)
            pixels = pixels.reshape(-1, int(height), int(width), 3)
            answers.append(Decoded((int(width), int(height)), list(map(float, seconds)), pixels))
        return answers


def assert_refused(answer, path, status, words):
    assert isinstance(answer, Refusal), path
    assert answer.message.startswith(f"{path}: ")
    assert words in answer.message.removeprefix(f"{path}: ")
    assert answer.status == status, answer.message
