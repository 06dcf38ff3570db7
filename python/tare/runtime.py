"""Runtimes, which users never hold. Models that agree on its options share one, and with it threads
and devices. It closes with the last of them."""

from __future__ import annotations

import itertools
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypedDict

from . import _structs, reports
from ._convert import c_choice, c_string, fill
from ._handle import Action, Handle, roots
from ._library import checked, left_out, lib
from .errors import ClosedError, DeviceError, ForkedError, LimitError

if TYPE_CHECKING:
    from typing_extensions import Self

_shared: weakref.WeakValueDictionary[bytes, Handle] = weakref.WeakValueDictionary()


class RuntimeOptions(TypedDict, total=False):
    threads: int  # 0: the cores that this process may use
    isolate: bool | None  # run in a worker process; None: only where a driver needs it
    memory_limit_bytes: int  # on private memory; 0: what the system has available


def c_device(device: str | None) -> bytes | None:
    """Warns a loader's caller if the best device may be one that this install cannot use."""
    if device is not None:
        return c_string(device, "device")
    if missing := left_out():
        warnings.warn(
            f"this install of tare was built without {', '.join(missing)}; install those tools and "
            "reinstall, or name a device, such as 'cpu'",
            RuntimeWarning,
            stacklevel=4,
        )
    return None


def _c_options(options: Mapping[str, Any]) -> _structs.RuntimeOptions:
    struct = fill(_structs.RuntimeOptions(), options, "threads memory_limit_bytes")
    struct.isolate = c_choice(options.get("isolate"), (None, True, False), "isolate")
    return struct


@contextmanager
def _new_runtime(struct: _structs.RuntimeOptions) -> Iterator[Handle]:
    """It closes at the end of the block, unless it has been given a child."""
    runtime = Handle("runtime", lib.tare_runtime_close, None, closes_when_idle=True)
    with runtime.use():
        runtime.pointer = checked(lib.tare_runtime_open, struct)
        yield runtime


def open_in_runtime(
    kind: str, free: Action | None, options: Mapping[str, Any], cancel: Action | None = None
) -> Handle:
    """Returns an empty handle whose parent is a runtime."""
    struct = _c_options(options)
    if runtime := _shared.get(bytes(struct)):
        with suppress(ClosedError, ForkedError):
            return Handle(kind, free, runtime, cancel=cancel)
    with _new_runtime(struct) as runtime:
        _shared[bytes(struct)] = runtime
        return Handle(kind, free, runtime, cancel=cancel)


def runtime_of(handle: Handle) -> int:
    """Valid while the handle is in use."""
    return runtime_of(handle.parent) if handle.parent else handle.pointer


@contextmanager
def borrowed_runtime(options: Mapping[str, Any]) -> Iterator[Handle]:
    with closing(open_in_runtime("runtime", None, options)) as handle:
        yield handle


class Closable:
    """Owns a handle, and closes it when told to, at the end of a `with`, or when dropped."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        weakref.finalize(self, handle.close).atexit = False

    def close(self) -> None:
        """Cancels what runs on it, waits for that, and frees all that it owns."""
        self._handle.close_and_wait()

    @property
    def closed(self) -> bool:
        return self._handle.closing

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError(
            f"a {self._handle.kind} cannot be copied or pickled; open one in each process, and "
            "they will share the weights"
        )


def memory() -> reports.Memory:
    """What tare holds in this process now, by its ledger."""
    ledgers = []
    for runtime in roots():
        with suppress(ClosedError, ForkedError), runtime.use() as pointer:
            ledgers.append(lib.tare_runtime_memory(pointer))
    return reports.memory_of(ledgers)


def devices(*, isolate: bool | None = None) -> list[reports.Device]:
    """The CPU, then each GPU that a driver shows. The drivers are closed again."""
    found: list[reports.Device] = []
    with _new_runtime(_c_options({"isolate": isolate})) as runtime:
        for name in itertools.takewhile(bool, map(lib.tare_backend_name, itertools.count())):
            with suppress(DeviceError):
                checked(lib.tare_backend_load, runtime.pointer, name, None)
        with suppress(LimitError):
            for index in itertools.count():
                device = _structs.Device()
                checked(lib.tare_runtime_device, runtime.pointer, index, device)
                found.append(reports.device_of(device))
    return found
