"""Two published node packs caption in a real ComfyUI, with no change to their code.

TARE_QWENVL_PACK names a checkout of 1038lab/ComfyUI-QwenVL, and TARE_LLAMA_CPP_PACK one of
lihaoyun6/ComfyUI-llama-cpp_vlm. ComfyUI's Python needs their requirements, but for llama_cpp.
"""

import io
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tare
from PIL import Image
from support.comfyui import ComfyUI, checkout_and_python, node

pytestmark = pytest.mark.full

PROMPT, SYSTEM, MAX_TOKENS = "what is this", "be brief", 64
FRAMES = np.random.default_rng(1).integers(0, 256, (4, 64, 96, 3), np.uint8)
SHOWN = {"image": FRAMES[:1], "video": FRAMES}

# ComfyUI-QwenVL knows only the models in its catalogue, and downloads one unless it finds it here.
CATALOGUE = "models/llm/GGUF/Qwen"
CATALOGUED = "Qwen3VL-4B-Instruct-Q8_0.gguf"
VISION = f"{CATALOGUE}/Qwen3-VL-4B-Instruct-GGUF"


def enabled_python(folder):
    """ComfyUI's Python in an environment of its own, after the one step that its user takes."""
    python = checkout_and_python()[1]
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    paths = subprocess.check_output([python, "-I", "-c", "import sys; print(*sys.path, sep='\\n')"])
    (next(folder.glob("lib/*/site-packages")) / "comfyui.pth").write_bytes(paths)
    subprocess.run([folder / "bin" / "python", "-m", "tare.llama_cpp", "enable"], check=True)
    return folder / "bin" / "python"


@pytest.fixture(scope="module")
def comfy(tmp_path_factory, models):
    packs = [os.environ.get(name) for name in ("TARE_QWENVL_PACK", "TARE_LLAMA_CPP_PACK")]
    if not all(packs):
        pytest.skip("TARE_QWENVL_PACK and TARE_LLAMA_CPP_PACK do not both name a node pack")
    base = tmp_path_factory.mktemp("comfyui")
    (base / "input").mkdir()
    for kind, frames in SHOWN.items():
        first, *rest = map(Image.fromarray, frames)
        first.save(base / "input" / f"{kind}.png", save_all=True, append_images=rest)
    model, projector = models / "tiny-qwen3vl.gguf", models / "tiny-qwen3vl-mmproj.gguf"
    links = {f"custom_nodes/{Path(pack).name}": pack for pack in packs} | {
        "models/LLM/model.gguf": model,
        "models/LLM/mmproj.gguf": projector,
        f"{VISION}/{CATALOGUED}": model,
        f"{VISION}/mmproj-Qwen3VL-4B-Instruct-F16.gguf": projector,
        f"{CATALOGUE}/Qwen3-4B-GGUF/Qwen3-4B-Q8_0.gguf": models / "tiny-qwen3.gguf",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TARE_COMFYUI_PYTHON", str(enabled_python(base / "environment")))
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        started = ComfyUI(base, links, ["--cache-none"])
    with started:
        yield started


def shown_text(comfy, graph):
    return comfy.run(graph | {"out": node("PreviewAny", source=["caption", 0])})["out"]["text"][0]


def qwenvl(comfy, kind, keep=True):
    caption = node(
        "AILab_QwenVL_GGUF_Advanced",
        **{"model_name": CATALOGUED, "device": "auto", kind: ["in", 0]},
        **{"preset_prompt": "🖼️ Detailed Description", "custom_prompt": PROMPT, "seed": 1},
        **{"max_tokens": MAX_TOKENS, "temperature": 0, "top_p": 0.9, "repetition_penalty": 1},
        **{"frame_count": 16, "ctx": 8192, "n_batch": 512, "gpu_layers": -1, "top_k": 0},
        **{"image_max_tokens": 4096, "pool_size": 4194304, "keep_model_loaded": keep},
    )
    return shown_text(comfy, {"in": node("LoadImage", image=f"{kind}.png"), "caption": caption})


def llama_cpp_vlm(comfy, kind, keep=True):
    loader = node(
        "llama_cpp_model_loader",
        **{"model": "model.gguf", "mmproj": "mmproj.gguf", "chat_handler": "Qwen3-VL"},
        **{"n_ctx": 8192, "vram_limit": -1, "load_mtp": False},
        **{"image_min_tokens": 0, "image_max_tokens": 0},
    )
    parameters = node(
        "llama_cpp_parameters",
        **{"max_tokens": MAX_TOKENS, "temperature": 0, "top_k": 30, "top_p": 0.9, "min_p": 0.05},
        **{"typical_p": 1, "repeat_penalty": 1, "frequency_penalty": 0, "present_penalty": 0},
        **{"mirostat_mode": 0, "mirostat_eta": 0.1, "mirostat_tau": 5, "state_uid": -1},
    )
    caption = node(
        "llama_cpp_instruct_adv",
        **{"llama_model": ["model", 0], "parameters": ["parameters", 0], "images": ["in", 0]},
        **{"preset_prompt": "Empty - Nothing", "custom_prompt": PROMPT, "system_prompt": SYSTEM},
        **{"inference_mode": "video" if kind == "video" else "one by one", "seed": 2**64 - 1},
        **{"max_frames": 24, "max_size": 256, "force_offload": not keep, "save_states": False},
    )
    graph = {"model": loader, "parameters": parameters, "caption": caption}
    return shown_text(comfy, graph | {"in": node("LoadImage", image=f"{kind}.png")})


def as_qwenvl_sends(kind):
    system = (
        "You are a helpful vision-language assistant. "
        "Answer directly with the final answer only. No <think> and no reasoning."
    )
    return system, list(SHOWN[kind])


def as_llama_cpp_vlm_sends(kind):
    def jpeg(frame):
        Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=85)
        return file.getvalue()

    preamble = "请将输入的图片序列当做视频而不是静态帧序列, " if kind == "video" else ""
    return preamble + SYSTEM, list(map(jpeg, SHOWN[kind]))


