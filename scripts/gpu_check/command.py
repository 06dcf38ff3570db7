"""Builds tare, finds the devices, has each checked and writes the report."""

import argparse
import os
import platform
import re
import shutil
import signal
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from model_maker.atomic import replacing
from model_maker.plain_gguf import write_plain_gguf
from model_maker.shape import Shape

from gpu_check.parts import Checks, Setting, mebibytes
from gpu_check.report import Section, passed, render, verdict
from gpu_check.running import Failure, Part, perform_all, run

ROOT = Path(__file__).resolve().parents[2]
TARGETS = ["tare", "backend_suite", "backend_vulkan_cycles"]
HOW_TO_INSTALL = "`scripts/setup build` installs all that is needed, or lists it."

DESCRIPTION = """\
Checks tare on each real GPU: every operation against the CPU, cycles of opening, sleeping and
closing, and speed. It builds tare first, so it needs what `make` needs, with glslc and Vulkan's
headers. It makes its own models, which take 1 GB in the build folder for a while."""
EPILOG = "Exit status: 0; 1 if anything failed or ran out of time; 2 for a wrong call."

# Qwen3-1.7B's shape.
REAL_SIZE = Shape(
    architecture="qwen3",
    layers=28,
    width=2048,
    heads=16,
    kv_heads=8,
    head_size=128,
    feed_forward=6144,
    vocabulary=151_936,
    tied=True,
)
TINY = replace(
    REAL_SIZE, layers=3, width=256, heads=2, kv_heads=1, feed_forward=256, vocabulary=387
)


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).absolute()


def program(text: str) -> Path:
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return Path(found).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("gpu-check", description=DESCRIPTION, epilog=EPILOG)
    add = parser.add_argument
    add("-o", "--output", type=Path, default="gpu-check.md", help="the report [%(default)s]")
    add("--device", metavar="NAME", help="only this one of `tare devices`; it may be software")
    add("-m", "--model", type=existing, action="append", default=[], help="time this model too")
    add("--llama-bench", type=program, metavar="PROGRAM", help="time it on the same files")
    add("--minutes", type=float, default=9.5, help="for everything, the build too [%(default)s]")
    add("--quick", action="store_true", help="only a sample of each part, on a tiny model")
    add("--build", type=existing, metavar="FOLDER", help="use this finished build as it is")
    add("--vulkan-library", type=existing, metavar="FILE", help="the loader [the system's]")
    arguments = parser.parse_args()
    if not 0 < arguments.minutes <= 24 * 60:
        parser.error("--minutes must be above 0, and at most a day's")
    if arguments.output.is_dir() or not os.access(arguments.output.parent, os.W_OK):
        parser.error(f"the report cannot be written to {arguments.output}")
    return arguments


def first_line(*command: str | Path) -> str:
    try:
        return run(list(command), time.monotonic() + 5).check().out.partition("\n")[0]
    except Failure:
        return "unknown"


