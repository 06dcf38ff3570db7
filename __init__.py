"""Makes a clone of this repository in ComfyUI's custom_nodes load the nodes in comfyui/."""

import importlib


def __getattr__(name: str) -> object:
    """Imports them only when asked, because pytest imports this file too."""
    if name not in ("NODE_CLASS_MAPPINGS", "NODE_DISPLAY_NAME_MAPPINGS"):
        raise AttributeError(name)
    return getattr(importlib.import_module(".comfyui", __name__), name)
