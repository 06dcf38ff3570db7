"""As much of tare.h as the tests of models need, through ctypes."""

import ctypes
import enum
import json
import os
from contextlib import contextmanager
from ctypes import (
    POINTER,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_size_t,
    c_uint64,
    c_void_p,
)

import numpy as np

Status = enum.IntEnum(
    "Status",
    "OK CANCELLED ARGUMENT FILE FORMAT UNSUPPORTED LIMIT MEMORY CONTEXT_FULL TEMPLATE BUSY CHANGED "
    "FORKED SYSTEM DEVICE EMPTIED",
    start=0,
)


GpuPath = enum.IntFlag("GpuPath", "SUBGROUPS INTEGER_DOT COOPERATIVE_MATRIX IMPORT TRANSFER_QUEUE")


MEMORY_WORDS = 3 * (1 + 16) + 1  # of a tare_memory
PLACEMENT = (
    *("gpu_layers", "cpu_expert_layers"),
    *("streams_weights", "imports_weights", "encoder_on_gpu"),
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
        *((name, c_uint64) for name in ("submission_multiplies", "gpu_paths_off")),
    ]


class _ModelOptions(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        *((name, c_int32) for name in ("context_tokens", "batch_rows", "sessions", "logit_rows")),
        *((name, c_bool) for name in ("copy_weights", "vocabulary_only")),
        *((name, c_void_p) for name in ("on_progress", "user")),
        *((name, c_int) for name in ("key_cache", "value_cache")),
        *((name, c_bool) for name in ("profile", "text_only")),
        ("projector_path", c_char_p),
        *((name, c_int32) for name in ("image_min_tokens", "image_max_tokens")),
        ("planned_image", c_void_p),
        ("device", c_char_p),
        ("device_budget_bytes", c_uint64),
        *((name, c_int32) for name in ("gpu_layers", "cpu_expert_layers")),
        *((name, c_bool) for name in ("stream_weights", "encoder_on_cpu")),
    ]


class _Plan(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("memory", c_uint64 * MEMORY_WORDS),
        *((name, c_uint64) for name in ("session_bytes", "available_bytes")),
        *((name, c_int32) for name in ("context_tokens", "batch_rows")),
        ("fits", c_bool),
        ("reserved", c_char * 7),
        ("device", c_char * 16),
        ("note", c_char * 512),
        *((f"{name}_bytes", c_uint64) for name in ("session_device", "available_device")),
        *((f"{name}_bytes", c_uint64) for name in ("margin", "driver")),
        *((name, c_int32) for name in ("gpu_layers", "cpu_expert_layers")),
        *((name, c_bool) for name in ("streams_weights", "imports_weights", "encoder_on_gpu")),
    ]


class _Traffic(ctypes.Structure):
    _fields_ = [
        *((name, c_uint64) for name in ("submissions", "recordings", "dispatches", "barriers")),
        *((name, c_uint64) for name in ("sent_bytes", "received_bytes")),
    ]


class _Image(ctypes.Structure):
    _fields_ = [
        ("pixels", c_void_p),
        *((name, c_int32) for name in ("width", "height")),
        *((name, c_size_t) for name in ("row_bytes", "frames")),
        ("seconds", POINTER(c_double)),
        ("text_offset", c_size_t),
        ("resized", c_bool),
        ("reserved", c_void_p),
    ]


class _Grid(ctypes.Structure):
    _fields_ = [
        (name, c_int32) for name in ("width", "height", "columns", "rows", "slices", "tokens")
    ]


class _Message(ctypes.Structure):
    _fields_ = [
        *((name, c_char_p) for name in ("role", "text", "fields_json")),
        ("images", POINTER(_Image)),
        ("image_count", c_size_t),
    ]


class _Result(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("finish", c_int),
        *((f"{name}_tokens", c_int32) for name in ("prompt", "reused", "generated")),
        *((f"{name}_seconds", c_double) for name in ("prompt", "generate", "encode")),
        *((f"{name}_tokens", c_int32) for name in ("image", "encoded")),
    ]