def visible(text):
    """The packs trim an answer, and random weights write broken characters."""
    return "".join(text.replace("\ufffd", "").split())


@pytest.mark.parametrize(
    ("pack", "sent"), [(qwenvl, as_qwenvl_sends), (llama_cpp_vlm, as_llama_cpp_vlm_sends)]
)
def test_an_image_and_a_video_get_the_captions_that_tare_gives(comfy, models, pack, sent):
    projector = models / "tiny-qwen3vl-mmproj.gguf"
    with tare.Model(models / "tiny-qwen3vl.gguf", projector=projector, threads=1) as model:

        def expected(system, pictures):
            parts = [part for n, p in enumerate(pictures, 1) for part in (f"Picture {n}: ", p)]
            messages = [{"role": "user", "content": [PROMPT, *parts]}]
            reply = model.chat(messages, system=system, max_tokens=MAX_TOKENS, temperature=0)
            return visible(reply.text)

        for kind in SHOWN:
            system, pictures = sent(kind)
            other_pixels = [255 - frame for frame in SHOWN[kind]]
            assert expected(system, pictures) != expected(system, other_pixels)
            assert visible(pack(comfy, kind)) == expected(system, pictures)


@pytest.mark.parametrize("pack", [qwenvl, llama_cpp_vlm])
def test_twenty_loads_and_captions_keep_nothing(comfy, pack):
    comfy.free(forget_outputs=True)
    usages = []
    for _ in range(20):
        assert pack(comfy, "image", keep=False)
        usages.append(comfy.usage())
        assert ".gguf" not in usages[-1]["maps"]
    growth = usages[-1]["private_bytes"] - usages[0]["private_bytes"]
    print(f"{pack.__name__}: {growth / 2**20:.2f} MiB more after the last than after the first")
    assert growth < 2 << 20
    assert usages[-1]["threads"] <= usages[0]["threads"]


def test_unloading_models_frees_the_one_that_the_pack_kept(comfy):
    llama_cpp_vlm(comfy, "image")
    assert "tiny-qwen3vl-mmproj.gguf" in comfy.usage()["maps"]
    comfy.free()
    assert ".gguf" not in comfy.usage()["maps"]


def test_qwenvls_text_node_answers(comfy):
    enhancer = node(
        "AILab_QwenVL_GGUF_PromptEnhancer",
        **{"model_name": "Qwen3-4B-Q8_0.gguf", "prompt_text": PROMPT, "device": "cpu", "seed": 1},
        **{"preset_system_prompt": "📝 Enhance", "custom_system_prompt": SYSTEM},
        **{"max_tokens": 32, "temperature": 0.7, "top_p": 0.9, "repetition_penalty": 1.1},
        english_output=False,
    )
    assert shown_text(comfy, {"caption": enhancer})
