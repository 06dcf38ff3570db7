#!/usr/bin/env python3
"""Times tare beside llama.cpp on an image of noise, and prints one JSON line a test.

    bench/vision.py MODEL PROJECTOR --llama-cpp DIR [--width 1024 --height 1024] [--encode-only]

Rounds and ratios are as in compare.py. One request a round gives both the time to encode and the
time from the pixels to the first token. Each round has new pixels and an empty cache. Last, a new
process measures the memory that tare takes to encode. Run nothing else meanwhile.
"""

import argparse
import json
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from compare import Samples, make_parser, processor, run_rounds, summarise, variants_of
from runtimes import Driver, Runtime, peer_runtime, tare_runtime

TOKEN_PIXELS = 32 * 32
TEXT_TOKENS = 256  # room in the context for the question and the answer
WARM_UP_SIZE = (64, 64)
MIB = 1 << 20


def make_runtimes(args: argparse.Namespace, scratch: Path) -> list[Runtime]:
    peers = (
        [peer_runtime("llama.cpp", args.llama_cpp, scratch, vision=True)] if args.llama_cpp else []
    )
    return [tare_runtime(args.build, args.kernels, scratch), *peers]


def make_driver(runtime: Runtime, variant: str, args: argparse.Namespace) -> Driver:
    context = args.width * args.height * 9 // 8 // TOKEN_PIXELS + TEXT_TOKENS  # sides may round up
    return Driver(runtime, variant, args.model, args.threads, context, args.projector)


class Rounds:
    """Captions for run_rounds, which ranks by the whole time, and keeps the encoder's apart."""

    def __init__(self, args: argparse.Namespace):
        self.size = (args.width, args.height)
        self.answer_tokens = 0 if args.encode_only else 1
        self.counts: dict[str, int] = {}
        self.encoding: Samples = {}

    def speed_of(self, driver: Driver, index: int) -> float:
        done = driver.caption(self.size, index + 1, self.answer_tokens)
        counts = {"image_tokens": int(done.image_tokens), "prompt_tokens": int(done.prompt_tokens)}
        self.counts = self.counts or counts
        if counts != self.counts:
            raise SystemExit(f"{driver.runtime} read {counts}, and the first {self.counts}")
        key = (driver.runtime, driver.variant)
        self.encoding.setdefault(key, []).append(done.image_tokens / done.encode_seconds)
        print(*key, f"encode {done.encode_seconds:.2f} s of {done.seconds:.2f}", file=sys.stderr)
        return done.image_tokens / done.seconds

    def result(self, test: str, speeds: Samples) -> dict[str, object]:
        seconds = {
            " ".join(key).strip(): round(self.counts["image_tokens"] / statistics.median(each), 3)
            for key, each in speeds.items()
        }
        return {"test": test, **self.counts, "seconds": seconds} | summarise(speeds)


def compare_speed(runtimes: list[Runtime], args: argparse.Namespace) -> list[dict[str, object]]:
    rounds = Rounds(args)
    with ExitStack() as stack:
        drivers = [
            stack.enter_context(make_driver(runtime, variant, args))
            for runtime in runtimes
            for variant in variants_of(runtime, args)
            if not (args.encode_only and "repack" in variant)  # it never repacks a projector
        ]
        for driver in drivers:
            driver.caption(WARM_UP_SIZE, 0, rounds.answer_tokens)
        whole = run_rounds(drivers, rounds.speed_of, args.rounds, args.keep)
    encode = rounds.result("encode", {key: rounds.encoding[key] for key in whole})
    return [encode] if args.encode_only else [encode, rounds.result("image to first token", whole)]


def measure_memory(tare: Runtime, args: argparse.Namespace) -> dict[str, object]:
    """Both peaks include the features, and the system's the driver's pixels too. A peak is null if
    loading had a higher one, which hides it."""
    with make_driver(tare, tare.variants[0], args) as driver:
        driver.caption(WARM_UP_SIZE, 0, 0)  # makes the weights resident, so only private pages grow
        resident, old_peak, private = map(driver.status_mib, ("VmRSS", "VmHWM", "RssAnon"))
        done = driver.caption((args.width, args.height), 1, 0)
        peak = driver.status_mib("VmHWM")
        return {
            "test": "encoder memory",
            "image_tokens": int(done.image_tokens),
            "ledger_peak_mib": round(done.ledger_bytes / MIB, 1) or None,
            "system_peak_mib": round(peak - resident, 1) if peak > old_peak else None,
            "system_kept_mib": round(driver.private_mib() - private, 2),
        }


def main() -> None:
    parser = make_parser(__doc__, threads=2, rounds=5, keep=1, width=1024, height=1024)
    parser.add_argument("projector", type=Path)
    parser.add_argument("--encode-only", action="store_true", help="leave out the text model")
    args = parser.parse_args()

    common = {name: vars(args)[name] for name in ("width", "height", "threads", "rounds")}
    common = {"model": args.model.stem, "projector": args.projector.stem} | common
    with tempfile.TemporaryDirectory() as folder:
        runtimes = make_runtimes(args, Path(folder))
        for result in compare_speed(runtimes, args) if args.rounds else []:
            print(json.dumps(common | result | {"processor": processor()}), flush=True)
        print(json.dumps(common | measure_memory(runtimes[0], args)))


if __name__ == "__main__":
    main()