class _Info(ctypes.Structure):
    _fields_ = [
        *((name, c_char_p) for name in ("architecture", "name", "chat_template")),
        *((name, c_uint64) for name in ("parameters", "bytes", "step_bytes", "row_multiplies")),
        *((name, c_int32) for name in ("vocabulary_size", "embedding_size", "layers")),
        *((name, c_int32) for name in ("trained_context_tokens", "context_tokens", "batch_rows")),
        *((name, c_int32) for name in ("start_token", "end_token", "feature_size")),
    ]


class _Row(ctypes.Structure):
    _fields_ = [
        ("session", c_void_p),
        ("token", c_int32),
        *((name, c_void_p) for name in ("embedding", "position", "logits", "features")),
    ]


_SIGNATURES = {
    "runtime_open": (c_void_p, POINTER(_RuntimeOptions), POINTER(_Error)),
    "runtime_close": (None, c_void_p),
    "model_load": (c_void_p, c_void_p, c_char_p, POINTER(_ModelOptions), POINTER(_Error)),
    "model_get_info": (POINTER(_Info), c_void_p),
    "model_get_plan": (c_int, c_void_p, POINTER(_Plan), POINTER(_Error)),
    "model_traffic": (_Traffic, c_void_p),
    "backend_load": (c_int, c_void_p, c_char_p, c_char_p, POINTER(_Error)),
    "session_open": (c_void_p, c_void_p, c_void_p, POINTER(_Error)),
    "chat_tokenize": (
        *(c_int, c_void_p, POINTER(_Message), c_size_t, c_void_p),
        *(POINTER(c_int32), c_size_t, POINTER(c_size_t), POINTER(_Error)),
    ),
    "chat_prefill": (
        *(c_int, c_void_p, POINTER(_Message), c_size_t, c_void_p),
        *(c_void_p, POINTER(_Result), POINTER(_Error)),
    ),
    "image_measure": (c_int, c_void_p, POINTER(_Image), POINTER(_Grid), POINTER(_Error)),
    "image_resize": (c_int, c_void_p, POINTER(_Image), c_int32, c_int32, c_void_p, POINTER(_Error)),
    "image_encode": (c_int, c_void_p, POINTER(_Image), c_int32, *[c_void_p] * 3, POINTER(_Error)),
    "step": (c_int, c_void_p, POINTER(_Row), c_size_t, POINTER(_Error)),
}


def _call(function, *arguments):
    error = _Error()
    result = function(*arguments, error)
    if error.status:
        raise TareError(Status(error.status), error.message.decode())
    return result


def _image_of(picture, text_offset=0):
    """Points into the picture, whose rows may lie apart."""
    pixels, seconds = picture.pixels, picture.seconds
    height, width, _ = pixels.shape[-3:]
    image = _Image(pixels.ctypes.data, width, height, pixels.strides[-3], text_offset=text_offset)
    image.frames = len(pixels) if picture.is_video else 0
    image.seconds = seconds and (c_double * len(seconds))(*seconds)
    image.resized = picture.resized
    return image


def _message_of(role, content, **fields):
    """`content` is a text, or a list of texts and Pictures."""
    text, images = b"", []
    for part in [content] if isinstance(content, str) else content:
        if isinstance(part, str):
            text += part.encode()
        else:
            images.append(_image_of(part, len(text)))
    array = (_Image * len(images))(*images)
    return _Message(role.encode(), text, json.dumps(fields).encode(), array, len(images))


def _messages_of(messages):
    return (_Message * len(messages))(*(_message_of(**each) for each in messages)), len(messages)


class Session:
    def __init__(self, c, model, info):
        self._c, self._model, self._info = c, model, info
        self.handle = _call(c.tare_session_open, model, None)
        self.result = _Result(ctypes.sizeof(_Result))  # of the last prefill

    def _unwritten_logits(self, rows):
        return np.full((rows, self._info.vocabulary_size), np.nan, np.float32)

    def step(self, tokens, step_rows=None, positions=None):
        """A row of logits for each token, from steps of `step_rows` or as many as fit. An image's
        token is given as its features."""
        logits = self._unwritten_logits(len(tokens))
        rows = [_Row(self.handle, logits=row.ctypes.data) for row in logits]
        for index, (row, token) in enumerate(zip(rows, tokens, strict=True)):
            if isinstance(token, np.ndarray):
                row.features = token.ctypes.data
            else:
                row.token = token
            if positions is not None:
                row.position = positions[index].ctypes.data
        step_rows = step_rows or self._info.batch_rows
        for start in range(0, len(rows), step_rows):
            step = rows[start : start + step_rows]
            _call(self._c.tare_step, self._model, (_Row * len(step))(*step), len(step))
        return logits

    def answer(self, messages, tokens=()):
        """The logits after a conversation, and after each of the tokens that then follow it."""
        first = self._unwritten_logits(1)
        arguments = (*_messages_of(messages), None, first.ctypes.data, self.result)
        _call(self._c.tare_chat_prefill, self.handle, *arguments)
        return np.concatenate([first, self.step(tokens, 1)])


