"""Opens a model, and fails as llama-cpp-python does: with ValueError."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tare

from ._context import Context


@contextmanager
def _failing_as_a_value(path: str) -> Iterator[None]:
    try:
        yield
    except tare.Error as error:
        raise ValueError(f"Failed to load model from file: {path}: {error}") from error


def read_metadata(path: str, vocab_only: bool) -> dict[str, str]:
    """As llama.cpp gives it: all as text, and without arrays."""

    def text(value: object) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        return f"{value:f}" if isinstance(value, float) else str(value)

    if not os.path.exists(path):
        raise ValueError(f"Model path does not exist: {path}")
    with _failing_as_a_value(path):
        try:
            metadata = tare.inspect(Path(path))["metadata"]
        except (tare.FormatError, tare.FileError):
            if vocab_only and os.path.isdir(path):  # which then needs no weights
                return {}
            raise
    return {key: text(v) for key, v in metadata.items() if not isinstance(v, list | dict)}


def open_context(path: str, options: Mapping[str, Any]) -> Context:
    with _failing_as_a_value(path):
        return Context(tare.Model(Path(path), **options))
