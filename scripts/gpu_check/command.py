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
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from model_maker.atomic import replacing

from gpu_check.building import ROOT, build
from gpu_check.parts import Checks, Setting
from gpu_check.report import Section, passed, render, verdict
from gpu_check.running import Failure, Part, mebibytes, perform_all, run

BACKENDS = ["cuda", "hip", "vulkan"]  # in the order of checking
MINUTES, EMULATED_MINUTES = 9.5, 600

DESCRIPTION = """\
Checks tare on each real GPU, through CUDA, HIP and Vulkan: every operation and whole models against
the CPU, cycles of opening, sleeping and closing, and speed. It builds tare first, in
build-gpu-check, so it needs what `make` needs, with the compiler of at least one back end. It makes
its own models, which take up to 5 GB there for a while. Start it with a Python that has torch, and
it also checks that tare leaves PyTorch's tensors alone."""
EPILOG = "Exit status: 0; 1 if anything failed or ran out of time; 2 for a wrong call."


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).absolute()


def program(text: str) -> Path:
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return Path(found).absolute()


def named_libraries(arguments: argparse.Namespace) -> dict[str, Path]:
    return {name: path for name in BACKENDS if (path := getattr(arguments, f"{name}_library"))}


def setting_of(arguments: argparse.Namespace) -> Setting:
    folder = arguments.build or ROOT / ("build-asan" if arguments.emulate else "build-gpu-check")
    libraries = named_libraries(arguments)
    if arguments.emulate:
        libraries = dict.fromkeys(["cuda", "hip"], folder / "tests" / "libcuda_standin.so")
    return Setting(
        folder,
        libraries,
        arguments.model,
        arguments.llama_bench,
        arguments.quick,
        arguments.emulate,
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("gpu-check", description=DESCRIPTION, epilog=EPILOG)
    add = parser.add_argument
    add("-o", "--output", type=Path, default="gpu-check.md", help="the report [%(default)s]")
    add("--device", metavar="NAME", help="only this device or back end; it may be software")
    add("-m", "--model", type=existing, action="append", default=[], help="time this model too")
    add("--llama-bench", type=program, metavar="PROGRAM", help="time it on the same files")
    add("--minutes", type=float, help=f"for everything, the build too [{MINUTES}]")
    add("--quick", action="store_true", help="only a sample of each part, on a tiny model")
    add("--build", type=existing, metavar="FOLDER", help="use this finished build as it is")
    for name in BACKENDS:
        add(f"--{name}-library", type=existing, metavar="FILE", help="to open [the system's]")
    add(
        "--emulate",
        action="store_true",
        help="check CUDA and HIP with no card: on the tests' stand-in driver and emulator, built "
        "in build-asan with the sanitizers. It is slow. -m adds a model to compare",
    )
    arguments = parser.parse_args()
    if arguments.minutes is None:
        arguments.minutes = EMULATED_MINUTES if arguments.emulate else MINUTES
    if arguments.emulate and (named_libraries(arguments) or arguments.llama_bench):
        parser.error("--emulate takes no library, and no --llama-bench")
    if not 0 < arguments.minutes <= 24 * 60:
        parser.error("--minutes must be above 0, and at most a day's")
    if arguments.output.is_dir() or not os.access(arguments.output.parent, os.W_OK):
        parser.error(f"the report cannot be written to {arguments.output}")
    return arguments


def output_of(*command: str | Path) -> str:
    try:
        return run(list(command), time.monotonic() + 5).check().out.strip()
    except Failure:
        return "unknown"


def version_of(compiler: str) -> str:
    found = re.search(r"\d+(\.\d+)+", output_of(compiler, "--version"))
    return found[0] if found else "unknown"


class Survey:
    def __init__(self, arguments: argparse.Namespace):
        self.arguments = arguments
        self.deadline = time.monotonic() + 60 * arguments.minutes
        self.setting = setting_of(arguments)
        self.devices: list[dict[str, Any]] = []
        self.machine = Section(
            "Machine",
            {
                "Date": time.strftime("%Y-%m-%d"),
                "System": platform.platform(),
                "Commit": output_of("git", "-C", ROOT, "describe", "--always", "--dirty"),
            },
        )
        self.sections = [self.machine]

    def name_compilers(self) -> None:
        cache = (self.setting.build / "CMakeCache.txt").read_text("utf-8")
        for path in re.findall(r"^TARE_(?:GLSLC|NVCC|HIP_CLANG):\w+=(/.+)$", cache, re.MULTILINE):
            self.machine.facts[Path(path).name] = version_of(path)

    def consider(self, device: dict[str, Any]) -> None:
        wanted = self.arguments.device
        if wanted and wanted.lower() not in (device["name"].lower(), device["backend"]):
            reason = f"--device names {wanted}"
        elif not wanted and device["kind"] == "software":
            reason = f"it is software; `--device {device['name']}` would check it"
        elif not (reason := device["problem"]):
            self.devices.append(device)
            return
        self.machine.skipped.append(f"{device['name']} ({device['description']}): {reason}.")

    def find_devices(self, part: Part) -> None:
        listed = part.run(*self.setting.tare("devices", *BACKENDS)).json()["backends"]
        backends = {backend["name"]: backend for backend in listed}
        cpu = backends["cpu"]["devices"][0]
        self.machine.facts["Processor"] = f"{cpu['description']}, {cpu['threads']} threads"
        self.name_compilers()
        for name in self.setting.libraries if self.setting.emulates else BACKENDS:
            backend = backends[name]
            if not backend["loaded"] and name in self.setting.libraries:
                raise Failure(f"{name} does not load: {backend['problem']}")
            if not backend["devices"]:
                self.machine.skipped.append(f"{name}: {backend['problem'] or 'it has no device'}.")
            for device in backend["devices"]:
                self.consider(device | {"backend": name})
        if not self.devices:
            raise Failure("\n".join(["There is no GPU to check.", *self.machine.skipped]))

    def prepare(self) -> bool:
        setting = self.setting
        steps: dict[str, Callable[[Part], None]] = {
            "build": partial(build, setting.build, setting.emulates, set(setting.libraries)),
            "find the devices": self.find_devices,
        }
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
        checks = Checks(self.setting, device, models)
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
    # The test programs are not beside tare-worker, which HIP runs in.
    os.environ["PATH"] = os.pathsep.join([str(survey.setting.build / "bin"), *os.get_exec_path()])
    try:
        if survey.prepare():
            survey.check_devices()
    except KeyboardInterrupt:
        survey.stop("interrupted")
        status = 130
    except (OSError, Failure) as error:
        survey.stop(str(error))
    with replacing(arguments.output) as draft:
        draft.write_text(render(survey.sections), "utf-8")
    print(f"{verdict(survey.sections)}. The report is {arguments.output}")
    return 0 if passed(survey.sections) else status