class Model:
    def __init__(self, c, handle):
        self._c, self._handle = c, handle
        self.info = c.tare_model_get_info(handle).contents

    def session(self):
        return Session(self._c, self._handle, self.info)

    def placement(self):
        plan = _Plan(ctypes.sizeof(_Plan))
        _call(self._c.tare_model_get_plan, self._handle, plan)
        texts = {"device": plan.device.decode(), "note": plan.note.decode()}
        return texts | {name: getattr(plan, name) for name in PLACEMENT}

    def dispatches(self):
        return self._c.tare_model_traffic(self._handle).dispatches

    def chat_tokens(self, messages):
        tokens, count = (c_int32 * 4096)(), c_size_t()
        arguments = (*_messages_of(messages), None, tokens, len(tokens), count)
        _call(self._c.tare_chat_tokenize, self._handle, *arguments)
        return tokens[: count.value]

    def _measure(self, image):
        grid = _Grid()
        _call(self._c.tare_image_measure, self._handle, image, grid)
        return grid

    def measure(self, width, height, frames=0):
        return self._measure(_Image(width=width, height=height, frames=frames))

    def resize(self, picture, width, height):
        pixels = np.zeros((*picture.pixels.shape[:-3], height, width, 3), np.uint8)
        arguments = (_image_of(picture), width, height, pixels.ctypes.data)
        _call(self._c.tare_image_resize, self._handle, *arguments)
        return pixels

    def encode(self, picture):
        """A row of features for each token, of all slices."""
        image, session = _image_of(picture), self.session()
        grid = self._measure(image)
        features = np.full((grid.tokens, self.info.feature_size), np.nan, np.float32)
        for index, out in enumerate(np.split(features, grid.slices)):
            arguments = (image, index, out.ctypes.data, None, None)
            _call(self._c.tare_image_encode, session.handle, *arguments)
        return features


class Library:
    def __init__(self, path):
        self._c = ctypes.CDLL(str(path))
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self._c, f"tare_{name}")
            function.restype, function.argtypes = result, arguments

    @contextmanager
    def load(
        self,
        path,
        kernels=None,
        threads=1,
        q8_cache="",
        projector=None,
        device="cpu",
        paths_off=0,
        driver_library=None,
        **fields,
    ):
        """`q8_cache` holds "k" for keys in Q8_0, and "v" for values. `fields` are further ones of
        tare_model_options."""
        fields = {"gpu_layers": -1, "cpu_expert_layers": -1, "device": device.encode()} | fields
        fields |= {"key_cache": "k" in q8_cache, "value_cache": "v" in q8_cache}
        model_options = _ModelOptions(ctypes.sizeof(_ModelOptions), **fields)
        model_options.projector_path = projector and os.fsencode(projector)
        options = _RuntimeOptions(ctypes.sizeof(_RuntimeOptions), threads, gpu_paths_off=paths_off)
        options.cpu_kernels = kernels and kernels.encode()
        runtime = _call(self._c.tare_runtime_open, options)
        try:
            if driver_library:
                backend = device.rstrip("0123456789").encode()
                _call(self._c.tare_backend_load, runtime, backend, os.fsencode(driver_library))
            handle = _call(self._c.tare_model_load, runtime, os.fsencode(path), model_options)
            yield Model(self._c, handle)
        finally:
            self._c.tare_runtime_close(runtime)

    def chat_tokens(self, path, messages):
        with self.load(path) as model:
            return model.chat_tokens(messages)

    def logits(self, path, tokens, step_rows=None, kernels=None, **options):
        """A row for each token of one session, from steps of `step_rows` or as many as fit."""
        with self.load(path, kernels, **options) as model:
            return model.session().step(tokens, step_rows)
