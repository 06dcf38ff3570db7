"""Builds a driver for tare and for each peer, and talks to running drivers."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType

BENCH = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Runtime:
    name: str
    driver: Path
    variants: tuple[str, ...]  # the settings worth trying; the first is its default
    interpreter: Path | None = None  # if the driver is a script


def compile_driver(
    out: Path, source: str, includes: list[Path], library: Path, *flags: str
) -> Path:
    command: list[str | Path] = ["cc", "-O2", "-Wno-deprecated-declarations", "-o", out]
    command += [f"-I{folder}" for folder in includes]
    command += [BENCH / "driver.c", BENCH / source, library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run([*command, *flags], check=True)
    return out


def tare_runtime(build: Path, kernels: str, scratch: Path) -> Runtime:
    library = build.resolve() / "lib" / "libtare.so"
    driver = compile_driver(scratch / "tare", "driver_tare.c", [BENCH.parent / "include"], library)
    return Runtime("tare", driver, (kernels,))


def peer_runtime(name: str, checkout: Path, scratch: Path, *, vision: bool = False) -> Runtime:
    """`checkout` holds the peer's source, built with shared libraries in a folder below it."""
    library = next(checkout.resolve().glob("build*/**/libllama.so"), None)
    if library is None:
        raise SystemExit(f"{checkout} has no build*/**/libllama.so; build {name} first")
    includes = [checkout / "include", checkout / "ggml" / "include"]
    if name == "ik":
        driver = compile_driver(scratch / name, "driver_peer.c", includes, library, "-DIK")
        return Runtime(name, driver, ("flash", "flash repack"))
    mtmd = ["-DMTMD", f"-I{checkout}/tools/mtmd", str(library.with_name("libmtmd.so"))]
    driver = compile_driver(
        scratch / name, "driver_peer.c", includes, library, *(mtmd if vision else [])
    )
    return Runtime(name, driver, ("flash repack", "flash", "repack", "plain"))


@dataclass(frozen=True)
class Caption:
    """See driver_caption in driver.h."""

    seconds: float
    encode_seconds: float
    image_tokens: float
    prompt_tokens: float
    ledger_bytes: float


class Driver:
    """One runtime with one model, which is loaded within a `with` block."""

    def __init__(
        self,
        runtime: Runtime,
        variant: str,
        model: Path,
        threads: int,
        context: int,
        projector: Path | None = None,
    ):
        self.runtime, self.variant = runtime.name, variant
        interpreter = [runtime.interpreter] if runtime.interpreter else []
        command = [*interpreter, runtime.driver, model, threads, context, variant]
        self.process = subprocess.Popen(
            [*map(str, command), *([str(projector)] if projector else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if runtime.name in ("tare", "C") else subprocess.DEVNULL,
            text=True,
        )
        self._ask()  # waits until it runs
        self.starting_mib = self.private_mib()

    def _ask(self, *request: object) -> list[float]:
        assert self.process.stdout
        print(*request, file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if re.fullmatch(r"\d+\.\d+( [\d.]+)*", line.strip()):  # ik prints its own lines too
                return [float(word) for word in line.split()]
        raise SystemExit(f"{self.runtime} ({self.variant}) failed, or its logits are not finite")

    def seconds(self, *request: object) -> float:
        return self._ask(*request)[0]

    def caption(self, size: tuple[int, int], seed: int, answer_tokens: int) -> Caption:
        return Caption(*self._ask("look", answer_tokens, *size, seed))

    def status(self, field: str) -> int:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field))

    def status_mib(self, field: str) -> float:
        return self.status(field) / 1024

    def private_mib(self) -> float:
        return self.status_mib("RssAnon")

    def end(self) -> None:
        self.process.communicate()

    def __enter__(self) -> "Driver":
        self.first_token_seconds = self.seconds("open")
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.end()
