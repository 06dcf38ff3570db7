"""Nodes that let the tests look inside a real ComfyUI, and give it a GPU that it does not have."""

import contextlib
from unittest import mock

import comfy.model_patcher
import torch
from comfy import model_management

MIB = 1 << 20


class Probe:
    CATEGORY, FUNCTION, RETURN_TYPES, OUTPUT_NODE = "tests", "run", (), True

    @classmethod
    def IS_CHANGED(cls, **_):
        return float("nan")


class Registered(Probe):
    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"after": ("STRING", {"forceInput": True})}}

    def run(self, after):
        return {"ui": {"sizes": [each.loaded_size() for each in model_management.loaded_models()]}}


class Tokens(Probe):
    """What ComfyUI's own tokenizer for Qwen makes of a text."""

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"text": ("STRING",)}}

    def run(self, text):
        from comfy.text_encoders.qwen_image import Qwen25_7BVLITokenizer

        return {"ui": {"tokens": Qwen25_7BVLITokenizer().tokenizer(text)["input_ids"]}}


class Diffusion(comfy.model_patcher.ModelPatcher):
    """Claims a size, and moves nothing."""

    is_loaded = False

    def loaded_size(self):
        return self.size if self.is_loaded else 0

    def partially_load(self, *_, **__):
        self.is_loaded = True

    def partially_unload(self, *_, **__):
        return 0

    def detach(self, unpatch_all=True):
        self.is_loaded = self.is_loaded and not unpatch_all


@contextlib.contextmanager
def pretend_gpu(total_bytes):
    """ComfyUI's manager then takes the paths that it does on a GPU."""
    gpu, real = torch.device("meta"), model_management.get_free_memory

    def free(device=None, torch_free_too=False):
        if device != gpu:
            return real(device, torch_free_too)
        left = total_bytes - sum(each.loaded_size() for each in model_management.loaded_models())
        return (left, 0) if torch_free_too else left

    with mock.patch.multiple(model_management, get_torch_device=lambda: gpu, get_free_memory=free):
        yield gpu


class TakeTurns(Probe):
    """A chat and a diffusion model use a card in turn. Gives who is on it after each."""

    @classmethod
    def INPUT_TYPES(cls):
        size = ("INT", {"max": 1 << 20})
        return {"required": {"model": ("STRING",), "card_mib": size, "diffusion_mib": size}}

    def run(self, model, card_mib, diffusion_mib):
        from nodes import NODE_CLASS_MAPPINGS as nodes

        model_management.unload_all_models()
        with pretend_gpu(card_mib * MIB) as gpu:
            [language] = nodes["TareLoadModel"]().run(model, device="Vulkan0")
            diffusion = Diffusion(torch.nn.Module(), gpu, torch.device("cpu"), diffusion_mib * MIB)
            turns = []
            for turn in "diffusion", "chat", "chat", "diffusion", "chat", "unload":
                if turn == "diffusion":
                    model_management.load_models_gpu([diffusion])
                elif turn == "chat":
                    nodes["TareChat"]().run(language, "Hello", max_tokens=1, seed=0)
                else:
                    model_management.free_memory(1e30, gpu)
                turns.append("D" * diffusion.is_loaded + "T" * language.is_awake)
        return {"ui": {"turns": turns}}


NODE_CLASS_MAPPINGS = {
    "ProbeRegistered": Registered,
    "ProbeTokens": Tokens,
    "ProbeTakeTurns": TakeTurns,
}
