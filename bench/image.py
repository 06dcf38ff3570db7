#!/usr/bin/env python3
"""Times `tare image` beside stable-diffusion.cpp on the CPU, and prints one JSON line a test.

    bench/image.py DIR --sd-cli PROGRAM [--width 512 --height 512] [--variant=FLAGS]

DIR is from `scripts/make-model z-image`. Each run is a new process that takes one step and decodes
it, and the times are those that it reports. Rounds and ratios are as in compare.py: every variant
of the peer's flags runs the first round, and the fastest at each test runs the others. Private
memory is the highest RssAnon seen in /proc, every 10 ms. Run nothing else meanwhile.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from compare import processor
from runtimes import BENCH

FILES = {"--diffusion-model": "diffusion.gguf", "--llm": "llm.gguf", "--vae": "vae.safetensors"}
VARIANTS = ("--fa --vae-conv-direct --mmap", "--fa", "--mmap")
# By test: tare's key, and what sd-cli calls it.
TESTS = {"step": ("steps_seconds", "sampling"), "decode": ("decode_seconds", "decode_first_stage")}
POLL_SECONDS = 0.01


def private_mib(process: subprocess.Popen[bytes]) -> float:
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0  # it has just ended


def watch(command: list[str]) -> tuple[str, float]:
    """Runs it, and gives its standard output and its peak of private memory."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        peak_mib = 0.0
        with subprocess.Popen(command, stdout=output, stderr=errors) as process:
            while process.poll() is None:
                peak_mib = max(peak_mib, private_mib(process))
                time.sleep(POLL_SECONDS)
        shown = errors if process.returncode else output
        shown.seek(0)
        text = shown.read().decode(errors="replace")
    if process.returncode:
        raise SystemExit(f"{command[0]} ended with status {process.returncode}\n{text}")
    return text, peak_mib


@dataclass
class Contender:
    name: str
    variant: str
    command: list[str]
    seconds: dict[str, list[float]] = field(default_factory=lambda: {test: [] for test in TESTS})
    peak_mib: float = 0

    def _seconds_in(self, output: str, test: str) -> float:
        key, stage = TESTS[test]
        if self.name == "tare":
            return float(json.loads(output)["pictures"][0][key])
        if found := re.search(rf"{stage} completed, taking ([\d.]+)s", output):
            return float(found[1])
        raise SystemExit(f"{self.name} did not say how long {stage} took\n{output}")

    def run(self) -> None:
        output, peak_mib = watch(self.command)
        self.peak_mib = max(self.peak_mib, peak_mib)
        for test, samples in self.seconds.items():
            samples.append(self._seconds_in(output, test))
        times = (f"{test} {samples[-1]:.2f} s," for test, samples in self.seconds.items())
        print(self.name, self.variant, *times, f"{peak_mib:.0f} MiB", file=sys.stderr)


def make_contenders(args: argparse.Namespace, scratch: Path) -> list[Contender]:
    """tare is the first. Without --eager-load, sd-cli would load the weights within the step."""
    flags = {flag: args.folder / name for flag, name in FILES.items()}
    flags |= {"-p": "sunset", "--cfg-scale": 1, "--steps": 1, "--backend": "cpu"}
    flags |= {"-W": args.width, "-H": args.height, "-t": args.threads, "-o": scratch / "out.png"}
    words = [str(word) for pair in flags.items() for word in pair]
    kernels = ["--cpu-kernels", args.kernels] if args.kernels else []
    ours = [str(args.build / "bin" / "tare"), "image", "--json", *kernels, *words]
    return [Contender("tare", args.kernels, ours)] + [
        Contender("sd-cli", variant, [str(args.sd_cli), "--eager-load", *variant.split(), *words])
        for variant in (args.variant or VARIANTS)
        if args.sd_cli
    ]


def read_through(path: Path) -> None:
    """So that no run waits for the disk."""
    with path.open("rb") as file:
        while file.read(1 << 24):
            pass


def fastest(peers: list[Contender], test: str) -> list[Contender]:
    return sorted(peers, key=lambda peer: statistics.median(peer.seconds[test]))[:1]


def summarise(ours: Contender, other: Contender, test: str) -> dict[str, object]:
    ratios = sorted(b / a for a, b in zip(ours.seconds[test], other.seconds[test], strict=True))
    return {
        "variant": other.variant,
        "seconds": round(statistics.median(other.seconds[test]), 3),
        "ratio": round(statistics.median(ratios), 3),
        "ratio_range": [round(ratios[0], 3), round(ratios[-1], 3)],
    }


def compare(contenders: list[Contender], rounds: int) -> list[dict[str, object]]:
    ours, *peers = contenders
    for index in range(rounds):
        for contender in [ours, *peers][:: -1 if index % 2 else 1]:
            contender.run()
        if index == 0:
            peers = [peer for peer in peers if any(peer in fastest(peers, test) for test in TESTS)]
    results: list[dict[str, object]] = [
        {"test": test}
        | {each.name: summarise(ours, each, test) for each in [ours, *fastest(peers, test)]}
        for test in TESTS
    ]
    peaks = {f"{each.name} {each.variant}".strip(): round(each.peak_mib) for each in contenders}
    return [*results, {"test": "peak private memory", "mib": peaks}]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--sd-cli", type=Path, help="stable-diffusion.cpp's program")
    parser.add_argument("--variant", action="append", help=f"its flags [{'; '.join(VARIANTS)}]")
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build", help="tare's")
    parser.add_argument("--kernels", default="", help="tare's, such as avx2 [the fastest]")
    counts = {"width": 512, "height": 512, "threads": 2, "rounds": 3}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"[{default}]")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")

    common = {"model": args.folder.name} | {name: vars(args)[name] for name in counts}
    for name in FILES.values():
        read_through(args.folder / name)
    with tempfile.TemporaryDirectory() as scratch:
        for result in compare(make_contenders(args, Path(scratch)), args.rounds):
            print(json.dumps(common | result | {"processor": processor()}))


if __name__ == "__main__":
    main()
