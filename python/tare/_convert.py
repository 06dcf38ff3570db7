"""Python values as C wants them. ctypes alone would wrap large numbers and cut text at a zero."""

import json
import os
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from ctypes import Structure
from typing import Any, TypeVar

from ._structs import RANDOM_SEED
from .errors import ArgumentError

S = TypeVar("S", bound=Structure)
PathLike = str | os.PathLike[str]


def utf8(text: str, name: str) -> bytes:
    if not isinstance(text, str):
        raise ArgumentError(f"{name} is {type(text).__name__}, and must be str")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"{name} has a lone surrogate at character {error.start}") from None


def _terminable(data: bytes, name: str) -> bytes:
    if b"\0" in data:
        raise ArgumentError(f"{name} has a zero character")
    return data


def c_string(text: str, name: str) -> bytes:
    return _terminable(utf8(text, name), name)


def c_path(path: PathLike, name: str) -> bytes:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentError(f"{name} is {type(path).__name__}, and must be a path")
    return _terminable(os.fsencode(os.path.expanduser(path)), name)


def c_json(value: object, name: str) -> bytes:
    try:
        return utf8(json.dumps(value, ensure_ascii=False, allow_nan=False), name)
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(f"{name} cannot be written as JSON: {error}") from None


def c_choice(value: object, choices: Sequence[object], name: str) -> int:
    """The value's place among those of an enum."""
    if value not in choices:
        raise ArgumentError(f"{name} is {value!r}; expected one of {tuple(choices)}")
    return choices.index(value)


def c_array(kind: Any, items: Collection[object]) -> Any:
    # Each length is a new class, which only the cycle collector frees, so few lengths are used.
    return (kind * (1 << len(items).bit_length()))(*items)


def c_tokens(tokens: Iterable[int]) -> "array[int]":
    try:
        if isinstance(tokens, bytes | bytearray):
            raise TypeError("these are bytes")
        return array("i", tokens)
    except (TypeError, OverflowError) as error:
        raise ArgumentError(f"tokens must be 32-bit integers: {error}") from None


def address(items: "array[int]") -> int:
    return items.buffer_info()[0]


def fill(struct: S, values: Mapping[str, Any], names: str) -> S:
    """Sets the numbers and flags among `names` that `values` has, other than as None."""
    for name in names.split():
        value = values.get(name)
        if value is None:
            continue
        expected = type(getattr(struct, name))
        try:
            setattr(struct, name, value)
        except (TypeError, OverflowError):
            raise ArgumentError(f"{name} is {value!r}, and must be {expected.__name__}") from None
        if expected is int and getattr(struct, name) != value:
            raise ArgumentError(f"{name} is {value!r}, which is out of range")
    return struct


def fill_seed(struct: Any, values: Mapping[str, Any]) -> None:
    """To C the largest seed means none, so its neighbour stands in for it."""
    fill(struct, values, "seed")
    if values.get("seed") == RANDOM_SEED:
        struct.seed -= 1


def from_tensor(value: Any) -> Any:
    """A tensor may be on a GPU, or of a type that NumPy lacks. Anything else is left as it is."""
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    return (value.float() if value.is_floating_point() else value).numpy()


def check_keywords(given: Mapping[str, object], known: Any) -> None:
    """Refuses a key that the TypedDict `known` lacks, as a function would."""
    for name in given:
        if name not in known.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
