"""Describes nodes' inputs to ComfyUI."""

import functools
import logging
from collections.abc import Iterable
from typing import Any

import tare

Input = tuple[Any, dict[str, Any]]
Inputs = dict[str, dict[str, Any]]

NODE_ID = {"node_id": "UNIQUE_ID"}


def link(kind: str, tooltip: str) -> Input:
    return kind, {"tooltip": tooltip}


def text(default: str, tooltip: str) -> Input:
    return "STRING", {"default": default, "multiline": True, "tooltip": tooltip}


def whole(default: int, least: int, most: int, tooltip: str, **more: Any) -> Input:
    return "INT", {"default": default, "min": least, "max": most, "tooltip": tooltip, **more}


def real(default: float, least: float, most: float, tooltip: str) -> Input:
    return "FLOAT", {
        "default": default,
        "min": least,
        "max": most,
        "step": 0.01,
        "tooltip": tooltip,
    }


def switch(default: bool, tooltip: str) -> Input:
    return "BOOLEAN", {"default": default, "tooltip": tooltip}


def choice(options: Iterable[str], tooltip: str) -> Input:
    return list(options), {"tooltip": tooltip}


@functools.cache
def _gpus() -> list[str]:
    """Asks workers, so that no driver enters this process."""
    try:
        return [each.name for each in tare.devices(isolate=True)[1:] if not each.problem]
    except tare.Error as error:
        logging.warning("tare: cannot list the GPUs: %s", error)
        return []


def device() -> Input:
    return choice(["auto", "cpu", *_gpus()], "auto takes the best GPU, or else the CPU.")


def isolate() -> Input:
    return switch(True, "Use a GPU from another process, so that no fault reaches PyTorch.")
