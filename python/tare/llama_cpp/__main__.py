"""Makes `import llama_cpp` give tare.llama_cpp in this Python environment, or stops that."""

import argparse
import contextlib
import os
import site
import sys
import sysconfig
from pathlib import Path

from . import _redirect

_MODULE = "_tare_llama_cpp"
_START_FILE = "tare_llama_cpp.pth"


def _folders() -> list[Path]:
    """Where Python reads start files, the environment's own first."""
    own = Path(sysconfig.get_path("purelib"))
    return [own, Path(site.getusersitepackages())] if site.ENABLE_USER_SITE else [own]


def _write(path: Path, text: str) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _enable() -> None:
    folders = _folders()
    is_users = any(Path(__file__).is_relative_to(folder) for folder in folders[1:])
    folder = folders[-1] if is_users or not os.access(folders[0], os.W_OK) else folders[0]
    folder.mkdir(parents=True, exist_ok=True)
    _write(folder / f"{_MODULE}.py", Path(_redirect.__file__).read_text(encoding="utf-8"))
    _write(folder / _START_FILE, f"import {_MODULE}; {_MODULE}.install()\n")


def _disable() -> None:
    for folder in _folders():
        for name in (_START_FILE, f"{_MODULE}.py"):
            with contextlib.suppress(FileNotFoundError):
                (folder / name).unlink()
        for compiled in folder.glob(f"__pycache__/{_MODULE}.*"):
            compiled.unlink()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tare.llama_cpp", description=__doc__)
    parser.add_argument("action", choices=["enable", "disable", "status"])
    action = parser.parse_args().action
    try:
        if action == "enable":
            _enable()
        elif action == "disable":
            _disable()
    except OSError as error:
        print(f"{parser.prog}: cannot {action}: {error}", file=sys.stderr)
        return 1
    found = [folder / _START_FILE for folder in _folders() if (folder / _START_FILE).exists()]
    if found:
        print(f"enabled: `import llama_cpp` gives tare, through {found[0]}")
    else:
        print("disabled: `import llama_cpp` does not give tare")
    return 0


if __name__ == "__main__":
    sys.exit(main())
