"""Builds a driver for tare and for each peer, and talks to running drivers."""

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


def compile_driver(
    out: Path, source: str, includes: list[Path], library: Path, *flags: str
) -> Path:
    subprocess.run(
        [
            *(
                "cc",
                "-O2",
                "-Wno-deprecated-declarations",
                *flags,
                *(f"-I{folder}" for folder in includes),
            ),
            *(BENCH / "driver.c", BENCH / source, library, f"-Wl,-rpath,{library.parent}"),
            *("-o", out),
        ],
        check=True,
    )
    return out


def tare_runtime(build: Path, kernels: str, scratch: Path) -> Runtime:
    library = build.resolve() / "lib" / "libtare.so"
    driver = compile_driver(scratch / "tare", "driver_tare.c", [BENCH.parent / "include"], library)
    return Runtime("tare", driver, (kernels,))


def peer_runtime(name: str, checkout: Path, scratch: Path) -> Runtime:
    """`checkout` holds the peer's source, built with shared libraries in a folder below it."""
    library = next(checkout.resolve().glob("build*/**/libllama.so"), None)
    if library is None:
        raise SystemExit(f"{checkout} has no build*/**/libllama.so; build {name} first")
    includes = [checkout / "include", checkout / "ggml" / "include"]
    if name == "ik":
        driver = compile_driver(scratch / name, "driver_peer.c", includes, library, "-DIK")
        return Runtime(name, driver, ("flash", "flash repack"))
    driver = compile_driver(scratch / name, "driver_peer.c", includes, library)
    return Runtime(name, driver, ("flash repack", "flash", "repack", "plain"))


class Driver:
    """One runtime with one model loaded."""

    def __init__(self, runtime: Runtime, variant: str, model: Path, threads: int, context: int):
        self.runtime, self.variant = runtime.name, variant
        self.process = subprocess.Popen(
            [runtime.driver, model, str(threads), str(context), variant],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if runtime.name == "tare" else subprocess.DEVNULL,
            text=True,
        )
        self.first_token_seconds = self._read_seconds()

    def _read_seconds(self) -> float:
        assert self.process.stdout
        for line in self.process.stdout:
            if line.strip().replace(".", "", 1).isdigit():  # ik prints its own lines too
                return float(line)
        raise SystemExit(f"{self.runtime} ({self.variant}) failed, or its logits are not finite")

    def seconds(self, request: str, tokens: int) -> float:
        print(request, tokens, file=self.process.stdin, flush=True)
        return self._read_seconds()

    def private_mib(self) -> float:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024

    def __enter__(self) -> "Driver":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.process.communicate()
