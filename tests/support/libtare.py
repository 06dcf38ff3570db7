"""What the tests of models need of tare.h, which is more than the bindings offer."""

import ctypes
import enum
import importlib.util
import json
import os
from contextlib import contextmanager
from ctypes import (
    POINTER,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_size_t,
    c_uint64,
    c_void_p,
)
from pathlib import Path

import numpy as np

Status = enum.IntEnum(
    "Status",
    "OK CANCELLED ARGUMENT FILE FORMAT UNSUPPORTED LIMIT MEMORY CONTEXT_FULL TEMPLATE BUSY CHANGED "
    "FORKED SYSTEM DEVICE EMPTIED",
    start=0,
)


GpuPath = enum.IntFlag("GpuPath", "SUBGROUPS INTEGER_DOT COOPERATIVE_MATRIX IMPORT TRANSFER_QUEUE")


PLACEMENT = (
    *("gpu_layers", "cpu_expert_layers"),
    *("streams_weights", "imports_weights", "encoder_on_gpu"),
)


class TareError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def _load_structs():
    """By path, since importing their package would load a library, perhaps a sanitizer's."""
    path = Path(__file__).parents[2] / "python" / "tare" / "_structs.py"
    spec = importlib.util.spec_from_file_location("structs", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


structs = _load_structs()


def _with(struct, **fields):
    for name, value in fields.items():
        assert hasattr(struct, name), name
        setattr(struct, name, value)
    return struct


class _Traffic(ctypes.Structure):
    _fields_ = [
        *((name, c_uint64) for name in ("submissions", "recordings", "dispatches", "barriers")),
        *((name, c_uint64) for name in ("sent_bytes", "received_bytes")),
    ]


_ERROR, _IMAGE = POINTER(structs.Error), POINTER(structs.Image)
_CHAT = (c_int, c_void_p, POINTER(structs.Message), c_size_t, c_void_p)
_SIGNATURES = {
    "runtime_open": (c_void_p, POINTER(structs.RuntimeOptions), _ERROR),
    "runtime_close": (None, c_void_p),
    "model_load": (c_void_p, c_void_p, c_char_p, POINTER(structs.ModelOptions), _ERROR),
    "model_get_info": (POINTER(structs.ModelInfo), c_void_p),
    "model_get_plan": (c_int, c_void_p, POINTER(structs.Plan), _ERROR),
    "model_traffic": (_Traffic, c_void_p),
    "backend_load": (c_int, c_void_p, c_char_p, c_char_p, _ERROR),
    "session_open": (c_void_p, c_void_p, c_void_p, _ERROR),
    "chat_tokenize": (*_CHAT, POINTER(c_int32), c_size_t, POINTER(c_size_t), _ERROR),
    "chat_prefill": (*_CHAT, c_void_p, POINTER(structs.Result), _ERROR),
    "image_measure": (c_int, c_void_p, _IMAGE, POINTER(structs.ImageGrid), _ERROR),
    "image_resize": (c_int, c_void_p, _IMAGE, c_int32, c_int32, c_void_p, _ERROR),
    "image_encode": (c_int, c_void_p, _IMAGE, c_int32, *[c_void_p] * 3, _ERROR),
    "session_save": (c_int, c_void_p, POINTER(structs.SaveOptions), POINTER(c_size_t), _ERROR),
    "session_restore": (c_int, c_void_p, POINTER(structs.SaveOptions), c_void_p, _ERROR),
    "step": (c_int, c_void_p, POINTER(structs.Row), c_size_t, _ERROR),
}


def _call(function, *arguments):
    error = structs.Error()
    result = function(*arguments, error)
    if error.status:
        raise TareError(Status(error.status), error.message.decode())
    return result


def _image_of(picture, text_offset=0):
    """Points into the picture, whose rows may lie apart."""
    pixels, seconds = picture.pixels, picture.seconds
    height, width, _ = pixels.shape[-3:]
    image = structs.Image(
        pixels.ctypes.data, width, height, pixels.strides[-3], text_offset=text_offset
    )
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
    array = (structs.Image * len(images))(*images)
    return structs.Message(role.encode(), text, json.dumps(fields).encode(), array, len(images))


def _messages_of(messages):
    return (structs.Message * len(messages))(*(_message_of(**each) for each in messages)), len(
        messages
    )


class Session:
    def __init__(self, c, model, info):
        self._c, self._model, self._info = c, model, info
        self.handle = _call(c.tare_session_open, model, None)
        self.result = structs.Result()  # of the last prefill

    def _unwritten_logits(self, rows):
        return np.full((rows, self._info.vocabulary_size), np.nan, np.float32)

    def step(self, tokens, step_rows=None, positions=None):
        """A row of logits for each token, from steps of `step_rows` or as many as fit. An image's
        token is given as its features."""
        logits = self._unwritten_logits(len(tokens))
        rows = [structs.Row(self.handle, logits=row.ctypes.data) for row in logits]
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
            _call(self._c.tare_step, self._model, (structs.Row * len(step))(*step), len(step))
        return logits

    def save(self, path):
        options = _with(structs.SaveOptions(), path=os.fsencode(path))
        _call(self._c.tare_session_save, self.handle, options, None)

    def restore(self, path):
        options = _with(structs.SaveOptions(), path=os.fsencode(path))
        _call(self._c.tare_session_restore, self.handle, options, None)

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
        plan = structs.Plan()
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
        grid = structs.ImageGrid()
        _call(self._c.tare_image_measure, self._handle, image, grid)
        return grid

    def measure(self, width, height, frames=0):
        return self._measure(structs.Image(width=width, height=height, frames=frames))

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
        memory_limit_bytes=0,
        **fields,
    ):
        """`q8_cache` holds "k" for keys in Q8_0, and "v" for values. `fields` are further ones of
        tare_model_options."""
        fields = {"gpu_layers": -1, "cpu_expert_layers": -1, "device": device.encode()} | fields
        fields |= {"key_cache": "k" in q8_cache, "value_cache": "v" in q8_cache}
        model_options = _with(structs.ModelOptions(), **fields)
        model_options.projector_path = projector and os.fsencode(projector)
        options = _with(structs.RuntimeOptions(), threads=threads, gpu_paths_off=paths_off)
        options.memory_limit_bytes = memory_limit_bytes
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