class Survey:
    def __init__(self, arguments: argparse.Namespace):
        self.arguments = arguments
        self.deadline = time.monotonic() + 60 * arguments.minutes
        build = arguments.build or ROOT / "build"
        library, peer = arguments.vulkan_library, arguments.llama_bench
        self.setting = Setting(build, library, peer, arguments.quick)
        self.devices: list[dict[str, Any]] = []
        self.machine = Section(
            "Machine",
            {
                "Date": time.strftime("%Y-%m-%d"),
                "System": platform.platform(),
                "Commit": first_line("git", "-C", ROOT, "describe", "--always", "--dirty"),
            },
        )
        self.sections = [self.machine]

    def build(self, part: Part) -> None:
        needed = ["cmake", "pkg-config", os.environ.get("CC", "cc").split()[0]]
        if missing := [name for name in needed if not shutil.which(name)]:
            raise Failure(f"These programs are missing: {', '.join(missing)}. {HOW_TO_INSTALL}")
        try:
            part.run("cmake", "-S", ROOT, "-B", self.setting.build).check()
        except Failure as failure:
            raise Failure(f"{failure}\n{HOW_TO_INSTALL}") from None
        for variable, what in [
            ("TARE_GLSLC", "glslc"),
            ("TARE_VULKAN_INCLUDE", "Vulkan's headers"),
        ]:
            if self.cached(variable).endswith("NOTFOUND"):
                raise Failure(f"The build did not find {what}. {HOW_TO_INSTALL}")
        jobs = ["--parallel", str(os.cpu_count() or 1)]
        part.run("cmake", "--build", self.setting.build, *jobs, "--target", *TARGETS).check()

    def cached(self, variable: str) -> str:
        cache = (self.setting.build / "CMakeCache.txt").read_text("utf-8")
        found = re.search(rf"^{variable}:\w+=(.+)$", cache, re.MULTILINE)
        return found[1] if found else "NOTFOUND"

    def find_devices(self, part: Part) -> None:
        backends = {
            b["name"]: b for b in part.run(*self.setting.tare("devices")).json()["backends"]
        }
        cpu, vulkan = backends["cpu"]["devices"][0], backends["vulkan"]
        self.machine.facts["Processor"] = f"{cpu['description']}, {cpu['threads']} threads"
        self.machine.facts["glslc"] = first_line(self.cached("TARE_GLSLC"), "--version")
        if not vulkan["loaded"]:
            raise Failure(f"Vulkan does not load: {vulkan['problem']}")
        wanted = self.arguments.device
        for device in vulkan["devices"]:
            if wanted and wanted.lower() != device["name"].lower():
                reason = f"--device names {wanted}"
            elif not wanted and device["kind"] == "software":
                reason = f"it is software; `--device {device['name']}` would check it"
            elif not (reason := device["problem"]):
                self.devices.append(device)
                continue
            self.machine.skipped.append(f"{device['name']} ({device['description']}): {reason}.")
        if not self.devices:
            raise Failure("\n".join(["There is no GPU to check.", *self.machine.skipped]))

    def prepare(self) -> bool:
        steps = {"build": self.build, "find the devices": self.find_devices}
        if self.arguments.build:
            del steps["build"]
        for name, work in steps.items():
            self.machine.parts.append(part := Part("Preparing", name, work))
            perform_all([part], self.deadline)
            if part.result != "passed":
                print(part.complaint, file=sys.stderr)
                return False
        return True

    def section_of(self, device: dict[str, Any], models: Path) -> Section:
        tiny, timed = models / "random-tiny-q4_k.gguf", models / "random-qwen3-1.7b-q4_k.gguf"
        if self.setting.quick or device["kind"] == "software":
            timed = tiny
        for path, shape in (tiny, TINY), (timed, REAL_SIZE):
            if not path.exists():
                write_plain_gguf(path, shape)
        checks = Checks(self.setting, device, tiny, [timed, *self.arguments.model])
        facts = {
            "Kind": device["kind"],
            "Driver": device["driver"],
            "Memory": f"{mebibytes(device['total_bytes'])}, {mebibytes(device['free_bytes'])} free",
            "Subgroup size": str(device["subgroup_size"]),
            "Paths": ", ".join(device["paths"]) or "none",
        }
        title = f"{device['name']}: {device['description']}"
        return Section(title, facts, list(checks.parts()), list(checks.skipped()))

    def check_devices(self) -> None:
        with tempfile.TemporaryDirectory(prefix="gpu-check-", dir=self.setting.build) as models:
            sections = [self.section_of(device, Path(models)) for device in self.devices]
            self.sections += sections
            for index, section in enumerate(sections):
                print(section.title, file=sys.stderr)
                now = time.monotonic()
                perform_all(section.parts, now + (self.deadline - now) / (len(sections) - index))

    def stop(self, reason: str) -> None:
        self.machine.parts.append(
            Part("Ending", "finish", print, result="FAILED", complaint=reason)
        )
        print(f"\ngpu-check: {reason}", file=sys.stderr)


def main() -> int:
    arguments = parse_arguments()
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    survey, status = Survey(arguments), 1
    try:
        if survey.prepare():
            survey.check_devices()
    except KeyboardInterrupt:
        survey.stop("interrupted")
        status = 130
    except OSError as error:
        survey.stop(str(error))
    with replacing(arguments.output) as draft:
        draft.write_text(render(survey.sections), "utf-8")
    print(f"{verdict(survey.sections)}. The report is {arguments.output}")
    return 0 if passed(survey.sections) else status
