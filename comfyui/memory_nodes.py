"""The nodes that free memory and report on it. They serve every kind of managed model."""

from typing import Any

import psutil
import tare
from comfy.comfy_types.node_typing import IO

from . import inputs
from .inputs import Inputs, link
from .managed import Holder, all_managed
from .progress import show_status


class Unload:
    DESCRIPTION = "Frees all of a model's memory now. The next node that needs it loads it again."
    CATEGORY = "tare"
    FUNCTION = "run"
    RETURN_TYPES = (IO.ANY,)
    RETURN_NAMES = ("after",)
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {
            "required": {
                "model": link("TARE_MODEL,TARE_DIFFUSER", "From one of tare's loaders."),
                "after": link(IO.ANY, "What to wait for, such as a caption. It is passed on."),
            }
        }

    def run(self, model: Holder, after: Any) -> tuple[Any]:
        model.close()
        return (after,)


def _mib(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:,.1f} MiB"


def _amounts(memory: tare.Bytes) -> str:
    return (
        f"{_mib(memory.private_bytes)} private, {_mib(memory.shared_bytes)} shared, "
        f"{_mib(memory.device_bytes)} on a GPU"
    )


def _described(managed: Holder) -> list[str]:
    plan, state = managed.plan, managed.state
    lines = [f"{managed.name}: {state}, {plan.device}{', isolated' if managed.is_isolated else ''}"]
    if managed.opened:
        lines.append(f"  holds {_amounts(managed.opened.memory())}")
    lines.append(f"  plans {_amounts(plan.memory)}")
    if note := plan.note or managed.wanted.note:
        lines.append(f"  {note}")
    return lines


class MemoryReport:
    DESCRIPTION = "Says what each of tare's models holds, and what it plans to at most."
    CATEGORY = "tare"
    FUNCTION = "run"
    RETURN_TYPES = ("STRING",)
    RETURN_NAMES = ("report",)
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {
            "required": {},
            "optional": {"after": link(IO.ANY, "What to wait for, such as a caption.")},
            "hidden": inputs.NODE_ID,
        }

    @classmethod
    def IS_CHANGED(cls, **_: Any) -> float:
        return float("nan")  # always runs; math.nan would not, being the same object each time

    def run(self, after: Any = None, node_id: str | None = None) -> dict[str, Any]:
        lines = [line for managed in all_managed() for line in _described(managed)]
        lines.append(f"tare: {_amounts(tare.memory())}")
        lines.append(f"ComfyUI's process: {_mib(psutil.Process().memory_info().rss)} resident")
        report = "\n".join(lines)
        show_status(node_id, report)
        return {"ui": {"text": [report]}, "result": (report,)}
