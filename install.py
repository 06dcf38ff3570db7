"""Builds tare into the Python that runs this. ComfyUI-Manager runs it on install and update."""

import importlib.util
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    # An environment that uv made has no pip. Unless told, uv also keeps what it built last time.
    if importlib.util.find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    else:
        uv = [sys.executable, "-m", "uv"] if importlib.util.find_spec("uv") else ["uv"]
        installer = [*uv, "pip", "install", "--python", sys.executable]
        installer += ["--reinstall-package", "libtare"]
    sys.exit(subprocess.call([*installer, str(Path(__file__).resolve().parent)]))
