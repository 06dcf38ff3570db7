"""The constants that go with `Llama`, and the few functions that need no llama.cpp handle."""

from typing import NoReturn

import tare

LLAMA_DEFAULT_SEED = 0xFFFFFFFF
LLAMA_TOKEN_NULL = -1

LLAMA_SPLIT_MODE_NONE = 0
LLAMA_SPLIT_MODE_LAYER = 1
LLAMA_SPLIT_MODE_ROW = 2

LLAMA_LOAD_MODE_AUTO = -1
LLAMA_LOAD_MODE_NONE = 0
LLAMA_LOAD_MODE_MMAP = 1
LLAMA_LOAD_MODE_MLOCK = 2
LLAMA_LOAD_MODE_MMAP_MLOCK = 3
LLAMA_LOAD_MODE_DIRECT_IO = 4

LLAMA_FLASH_ATTN_TYPE_AUTO = -1
LLAMA_FLASH_ATTN_TYPE_DISABLED = 0
LLAMA_FLASH_ATTN_TYPE_ENABLED = 1

LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED = -1
LLAMA_ATTENTION_TYPE_UNSPECIFIED = -1
LLAMA_POOLING_TYPE_UNSPECIFIED = -1
LLAMA_POOLING_TYPE_NONE = 0

GGML_TYPE_F32 = 0
GGML_TYPE_F16 = 1
GGML_TYPE_Q4_0 = 2
GGML_TYPE_Q8_0 = 8


def llama_supports_gpu_offload() -> bool:
    return any(device.kind in ("discrete", "integrated") for device in tare.devices())


def llama_print_system_info() -> bytes:
    return f"tare {tare.__version__}".encode()


def llama_backend_init() -> None:
    """Does nothing: tare starts with its first model."""


def llama_backend_free() -> None:
    """Does nothing: tare ends with its last model."""


def llama_log_set(callback: object, user_data: object) -> None:
    """Does nothing: tare writes no log."""


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"tare.llama_cpp has no {name}: it offers Llama, not llama.cpp's C API")
