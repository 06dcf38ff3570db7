"""Makes `import llama_cpp` give tare.llama_cpp.

`python -m tare.llama_cpp enable` copies this file into site-packages, where every start of Python
imports it. It therefore stands alone, and loads nothing until llama_cpp is asked for.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class Redirect:
    """A finder and a loader."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "llama_cpp":
            return None
        from importlib.util import find_spec, spec_from_loader

        # Once tare is uninstalled, the name goes back to whoever else has it.
        if find_spec("tare") is None or (ours := find_spec(f"tare.{name}")) is None:
            return None
        is_package = ours.submodule_search_locations is not None
        return spec_from_loader(name, self, origin=ours.origin, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from importlib import import_module

        # The very module, not a second copy, so that its classes are the same under both names.
        sys.modules[module.__name__] = import_module(f"tare.{module.__name__}")


def install() -> None:
    """Redirects `import llama_cpp`, and its submodules, for the rest of this process."""
    loaded = sys.modules.get("llama_cpp")
    if loaded is not None and loaded.__name__ != "tare.llama_cpp":
        raise ImportError(
            "llama_cpp is already imported; call install() before anything imports it"
        )
    if not any(isinstance(finder, Redirect) for finder in sys.meta_path):
        sys.meta_path.insert(0, Redirect())
