"""tare's nodes for ComfyUI, whose models share memory with ComfyUI's own."""

import sys

try:
    from tare import Diffuser  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"tare's nodes need the libtare package ({error}). In a clone of tare, run: "
        f'"{sys.executable}" install.py'
    ) from None

from . import folders
from .language_nodes import CaptionImages, CaptionVideo, Chat, LoadModel, Sampling
from .memory_nodes import MemoryReport, Unload
from .picture_nodes import GenerateImages, LoadDiffuser, Lora

folders.register()

# Saved workflows hold these keys, and the names and order of each node's inputs.
_NODES = {
    "TareLoadModel": (LoadModel, "Load Model (tare)"),
    "TareChat": (Chat, "Chat (tare)"),
    "TareCaptionImages": (CaptionImages, "Caption Images (tare)"),
    "TareCaptionVideo": (CaptionVideo, "Caption Video (tare)"),
    "TareSampling": (Sampling, "Sampling (tare)"),
    "TareLoadDiffuser": (LoadDiffuser, "Load Diffuser (tare)"),
    "TareLora": (Lora, "LoRA (tare)"),
    "TareGenerateImages": (GenerateImages, "Generate Images (tare)"),
    "TareUnload": (Unload, "Unload Model (tare)"),
    "TareMemoryReport": (MemoryReport, "Memory Report (tare)"),
}
NODE_CLASS_MAPPINGS = {key: node for key, (node, _) in _NODES.items()}
NODE_DISPLAY_NAME_MAPPINGS = {key: title for key, (_, title) in _NODES.items()}
