#!/usr/bin/env python3
"""Captions every picture under a folder with Ray Data, and writes one JSON line for each.

    examples/caption_dataset.py MODEL PICTURES captions.jsonl --mmproj PROJECTOR --workers 4

The workers of one machine map the same files, so it pays for the weights once. If a worker dies,
Ray starts another and hands it the unfinished rows. With --address, every machine must find the
model and the pictures at the same paths.
"""

import argparse
import json
import os
import site
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import tare

SUFFIXES = {".jpg", ".jpeg", ".png", ".webp"}
ROWS_PER_TASK = 4  # the most work that is lost with a worker


class Captioner:
    """Each worker makes one, and calls it for row after row."""

    def __init__(self, options: dict[str, Any], prompt: str, max_tokens: int) -> None:
        self.model = tare.Model(**options)
        self.prompt, self.max_tokens = prompt, max_tokens

    def __call__(self, row: dict[str, str]) -> dict[str, str]:
        picture = Path(row["path"])
        try:
            reply = self.model.chat(
                self.prompt, images=[picture], max_tokens=self.max_tokens, temperature=0
            )
        except (tare.ArgumentError, tare.FileError, tare.FormatError, tare.LimitError) as error:
            return row | {"caption": "", "error": str(error)}  # one bad picture stops nothing
        return row | {"caption": reply.text, "error": ""}


def start_local_cluster(cpus: int, home: Path) -> None:
    """On the loopback address, and without a word to any other."""
    # Ray reads these as it is imported. The second keeps it from looking for an outward route.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    # Even then it asks three clouds' metadata services where it runs, unless it finds this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with mock.patch.dict(os.environ, HOME=str(home), PYTHONUSERBASE=site.getuserbase()):
        ray.init("local", num_cpus=cpus, resources={"TPU": 0}, include_dashboard=False)


def caption_all(pictures: list[Path], options: dict[str, Any], args: argparse.Namespace) -> int:
    """Returns how many pictures could not be read."""
    import ray.data

    rows = [{"path": str(picture)} for picture in pictures]
    tasks = -(-len(rows) // ROWS_PER_TASK)
    captions = ray.data.from_items(rows, override_num_blocks=tasks).map(
        Captioner,
        fn_constructor_args=(options, args.prompt, args.max_tokens),
        compute=ray.data.ActorPoolStrategy(size=args.workers),
        num_cpus=args.threads,
        num_gpus=args.gpus,
    )
    unfinished, failures = args.output.with_name(args.output.name + ".partial"), 0
    with unfinished.open("w", encoding="utf-8") as file:
        for row in captions.iter_rows():
            print(json.dumps(dict(row)), file=file, flush=True)
            failures += bool(row["error"])
    unfinished.replace(args.output)
    return failures


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--mmproj", type=Path, help="the vision encoder of a GGUF model")
    parser.add_argument("--prompt", default="Describe this picture in one sentence.")
    parser.add_argument("--max-tokens", type=int, default=64, help="[64]")
    parser.add_argument("--workers", type=int, default=2, help="[2]")
    parser.add_argument("--threads", type=int, default=1, help="for each worker [1]")
    parser.add_argument("--gpus", type=float, default=0, help="for each worker [0: use the CPU]")
    parser.add_argument("--address", help="of a running cluster [start one on this machine]")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    found = args.pictures.resolve().rglob("*")
    pictures = sorted(path for path in found if path.suffix.lower() in SUFFIXES)
    if not pictures:
        sys.exit(f"{args.pictures} holds no pictures")
    if not args.output.parent.is_dir():
        sys.exit(f"{args.output.parent} is not a folder")
    options: dict[str, Any] = {
        "source": args.model.absolute(),
        "projector": args.mmproj and args.mmproj.absolute(),
        "threads": args.threads,
        "device": None if args.gpus else "cpu",
    }
    try:  # before any worker starts
        with tare.Model(options["source"], projector=options["projector"], device="cpu") as model:
            if not model.info.sees_images:
                sys.exit(f"{args.model} cannot see; a GGUF model needs --mmproj")
    except tare.Error as error:
        sys.exit(str(error))

    with tempfile.TemporaryDirectory() as home:
        if not args.address:
            start_local_cluster(args.workers * args.threads, Path(home))
        import ray

        if args.address:
            ray.init(args.address)
        try:
            failures = caption_all(pictures, options, args)
        finally:
            ray.shutdown()
    if failures:
        sys.exit(f"{failures} of {len(pictures)} pictures were not captioned; see {args.output}")


if __name__ == "__main__":
    main()
