"""Makes anything of tare's that can sleep known to ComfyUI's memory manager.

The manager takes any object that answers like its own ModelPatcher, so nothing is patched. It holds
the object weakly: when ComfyUI drops the loader's output, all is freed.
"""

import logging
import uuid
import weakref
from abc import ABC, abstractmethod
from typing import Any, Generic, Protocol, TypeVar

import tare
import torch
from comfy import model_management

from .progress import Progress

# A budget that any model fits, so that a plan says what is wanted instead of what is free.
AMPLE_BYTES = 1 << 50
# The most that tare leaves free on a GPU. Without room for it too, layers would go to the CPU.
MARGIN_BYTES = 1 << 30


class Sleeper(Protocol):
    """What the manager needs of a tare object. Its next call wakes it."""

    @property
    def plan(self) -> tare.Plan: ...
    @property
    def asleep(self) -> bool: ...
    def memory(self) -> tare.Memory: ...
    def sleep(self) -> None: ...
    def close(self) -> None: ...


T = TypeVar("T", bound=Sleeper)


class Holder(Protocol):
    """What the report and the unload node need of a loader's output."""

    name: str
    is_isolated: bool
    wanted: tare.Plan

    @property
    def opened(self) -> Sleeper | tare.Diffuser | None: ...
    @property
    def plan(self) -> tare.Plan: ...
    @property
    def state(self) -> str: ...
    def close(self) -> None: ...


holders: "weakref.WeakSet[Holder]" = weakref.WeakSet()


def all_managed() -> list[Holder]:
    return sorted(holders, key=lambda each: each.name)


def free_gpu(size_bytes: int) -> None:
    model_management.free_memory(size_bytes, model_management.get_torch_device())
    model_management.soft_empty_cache()  # ComfyUI counts PyTorch's spare blocks as free


def make_room_to_plan(device: str | None) -> None:
    """Planning opens the GPU, and would take one that is quite full for a broken one."""
    if device != "cpu" and model_management.get_torch_device().type != "cpu":
        free_gpu(MARGIN_BYTES)


def wanted_ram_bytes(plan: tare.Plan) -> int:
    """Weights that the CPU reads are slow unless the page cache has room for them."""
    memory = plan.memory
    on_cpu = plan.device == "CPU" or plan.gpu_layers < plan.layers or plan.cpu_expert_layers > 0
    reads_weights = on_cpu or plan.streams_weights or plan.imports_weights
    return (
        memory.peak_private_bytes
        + (memory.shared_bytes if reads_weights else 0)
        + (memory.device_bytes if plan.is_unified else 0)
    )


def shares_gpu(plan: tare.Plan) -> bool:
    """CUDA and HIP number cards as PyTorch does. A Vulkan device is taken to be ComfyUI's."""
    theirs = model_management.get_torch_device()
    if theirs.type == "cpu" or plan.device == "CPU":
        return False
    backend = plan.device.rstrip("0123456789")
    if backend in ("CUDA", "HIP") and theirs.type == "cuda":
        return plan.device == f"{backend}{theirs.index or 0}"
    return True


class TareModel(torch.nn.Module):  # type: ignore[misc]
    """The manager and other packs expect a module, and ComfyUI's log gives its class's name."""


