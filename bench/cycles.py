#!/usr/bin/env python3
"""Loads a model, captions an image and closes it all, several times in one process, and prints the
process's private memory by the system's count: one JSON line a runtime, for cycles_chart.py.

    bench/cycles.py MODEL PROJECTOR [--llama-cpp DIR] >> cycles.jsonl

Memory is counted from what the process held before its first load. llama.cpp runs with the first
of its variants that is not skipped.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from compare import make_parser, variants_of
from runtimes import Driver
from vision import make_driver, make_runtimes

SAMPLE_SECONDS = 0.05


def run_cycle(driver: Driver, index: int, args: argparse.Namespace) -> None:
    driver.seconds("open")
    driver.caption((args.width, args.height), index, args.tokens)
    driver.seconds("close")


def watch_cycles(driver: Driver, args: argparse.Namespace) -> dict[str, object]:
    start = time.monotonic()

    def sample() -> tuple[float, float]:
        growth = driver.private_mib() - driver.starting_mib
        return round(time.monotonic() - start, 2), round(growth, 3)

    samples, closes = [sample()], []
    with ThreadPoolExecutor(1) as pool:
        for index in range(args.cycles):
            cycle = pool.submit(run_cycle, driver, index, args)
            while wait([cycle], SAMPLE_SECONDS).not_done:
                samples.append(sample())
            cycle.result()
            closes.append(sample())
            samples.append(closes[-1])
    return {
        "peak_mib": max(mib for _, mib in samples),
        "after_close": closes,  # as the samples: seconds and MiB
        "samples": samples,
    }


def main() -> None:
    parser = make_parser(__doc__, threads=2, cycles=5, width=512, height=512, tokens=16)
    parser.add_argument("projector", type=Path)
    args = parser.parse_args()

    common = {name: vars(args)[name] for name in ("width", "height", "tokens", "threads")}
    with tempfile.TemporaryDirectory() as folder:
        for runtime in make_runtimes(args, Path(folder)):
            driver = make_driver(runtime, variants_of(runtime, args)[0], args)
            names = {"model": args.model.stem, "runtime": driver.runtime, "variant": driver.variant}
            print(json.dumps(names | common | watch_cycles(driver, args)), flush=True)
            driver.end()


if __name__ == "__main__":
    main()
