"""What is checked on one device."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gpu_check.running import Failure, Part, Words

# Turned off one after another, so that each matmul and each kind of sum gets its turn.
PATHS = ["cooperative-matrix", "integer-dot", "subgroups"]
QUICK_CASES = ["linear/Q8_0/resident"]

ENDINGS = {
    "sleep": "sleep and wake",
    "model": "close the model",
    "runtime": "close the runtime and its driver",
}
TRAFFIC = {"submissions": "submissions", "dispatches": "dispatches", "sent_bytes": "bytes sent"}


@dataclass(frozen=True)
class Setting:
    """What is the same for every device."""

    build: Path
    library: Path | None
    llama_bench: Path | None
    quick: bool

    def tare(self, command: str) -> Words:
        library: Words = ["--vulkan-library", self.library] if self.library else []
        return [self.build / "bin" / "tare", command, "--json", *library]


def mebibytes(count: int | None) -> str:
    return "not said" if count is None else f"{count / 2**20:.1f} MiB"


def rate(result: dict[str, Any]) -> str:
    return f"{result['avg_ts']:.1f} ± {result['stddev_ts']:.1f}"


class Checks:
    def __init__(self, setting: Setting, device: dict[str, Any], tiny: Path, timed: list[Path]):
        self.setting, self.device, self.tiny, self.timed = setting, device, tiny, timed
        self.cycles = 4 if setting.quick else 50
        self.is_software = device["kind"] == "software"
        is_brief = setting.quick or self.is_software
        self.prompt, self.generated, self.repetitions = (16, 2, 1) if is_brief else (512, 64, 3)
        self.layers_that_fit: dict[Path, int] = {}

    def tare(self, command: str, model: Path) -> Words:
        return [*self.setting.tare(command), "-m", model, "--device", self.device["name"]]

    def opening(self, part: Part) -> None:
        placement = part.run(*self.tare("plan", self.tiny)).json()["placement"]
        rejected = ", ".join(placement["rejected_paths"])
        part.facts["Paths rejected"] = rejected or "none"
        if rejected:
            raise Failure(f"These disagree with the CPU, so models will not use them: {rejected}")

    def operations(self, paths_off: list[str], patterns: list[str], part: Part) -> None:
        words: Words = [self.setting.build / "tests" / "backend_suite", "--backend", "vulkan"]
        words += ["--device", self.device["name"].removeprefix("Vulkan")]
        if paths_off:
            words += ["--paths-off", ",".join(paths_off)]
        if self.setting.library:
            words += ["--library", self.setting.library]
        output = part.run(*words, *(QUICK_CASES if self.setting.quick else patterns))
        verdicts = [line.partition(" ")[0] for line in output.out.splitlines()]
        part.facts["Cases right"] = str(verdicts.count("ok"))
        part.facts["Wrong"] = str(verdicts.count("FAILED"))
        output.check()

    def lifecycle(self, ending: str, part: Part) -> None:
        words: Words = [self.setting.build / "tests" / "backend_vulkan_cycles", self.tiny]
        words += [self.device["name"], ending, self.cycles]
        output = part.run(*words, *filter(None, [self.setting.library])).check()
        start, *cycles, end = map(json.loads, output.out.splitlines())
        middle = len(cycles) // 2
        part.facts = {
            "Cycles": str(len(cycles)),
            "Growth over the later half": mebibytes(
                cycles[-1]["private_bytes"] - cycles[middle - 1]["private_bytes"]
            ),
            "Kept at the end": mebibytes(end["private_bytes"] - start["private_bytes"]),
        }
        for what in ("threads", "descriptors"):
            part.facts[f"{what.title()} kept"] = str(end[what] - start[what])
        # A driver may keep some for good, but not more with each cycle.
        for what in ("threads", "descriptors"):
            counts = [cycle[what] for cycle in cycles]
            if min(counts[middle:]) > max(counts[:middle]):
                raise Failure(f"The {what} grew from {counts[0]} to {counts[-1]}.")

    def audit(self, part: Part) -> None:
        words = [*self.tare("audit", self.tiny), "-ngl", "all", "-c", 256, "-n", 2]
        output = part.run(*words, "--cycles", self.cycles)
        audit = json.loads(output.out) if output.out.startswith("{") else output.json()
        last = audit["cycles"][-1]["device_memory"]
        part.facts = {
            "Cycles": str(len(audit["cycles"])),
            "Device memory: plan": mebibytes(last["plan_bytes"]),
            "Ledger": mebibytes(last["ledger_bytes"]),
            "Driver": mebibytes(last["driver_bytes"]),
            "Driver, after close": mebibytes(last["driver_bytes_after_close"]),
            "Private memory kept": mebibytes(audit["kept_private_bytes"]),
        }
        if audit["findings"]:
            raise Failure("\n".join(audit["findings"]))
        output.check()

    def lengths(self, generated: int) -> Words:
        return ["-p", self.prompt, "-n", generated, "-r", self.repetitions]

    def bench(self, model: Path, flags: Words, generated: int, part: Part) -> int:
        """Returns the number of layers that were on the GPU."""
        words = [*self.tare("bench", model), *self.lengths(generated), *flags]
        prompt, step = part.run(*words).json()["results"]
        part.facts = {
            "GPU layers": f"{step['n_gpu_layers']}{', imported' * step['imports_weights']}",
            f"Prompt of {self.prompt}": rate(prompt),
            "Generation": rate(step),
        }
        if not step["dispatches_per_token"]:
            raise Failure("Nothing ran on the device.")
        for key, label in TRAFFIC.items():
            part.facts[f"{label.capitalize()} a token"] = f"{step[f'{key}_per_token']:,.0f}"
        return int(step["n_gpu_layers"])

    def half_of(self, model: Path) -> int:
        if model not in self.layers_that_fit:
            raise Failure("It needs the count of layers from the full placement, which failed.")
        return max(self.layers_that_fit[model] // 2, 1)

    def full(self, model: Path, part: Part) -> None:
        self.layers_that_fit[model] = self.bench(model, [], self.generated, part)

    def without_matrices(self, model: Path, part: Part) -> None:
        self.bench(model, ["--gpu-paths-off", PATHS[0]], self.generated, part)

    def partial(self, model: Path, part: Part) -> None:
        self.bench(model, ["-ngl", self.half_of(model)], min(self.generated, 16), part)

    def streamed(self, model: Path, part: Part) -> None:
        """With importing on, unified memory would have nothing to stream."""
        flags: Words = ["--offload-to-cpu", "--gpu-paths-off", "import"]
        self.bench(model, flags, min(self.generated, 4), part)

    def peer(self, program: Path, model: Path, is_full: bool, part: Part) -> None:
        """It chooses its own devices, and gets the better of its two kinds of attention."""
        layers = self.layers_that_fit.get(model, 999) if is_full else self.half_of(model)
        lengths = self.lengths(self.generated if is_full else min(self.generated, 16))
        flags: Words = ["-ngl", layers, "-fa", "0,1", "-o", "json"]
        results = part.run(program, "-m", model, *lengths, *flags).json()
        results.sort(key=lambda result: result["avg_ts"])
        best = {bool(result["n_prompt"]): result for result in results}
        where = f"{results[0]['gpu_info'] or 'no GPU'} ({results[0]['backends']})"
        part.facts = {
            "GPU layers": f"{layers} asked of {where}",
            f"Prompt of {self.prompt}": rate(best[True]),
            "Generation": rate(best[False]),
        }

    def operation_parts(self) -> Iterator[Part]:
        table = "Operations against the CPU"
        if not self.is_software:
            yield Part(table, "the check at opening", self.opening)
        yield Part(table, "with every path", partial(self.operations, [], []), 8)
        offered = [path for path in PATHS if path in self.device["paths"]]
        for count in range(1, len(offered) + 1):
            work = partial(self.operations, offered[:count], ["*/resident", "*/resident-cut"])
            yield Part(table, f"without {', '.join(offered[:count])}", work, 4)
        if "transfer-queue" in self.device["paths"]:
            work = partial(self.operations, ["transfer-queue"], ["*/streamed-cut"])
            yield Part(table, "without transfer-queue", work, 2)

    def speed_parts(self, model: Path) -> Iterator[Part]:
        table = f"Tokens a second, {model.name}"
        yield Part(table, "full", partial(self.full, model), 2)
        if PATHS[0] in self.device["paths"]:
            yield Part(table, f"full, without {PATHS[0]}", partial(self.without_matrices, model), 2)
        yield Part(table, "partial", partial(self.partial, model), 3)
        yield Part(table, "streamed", partial(self.streamed, model), 2)
        if (program := self.setting.llama_bench) and model.is_file():
            yield Part(table, "llama-bench, full", partial(self.peer, program, model, True), 3)
            yield Part(table, "llama-bench, partial", partial(self.peer, program, model, False), 4)

    def parts(self) -> Iterator[Part]:
        yield from self.operation_parts()
        for ending, name in ENDINGS.items():
            yield Part("Lifecycle", name, partial(self.lifecycle, ending), 3)
        yield Part("Audit", "tare audit", self.audit, 3)
        for model in self.timed:
            yield from self.speed_parts(model)

    def skipped(self) -> Iterator[str]:
        for path in [*PATHS, "import", "transfer-queue"]:
            if path not in self.device["paths"]:
                reason = ", or this glslc is too old to build it" * (path == PATHS[0])
                yield f"The path {path}: the device does not offer it{reason}."
        if self.setting.quick:
            yield "Nearly every operation and cycle, and a model of real size: --quick was given."
        if self.is_software:
            yield "The check at opening: a software device does not get one."
            yield "A model of real size: a software device's speed says nothing."
        if not self.setting.llama_bench:
            yield "llama-bench: none was named."
        elif not all(model.is_file() for model in self.timed):
            yield "llama-bench on a folder: it reads only GGUF."
