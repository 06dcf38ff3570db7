"""How a limit of docs/limits.md is tried: at it, and one step past it, in a process whose memory
and time are capped."""

import multiprocessing
import os
import re
import resource
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
import tare
from support.vulkan import Driver

KIB, MIB = 1 << 10, 1 << 20
SECONDS = 120


class Refused(Exception):
    """By a program or the server. Or, where a limit is no refusal, what happens past it."""


@dataclass(eq=False)
class Place:
    """What an attempt may use."""

    folder: Path
    models: Path
    program: Callable
    build: Path
    driver: Driver | None

    def model(self, name="tiny-qwen2.gguf", **options):
        return tare.Model(self.models / name, **{"threads": 1} | options)

    def run(self, *arguments, **options):
        result = self.program(*arguments, **options)
        if result.returncode:
            assert result.returncode in (1, 2)
            raise Refused(result.stderr.decode())
        return result.stdout.decode()

    def run_without_model(self, *arguments, **options):
        """Its other inputs are read first, so a missing model shows that they were taken."""
        try:
            self.run("run", "-m", self.folder / "absent.gguf", "-p", "a", *arguments, **options)
        except Refused as refusal:
            if "absent.gguf" not in str(refusal):
                raise

    def staged(self, **variables):
        """An environment that preloads stage.c."""
        library, source = self.folder / "stage.so", Path(__file__).with_name("stage.c")
        if not library.exists():
            command = ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", library]
            subprocess.run(command, check=True)
        variables |= {"LD_PRELOAD": library, "STAGED_CLOCK": self.folder / "clock"}
        return os.environ | {name: str(value) for name, value in variables.items()}

    def set_clock(self, time_ms):
        with (self.folder / "clock").open("ab") as clock:
            clock.truncate(time_ms)


@dataclass
class Edge:
    row: str  # "heading/how its first cell begins"
    limit: int | float
    refusal: str  # a pattern
    step: int | float
    is_full: bool
    memory_bytes: int
    driver: str | None  # the lavapipe that it needs
    attempt: Callable[[Place, int], object]

    def check(self, place):
        self.attempt(place, self.limit)
        with pytest.raises((tare.Error, Refused), match=self.refusal):
            self.attempt(place, self.limit + self.step)

    def check_capped(self, place):
        def check():
            held = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1])
            resource.setrlimit(resource.RLIMIT_DATA, (held * KIB + self.memory_bytes,) * 2)
            resource.setrlimit(resource.RLIMIT_CPU, (SECONDS,) * 2)
            self.check(place)

        child = multiprocessing.get_context("fork").Process(target=check)
        child.start()
        child.join(5 * SECONDS)
        child.kill()
        assert child.exitcode == 0


EDGES: list[Edge] = []


def edge(row, limit, refusal=None, step=1, full=False, memory_bytes=3072 * MIB, driver=None):
    """Decorates a function that makes a job of a given size and runs it. A refusal names the limit
    in digits, unless another pattern is given."""

    def add(attempt):
        pattern = refusal or rf"\b{limit}\b"
        EDGES.append(Edge(row, limit, pattern, step, full, memory_bytes, driver, attempt))
        return attempt

    return add
