#!/usr/bin/env python3
"""Measures what Python adds to tare, and prints one JSON line a result.

    bench/from_python.py speed MODEL
    bench/from_python.py cycles MODEL [--peer-python PYTHON]

`speed` times whole chats from C, from `chat` and from `stream`, in interleaved rounds. A ratio is
the median over rounds of Python's speed divided by C's. Run nothing else meanwhile.

`cycles` builds a model, chats and drops it, several times in one process, and gives what the system
then counts beyond what the process held after its imports.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from compare import processor, run_rounds, summarise
from runtimes import BENCH, Driver, Runtime, tare_runtime

DRIVER = BENCH / "driver_python.py"
TARE = Runtime("tare", DRIVER, ("chat", "stream"), Path(sys.executable))
NO_PICTURE = (0, 0)
SETTLE_SECONDS = 0.2  # Python's join returns a moment before the system has ended the thread

Result = dict[str, object]


def compare_speed(args: argparse.Namespace) -> Iterator[Result]:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        c = replace(tare_runtime(args.build, "", scratch), name="C")
        # C is in the middle, so that it runs next to each of the others.
        drivers = [
            stack.enter_context(Driver(runtime, variant, args.model, args.threads, args.context))
            for runtime, variant in ((TARE, "chat"), (c, ""), (TARE, "stream"))
        ]
        prompts = {d.caption(NO_PICTURE, 0, args.tokens).prompt_tokens for d in drivers}  # warms
        if len(prompts) != 1:
            raise SystemExit(f"the sides read prompts of different lengths: {prompts}")
        speeds = run_rounds(
            drivers,
            lambda driver, _: args.tokens / driver.caption(NO_PICTURE, 0, args.tokens).seconds,
            args.rounds,
            keep=len(TARE.variants),
        )
    for variant in TARE.variants:
        pair = {key: speeds[key] for key in (("tare", variant), ("C", ""))}
        yield {"rounds": args.rounds, "prompt_tokens": int(min(prompts))} | summarise(pair)


def watch_cycles(driver: Driver, args: argparse.Namespace) -> Result:
    starting_threads, kept_mib = driver.status("Threads"), []
    for _ in range(args.cycles):
        driver.seconds("open")
        driver.caption(NO_PICTURE, 0, args.tokens)
        loaded_mib = driver.private_mib() - driver.starting_mib
        driver.seconds("close")
        time.sleep(SETTLE_SECONDS)
        kept_mib.append(round(driver.private_mib() - driver.starting_mib, 2))
    mappings = Path(f"/proc/{driver.process.pid}/maps").read_text(errors="surrogateescape")
    return {
        "loaded_mib": round(loaded_mib, 1),
        "kept_mib": kept_mib,  # after each cycle
        "kept_threads": driver.status("Threads") - starting_threads,
        "kept_mappings": mappings.count(str(args.model.resolve())),
    }


def compare_cycles(args: argparse.Namespace) -> Iterator[Result]:
    runtimes = [TARE]
    if args.peer_python:
        runtimes.append(Runtime("llama-cpp-python", DRIVER, ("drop", "close"), args.peer_python))
    for runtime in runtimes:
        for variant in runtime.variants:
            driver = Driver(runtime, variant, args.model, args.threads, args.context)
            yield {"runtime": runtime.name, "variant": variant} | watch_cycles(driver, args)
            driver.end()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("test", choices=["speed", "cycles"])
    parser.add_argument("model", type=Path)
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build", help="tare's")
    parser.add_argument("--peer-python", type=Path, help="one that has llama-cpp-python")
    counts = {"threads": 2, "context": 4096, "tokens": 32, "rounds": 21, "cycles": 5}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"[{default}]")
    args = parser.parse_args()

    # Both sides run the same library, under this checkout's bindings.
    os.environ["TARE_LIBRARY"] = str(args.build.resolve() / "lib" / "libtare.so")
    os.environ["PYTHONPATH"] = str(BENCH.parent / "python")
    common = {"test": args.test, "model": args.model.stem}
    common |= {name: vars(args)[name] for name in ("threads", "context", "tokens")}
    for result in (compare_speed if args.test == "speed" else compare_cycles)(args):
        print(json.dumps(common | result | {"processor": processor()}), flush=True)


if __name__ == "__main__":
    main()
