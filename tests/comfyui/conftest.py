"""The node pack on a stand-in for ComfyUI, for the tests that run without the real one."""

import importlib.util
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]


class Interrupted(BaseException):
    pass


class Manager:
    """Stands for comfy.model_management. It notes what it is asked, and never runs short."""

    Interrupted = Interrupted

    def __init__(self):
        self.device = torch.device("cpu")
        self.current_loaded_models = []
        self.asked = []
        self.interrupted = False

    def get_torch_device(self):
        return self.device

    def free_memory(self, size_bytes, device, keep_loaded=()):
        self.asked.append(("free", size_bytes, device.type))

    def load_models_gpu(self, models, memory_required):
        [model] = models
        self.asked.append(("load", model.model_size() - model.loaded_size(), memory_required))

    def soft_empty_cache(self):
        self.asked.append(("empty",))

    def processing_interrupted(self):
        return self.interrupted

    def throw_exception_if_processing_interrupted(self):
        if self.interrupted:
            self.interrupted = False
            raise Interrupted


def _search(root, excluded_dir_names):
    found = [Path(at, name) for at, _, names in os.walk(root, followlinks=True) for name in names]
    return [str(path.relative_to(root)) for path in found], {}


@pytest.fixture
def host(tmp_path, models):
    """What ComfyUI would have. Its models folder holds the tiny models that see and that do not."""
    folder = tmp_path / "LLM"
    folder.mkdir()
    for name in "tiny-qwen3.gguf", "tiny-qwen3vl.gguf", "tiny-qwen3vl-mmproj.gguf":
        (folder / name).symlink_to(models / name)
    return SimpleNamespace(manager=Manager(), folder=folder, steps=[], previews=[], statuses=[])


@pytest.fixture
def pack(host):
    """Imported afresh, by path and under another name, as ComfyUI does."""
    base = host.folder.parent
    roots = {kind: [base / kind] for kind in ("diffusers", "loras", "text_encoders", "vae")}
    roots |= {"diffusion_models": [base / "unet", base / "diffusion_models"], "LLM": []}
    server = SimpleNamespace(
        client_id=None, send_progress_text=lambda text, *_: host.statuses.append(text)
    )

    def update_absolute(step, preview=None):
        host.steps.append(step)
        host.previews += [preview] if preview else []

    bar = SimpleNamespace(update_absolute=update_absolute)
    memory_info = SimpleNamespace(rss=1 << 30)
    stand_ins = {
        "av": {},
        "comfy": {
            "model_management": host.manager,
            "utils": SimpleNamespace(ProgressBar=lambda total: bar),
        },
        "comfy.comfy_types.node_typing": {"IO": SimpleNamespace(ANY="*")},
        "comfy_api.input_impl": {"VideoFromFile": type("VideoFromFile", (), {})},
        "folder_paths": {
            "models_dir": base,
            "add_model_folder_path": lambda kind, path: roots[kind].append(path),
            "get_folder_paths": lambda kind: roots[kind],
            "recursive_search": _search,
        },
        "psutil": {"Process": lambda: SimpleNamespace(memory_info=lambda: memory_info)},
        "server": {"PromptServer": SimpleNamespace(instance=server)},
    }
    spec = importlib.util.spec_from_file_location("tare_nodes", ROOT / "comfyui" / "__init__.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        for name, members in stand_ins.items():
            patch.setitem(sys.modules, name, SimpleNamespace(**members))
        spec.loader.exec_module(module)
    yield module
    for name in [name for name in sys.modules if name.partition(".")[0] == spec.name]:
        del sys.modules[name]
