"""Runs programs, and parts made of them, by a deadline."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Words = list[str | int | Path]
Row = dict[str, str]

SHOWN_LINES = 30
# A part may take this many times its fair share of the time left, since most take far less.
OVERDRAFT = 2.5


class Failure(Exception):
    """Ends a part. The message goes in the report."""


class Skip(Exception):
    """Ends a part that this machine cannot run. The message says why."""


def mebibytes(count: int | None) -> str:
    return "not said" if count is None else f"{count / 2**20:.1f} MiB"


def rate(result: dict[str, Any]) -> str:
    return f"{result['avg_ts']:.1f} ± {result['stddev_ts']:.1f}"


@dataclass(frozen=True)
class Output:
    command: str
    status: int | None  # None: it was stopped at its deadline
    out: str
    errors: str

    def check(self) -> "Output":
        if self.status == 0:
            return self
        if self.status is None:
            raise self.failure("hung, or needs more time than it had (see --minutes)")
        if self.status < 0:
            raise self.failure(f"was ended by a signal: {signal.strsignal(-self.status)}")
        raise self.failure(f"exited with {self.status}")

    def failure(self, what: str) -> Failure:
        lines = [line[:300] for line in (self.out + self.errors).splitlines()]
        telling = [line for line in lines if not line.startswith("ok ")]
        return Failure("\n".join([f"$ {self.command}", *telling[-SHOWN_LINES:], f"It {what}."]))

    def json(self) -> Any:
        return json.loads(self.check().out)


def run(words: Words, deadline: float) -> Output:
    """`deadline` is on time.monotonic's clock."""
    command = [str(word) for word in words]
    status = None
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=errors, start_new_session=True
            )
        except OSError as error:
            raise Failure(f"{command[0]} does not start: {error.strerror}") from None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(deadline - time.monotonic())
        finally:
            if status is None:
                # One that is stuck in a driver may never end, so the wait for it is bounded too.
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait(2)
        out.seek(0)
        errors.seek(0)
        texts = [file.read().decode(errors="replace") for file in (out, errors)]
    return Output(shlex.join(command), status, texts[0], texts[1])


@dataclass
class Part:
    """One check. It records what it has found even if it then fails."""

    table: str  # the heading that it is reported under
    name: str
    work: Callable[["Part"], None]
    weight: float = 1  # its claim on the time
    deadline: float = 0
    seconds: float = 0
    result: str = "not run"
    facts: Row = field(default_factory=dict)
    complaint: str = ""

    def run(self, *words: str | int | Path) -> Output:
        return run(list(words), self.deadline)

    def perform(self) -> None:
        start = time.monotonic()
        try:
            self.work(self)
            self.result = "passed"
        except Failure as failure:
            self.result, self.complaint = "FAILED", str(failure)
        except Skip as skip:
            self.result, self.complaint = "skipped", str(skip)
        except (ValueError, LookupError, TypeError) as error:
            self.result, self.complaint = "FAILED", f"Its output cannot be read: {error!r}"
        self.seconds = time.monotonic() - start


def perform_all(parts: list[Part], deadline: float) -> None:
    """Leaves as "not run" those that find no time left."""
    for index, part in enumerate(parts):
        now = time.monotonic()
        if now >= deadline:
            return
        share = OVERDRAFT * part.weight / sum(later.weight for later in parts[index:])
        part.deadline = now + min(share, 1) * (deadline - now)
        print(f"  {part.table}: {part.name} ... ", end="", file=sys.stderr, flush=True)
        part.perform()
        print(f"{part.result} in {part.seconds:.0f} s", file=sys.stderr)
