"""As much of tare.h as the tests of models need, through ctypes."""

import ctypes
import enum
import json
import os
from contextlib import contextmanager
from ctypes import POINTER, c_bool, c_char, c_char_p, c_int, c_int32, c_size_t, c_uint64, c_void_p

import numpy as np

Status = enum.IntEnum(
    "Status",
    "OK CANCELLED ARGUMENT FILE FORMAT UNSUPPORTED LIMIT MEMORY CONTEXT_FULL TEMPLATE BUSY CHANGED "
    "FORKED SYSTEM",
    start=0,
)


class TareError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class _Error(ctypes.Structure):
    _fields_ = [("status", c_int), ("message", c_char * 1020)]


class _RuntimeOptions(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("threads", c_int32),
        ("memory_limit_bytes", c_uint64),
        ("allocator", c_void_p),
        ("cpu_kernels", c_char_p),
    ]


class _ModelOptions(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        *((name, c_int32) for name in ("context_tokens", "batch_rows", "sessions", "logit_rows")),
        *((name, c_bool) for name in ("copy_weights", "vocabulary_only")),
        *((name, c_void_p) for name in ("on_progress", "user")),
        *((name, c_int) for name in ("key_cache", "value_cache")),
        ("profile", c_bool),
    ]


class _Message(ctypes.Structure):
    _fields_ = [
        *((name, c_char_p) for name in ("role", "text", "fields_json")),
        ("reserved", c_void_p * 2),
    ]


class _Info(ctypes.Structure):
    _fields_ = [
        *((name, c_char_p) for name in ("architecture", "name", "chat_template")),
        *((name, c_uint64) for name in ("parameters", "bytes", "step_bytes", "row_multiplies")),
        *((name, c_int32) for name in ("vocabulary_size", "embedding_size", "layers")),
        *((name, c_int32) for name in ("trained_context_tokens", "context_tokens", "batch_rows")),
    ]


class _Row(ctypes.Structure):
    _fields_ = [
        ("session", c_void_p),
        ("token", c_int32),
        *((name, c_void_p) for name in ("embedding", "position", "logits", "reserved")),
    ]


_SIGNATURES = {
    "runtime_open": (c_void_p, POINTER(_RuntimeOptions), POINTER(_Error)),
    "runtime_close": (None, c_void_p),
    "model_load": (c_void_p, c_void_p, c_char_p, POINTER(_ModelOptions), POINTER(_Error)),
    "model_get_info": (POINTER(_Info), c_void_p),
    "session_open": (c_void_p, c_void_p, c_void_p, POINTER(_Error)),
    "chat_tokenize": (
        *(c_int, c_void_p, POINTER(_Message), c_size_t, c_void_p),
        *(POINTER(c_int32), c_size_t, POINTER(c_size_t), POINTER(_Error)),
    ),
    "step": (c_int, c_void_p, POINTER(_Row), c_size_t, POINTER(_Error)),
}


def _call(function, *arguments):
    error = _Error()
    result = function(*arguments, error)
    if error.status:
        raise TareError(Status(error.status), error.message.decode())
    return result


class Library:
    def __init__(self, path):
        self._c = ctypes.CDLL(str(path))
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self._c, f"tare_{name}")
            function.restype, function.argtypes = result, arguments

    @contextmanager
    def load(self, path, kernels=None, threads=1, q8_cache=""):
        """`q8_cache` holds "k" for keys in Q8_0, and "v" for values."""
        model_options = _ModelOptions(
            ctypes.sizeof(_ModelOptions), key_cache="k" in q8_cache, value_cache="v" in q8_cache
        )
        options = _RuntimeOptions(ctypes.sizeof(_RuntimeOptions), threads=threads)
        options.cpu_kernels = kernels and kernels.encode()
        runtime = _call(self._c.tare_runtime_open, options)
        try:
            yield _call(self._c.tare_model_load, runtime, os.fsencode(path), model_options)
        finally:
            self._c.tare_runtime_close(runtime)

    def chat_tokens(self, path, messages):
        def convert(role, content, **fields):
            return _Message(role.encode(), content.encode(), json.dumps(fields).encode())

        converted = (_Message * len(messages))(*(convert(**message) for message in messages))
        tokens, count = (c_int32 * 4096)(), c_size_t()
        with self.load(path) as model:
            arguments = (converted, len(messages), None, tokens, len(tokens), count)
            _call(self._c.tare_chat_tokenize, model, *arguments)
        return tokens[: count.value]

    def logits(self, path, tokens, step_rows=None, kernels=None, **options):
        """A row for each token of one session, from steps of `step_rows` or as many as fit."""
        with self.load(path, kernels, **options) as model:
            info = self._c.tare_model_get_info(model).contents
            session = _call(self._c.tare_session_open, model, None)
            logits = np.full((len(tokens), info.vocabulary_size), np.nan, np.float32)
            rows = [
                _Row(session, token, logits=row.ctypes.data)
                for token, row in zip(tokens, logits, strict=True)
            ]
            step_rows = step_rows or info.batch_rows
            for start in range(0, len(rows), step_rows):
                step = rows[start : start + step_rows]
                _call(self._c.tare_step, model, (_Row * len(step))(*step), len(step))
        return logits
