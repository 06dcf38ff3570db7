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


def _paint_here(load, options):
    import tare

    previews = []
    with tare.Diffuser(**load) as diffuser:
        painting = diffuser.generate(**options, on_preview=previews.append, preview_shrink=0)
    return [preview.latent for preview in previews], painting.pixels


def paint(load, options, environment=None):
    """`load` is for tare.Diffuser, and `options` for its `generate`. Fails if Vulkan's validation
    layer complains."""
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