class Managed(ABC, Generic[T]):
    """A tare object that opens at its first use. A subclass says how to plan and open one."""

    parent = None

    def __init__(self, name: str, device: str | None, isolate: bool) -> None:
        """`device` is one of tare's, or None for the best. `isolate` applies only to a GPU."""
        self.name = name
        self.opened: T | None = None
        self.model = TareModel()
        self.clone_base_uuid = uuid.uuid4()
        # Whatever tare runs on, since "Unload models" may reach only what is on ComfyUI's device.
        self.load_device = model_management.get_torch_device()
        self.offload_device = torch.device("cpu")

        make_room_to_plan(device)
        self.wanted = self._plan(
            device=device, isolate=isolate and device != "cpu", device_budget_bytes=AMPLE_BYTES
        )
        self.is_isolated = isolate and self.wanted.device != "CPU"
        self._shares_gpu = shares_gpu(self.wanted)
        if self.wanted.note:
            logging.info("tare: %s: %s", name, self.wanted.note)
        holders.add(self)

    @abstractmethod
    def _plan(self, **placement: Any) -> tare.Plan:
        """`placement` has device, isolate and device_budget_bytes."""

    @abstractmethod
    def _open(self, **placement: Any) -> T:
        """`placement` has device, isolate and on_progress."""

    @property
    def is_awake(self) -> bool:
        return self.opened is not None and not self.opened.asleep

    @property
    def state(self) -> str:
        return "awake" if self.is_awake else "asleep" if self.opened else "not loaded"

    @property
    def plan(self) -> tare.Plan:
        """How it is placed, or while it is not awake how it would like to be."""
        return self.opened.plan if self.opened is not None and self.is_awake else self.wanted

    def acquire(self) -> T:
        """Has ComfyUI make room, and returns the object. Call it in each node that computes."""
        was_awake = self.is_awake
        if not was_awake:
            # load_models_gpu makes room only on a GPU.
            model_management.free_memory(wanted_ram_bytes(self.wanted), self.offload_device)
        margin = MARGIN_BYTES if self._shares_gpu and not was_awake else 0
        model_management.load_models_gpu([self], memory_required=margin)
        if self._shares_gpu:
            model_management.soft_empty_cache()  # ComfyUI counts PyTorch's spare blocks as free
        if self.opened is None:
            self.opened = self._open(
                device=self.wanted.device, isolate=self.is_isolated, on_progress=Progress().show
            )
        return self.opened

    def close(self) -> None:
        """Frees everything, the mapping too. The next `acquire` opens it again."""
        others = [each for each in model_management.current_loaded_models if each.model is not self]
        model_management.free_memory(1e30, self.load_device, keep_loaded=others)
        if self.opened is not None:
            self.opened.close()
            self.opened = None

    def _bytes_on_load_device(self, memory: tare.Memory) -> int:
        if self.load_device.type == "cpu":
            return memory.private_bytes + (memory.device_bytes if self.wanted.is_unified else 0)
        if not self._shares_gpu or not memory.device_bytes:
            return 0
        return memory.device_bytes + self.wanted.driver_bytes

    # What follows is called by comfy.model_management.

    def model_size(self) -> int:
        return max(self._bytes_on_load_device(self.wanted.memory), self.loaded_size())

    def loaded_size(self) -> int:
        if self.opened is None or self.opened.asleep:
            return 0
        return self._bytes_on_load_device(self.opened.memory())

    def current_loaded_device(self) -> Any:
        return self.load_device if self.is_awake else self.offload_device

    def partially_load(self, device: Any, extra_memory: float = 0, **_: Any) -> int:
        """The node's own call wakes it. Other nodes register it again without meaning to use it."""
        return 0

    def partially_unload(self, device: Any, memory_to_free: float = 0, **_: Any) -> int:
        """It sleeps whole or not at all. Freeing too little leads to `detach`."""
        return 0

    def detach(self, unpatch_all: bool = True) -> None:
        """`unpatch_all` is false when it is only being registered again."""
        if unpatch_all and self.opened is not None:
            self.opened.sleep()

    def is_clone(self, other: object) -> bool:
        return other is self

    def is_dynamic(self) -> bool:
        return False

    def model_dtype(self) -> None:
        return None

    def model_patches_models(self) -> list[Any]:
        return []

    def model_patches_to(self, device: Any) -> None:
        """It has no patches."""

    def lowvram_patch_counter(self) -> int:
        return 0

    def model_mmap_residency(self, free: bool = False) -> tuple[int, int]:
        """Of the weights that ComfyUI keeps in RAM, the bytes resident and their total."""
        return 0, 0

    def pinned_memory_size(self) -> int:
        return 0

    def partially_unload_ram(self, ram_to_unload: float, **_: Any) -> int:
        return 0
