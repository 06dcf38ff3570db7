"""Has tare paint a picture, if need be in a process that has a GPU driver's environment."""

import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from support.vulkan import assert_silent

PATIENCE_SECONDS = 900


@dataclass(frozen=True, eq=False)
class Outcome:
    latents: list[np.ndarray]  # after each step
    pixels: np.ndarray  # from 0 to 255, by row, column and colour
    plan: object = None  # tare's


def _paint_here(load, options):
    import tare
    from tare._library import checked, lib
    from tare.runtime import runtime_of

    previews, load = [], dict(load)
    backend, library = load.pop("driver", (None, None))
    with tare.Diffuser(**load) as diffuser:
        if backend:  # the bindings take only the system's drivers
            runtime = runtime_of(diffuser._handle)
            checked(lib.tare_backend_load, runtime, backend.encode(), bytes(library))
        plan = diffuser.plan(**options) if backend else None
        painting = diffuser.generate(**options, on_preview=previews.append, preview_shrink=0)
    return [preview.latent for preview in previews], painting.pixels, plan


def paint(load, options, environment=None):
    """`load` is for tare.Diffuser, and `options` for its `generate`. The first may also have a
    "driver": a back end's name and its library. Fails if Vulkan's validation layer complains."""
    if environment is None:
        return Outcome(*_paint_here(load, options))
    with tempfile.TemporaryDirectory() as folder:
        message = Path(folder, "message")
        message.write_bytes(pickle.dumps((load, options)))
        done = subprocess.run(
            [sys.executable, "-m", __name__, message],
            cwd=Path(__file__).parent.parent,
            env=environment,
            capture_output=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        assert_silent(done)
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return Outcome(*pickle.loads(message.read_bytes()))


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(pickle.dumps(_paint_here(*pickle.loads(path.read_bytes()))))
