"""A diffuser, and the room that each of its pictures needs.

Between pictures it holds no device or scratch, so ComfyUI's memory manager has nothing to take back
and is not told of it.
"""

import os
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import folder_paths
import tare
import torch
from comfy import model_management

from . import managed
from .progress import Progress, interruptible


def _comfyui_tokenizer() -> Path:
    """ComfyUI's text encoders come without one, and it keeps its own in an older format."""
    folder = Path(folder_paths.get_temp_directory(), "tare-tokenizer")
    if not folder.exists():
        from transformers import AutoTokenizer

        own = Path(model_management.__file__).parent / "text_encoders" / "qwen25_tokenizer"
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            AutoTokenizer.from_pretrained(own).save_pretrained(draft := Path(scratch, "draft"))
            os.rename(draft, folder)
    return folder


def tokenizer_for(model: Path, text_encoder: Path | None) -> Path | None:
    """None where the library will find one."""
    if model.is_dir() or not text_encoder or text_encoder.suffix.lower() == ".gguf":
        return None
    return None if text_encoder.with_name("tokenizer.json").exists() else _comfyui_tokenizer()


class Painter:
    """What the loader gives to the generator. It opens at its first picture."""

    def __init__(
        self,
        name: str,
        path: Path,
        device: str | None,
        isolate: bool,
        options: tare.DiffuserOptions,
    ) -> None:
        """`device` is one of tare's, or None for the best. `isolate` applies only to a GPU."""
        self.name, self._path, self._options = name, path, options
        self.opened: tare.Diffuser | None = None
        self.wanted = self.plan = self._plan_amply(device, isolate and device != "cpu", {})
        self._device = self.wanted.device
        self.is_isolated = isolate and self._device != "CPU"
        managed.holders.add(self)

    @property
    def state(self) -> str:
        return "idle" if self.opened else "not loaded"

    def close(self) -> None:
        """Frees everything, the mappings too. The next picture opens it again."""
        if self.opened is not None:
            self.opened.close()
            self.opened = None

    def _open(self, placement: tare.DiffuserOptions) -> tare.Diffuser:
        return tare.Diffuser(self._path, **(self._options | placement))

    def _plan_amply(
        self, device: str | None, isolate: bool, picture: tare.PictureOptions
    ) -> tare.Plan:
        """What the picture would take of an empty GPU."""
        managed.make_room_to_plan(device)
        with self._open(
            {"device": device, "isolate": isolate, "device_budget_bytes": managed.AMPLE_BYTES}
        ) as planner:
            return planner.plan(**picture)

    def _make_room(self) -> None:
        plan = self.wanted
        model_management.free_memory(managed.wanted_ram_bytes(plan), torch.device("cpu"))
        if managed.shares_gpu(plan):
            managed.free_gpu(plan.memory.device_bytes + plan.driver_bytes + managed.MARGIN_BYTES)

    def paint(
        self, prompt: str, pictures: Sequence[tare.PictureOptions], previews: bool
    ) -> list[tare.Painting]:
        """The pictures differ only in their noise and their source's pixels."""
        progress = Progress(parts=len(pictures))
        shown: tare.PictureOptions = {"on_preview": progress.show_preview if previews else None}
        first = pictures[0] | shown
        if self.opened is None:
            self.opened = self._open({"device": self._device, "isolate": self.is_isolated})
        paintings = []
        with interruptible(self.opened.cancel):
            if self._device == "CPU":
                self.wanted = self.plan = self.opened.plan(prompt, **first)
            else:
                self.wanted = self._plan_amply(self._device, self.is_isolated, first)
                self._make_room()
                self.plan = self.opened.plan(prompt, **first)
            for index, picture in enumerate(pictures):
                self._make_room()
                shown["on_progress"] = partial(progress.show, part=index)
                paintings.append(self.opened.generate(prompt, **(picture | shown)))
        return paintings
