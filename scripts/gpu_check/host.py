"""A host program: uses libtare on a CUDA card, and prints NVML's figures before, during and after.

    host.py LIBTARE MODEL DEVICE alone|torch [DRIVER]

It is a process of its own, so that it can be stopped. It prints one JSON object."""

import ctypes
import importlib
import json
import os
import sys
from collections.abc import Callable
from ctypes import byref, c_bool, c_char, c_char_p, c_int, c_int32, c_size_t, c_uint64, c_void_p
from typing import Any

CUDA_VERSION = 12000
MOST_PROCESSES = 1024
NOT_KNOWN = 2**64 - 1


class Error(ctypes.Structure):
    _fields_ = (("status", c_int), ("message", c_char * 1020))


class ModelOptions(ctypes.Structure):
    """tare_model_options, as far as `gpu_layers`."""

    _fields_ = (
        ("size", c_size_t),
        ("context_tokens", c_int32),
        ("counts", c_int32 * 3),
        ("switches", c_bool * 2),
        ("progress", c_void_p * 2),
        ("cache_types", c_int * 2),
        ("more_switches", c_bool * 8),
        ("projector_path", c_char_p),
        ("image_tokens", c_int32 * 2),
        ("planned_image", c_void_p),
        ("device", c_char_p),
        ("device_budget_bytes", c_uint64),
        ("gpu_layers", c_int32),
        ("cpu_expert_layers", c_int32),
    )


class Row(ctypes.Structure):
    _fields_ = (("session", c_void_p), ("token", c_int32), ("optional", c_void_p * 4))


class Process(ctypes.Structure):
    _fields_ = (("id", ctypes.c_uint), ("used_bytes", c_uint64), ("instances", ctypes.c_uint * 2))


def succeed(name: str, result: int) -> None:
    if result:
        sys.exit(f"{name} failed with {result}")


def bus_of(index: int, driver: ctypes.CDLL) -> bytes:
    """CUDA and NVML may number the cards differently. This makes no context."""

    def call(name: str, *arguments: Any) -> None:
        function = ctypes.CFUNCTYPE(c_int)()
        found = driver.cuGetProcAddress_v2(
            name.encode(), byref(function), CUDA_VERSION, c_uint64(0), None
        )
        succeed(name, found or function(*arguments))

    card, bus = c_int(), ctypes.create_string_buffer(32)
    call("cuInit", 0)
    call("cuDeviceGet", byref(card), index)
    call("cuDeviceGetPCIBusId", bus, len(bus), card)
    return bus.value


class Card:
    def __init__(self, index: int, library: str | None):
        bus = bus_of(index, ctypes.CDLL(library or "libcuda.so.1"))
        self.nvml = ctypes.CDLL(library or "libnvidia-ml.so.1")
        if not hasattr(self.nvml, "nvmlInit_v2"):
            self.nvml = ctypes.CDLL("libnvidia-ml.so.1")
        self.handle = c_void_p()
        self.call("nvmlInit_v2")
        self.call("nvmlDeviceGetHandleByPciBusId_v2", bus, byref(self.handle))

    def call(self, name: str, *arguments: Any) -> None:
        succeed(name, getattr(self.nvml, name)(*arguments))

    def figures(self) -> dict[str, int | None]:
        """The card's is the total that nvidia-smi shows. None: the process is not listed."""
        total_free_used = (c_uint64 * 3)()
        self.call("nvmlDeviceGetMemoryInfo", self.handle, total_free_used)
        listed, count = (Process * MOST_PROCESSES)(), ctypes.c_uint(MOST_PROCESSES)
        if self.nvml.nvmlDeviceGetComputeRunningProcesses_v3(self.handle, byref(count), listed):
            count.value = 0
        own = [each.used_bytes for each in listed[: count.value] if each.id == os.getpid()]
        process = sum(own) if own and NOT_KNOWN not in own else None
        return {"process": process, "card": total_free_used[2]}


def use_tare(path: str, model_path: str, device: str, library: str | None, card: Card) -> Any:
    """Loads, runs and closes. Returns the figures from before the close."""
    tare = ctypes.CDLL(path)

    def call(name: str, *arguments: Any) -> c_void_p:
        function, error = getattr(tare, f"tare_{name}"), Error()
        function.restype = c_void_p
        result = function(*arguments, byref(error))
        if error.status:
            sys.exit(error.message.decode(errors="replace"))
        return c_void_p(result)

    runtime = call("runtime_open", None)
    call("backend_load", runtime, b"cuda", library and os.fsencode(library))
    options = ModelOptions(ctypes.sizeof(ModelOptions), 64, device=device.encode())
    options.gpu_layers = 2**31 - 1
    model = call("model_load", runtime, os.fsencode(model_path), byref(options))
    session = call("session_open", model, None)
    for token in range(40, 44):
        call("step", model, byref(Row(session, token)), c_size_t(1))
    figures = card.figures()
    tare.tare_runtime_close(runtime)
    return figures


def make_tensor(torch: Any, device: str) -> Callable[[], bool]:
    """Returns a test of it. That has run once, so the kernels that it needs are loaded."""
    original = torch.arange(1 << 20)
    tensor = original.to(device)

    def is_intact() -> bool:
        return bool(original.equal(tensor.cpu()) and (3 * original).equal((3 * tensor).cpu()))

    if not is_intact():
        sys.exit("PyTorch computes wrongly even before tare is loaded")
    return is_intact


def main(libtare: str, model: str, device: str, company: str, library: str | None = None) -> Any:
    index, is_intact = int(device.removeprefix("CUDA")), None
    if company == "torch":
        try:
            torch = importlib.import_module("torch")
        except ImportError:
            return {"skipped": f"{sys.executable} has no torch"}
        if not (torch.version.cuda and torch.cuda.is_available()):
            return {"skipped": f"torch {torch.__version__} finds no CUDA card"}
        is_intact = make_tensor(torch, f"cuda:{index}")
    try:
        card = Card(index, library)
    except OSError as error:
        return {"skipped": f"NVML does not load: {error}"}
    found = {"before": card.figures(), "loaded": use_tare(libtare, model, device, library, card)}
    return found | {"after": card.figures(), "is_intact": is_intact and is_intact()}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
