"""The nodes in a real ComfyUI, over its HTTP API. support/comfyui.py says how to give it."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import tare
from PIL import Image
from safetensors.numpy import load_file, save_file
from support.comfyui import ComfyUI, checkout_and_python, node, wait_until
from support.vulkan import drivers

pytestmark = pytest.mark.full

ROOT = Path(__file__).resolve().parents[2]
SEEING = "tiny-qwen3vl.gguf"
# A folder with a larger vision model and its projector, for the figures in docs/comfyui.md.
MEASURED = os.environ.get("TARE_COMFYUI_MODEL")
PICTURE = np.random.default_rng(1).integers(0, 256, (192, 256, 3), np.uint8)
MIB = 1 << 20
PARTS = {"unet": "diffusion.gguf", "text_encoders": "llm.gguf", "vae": "vae.safetensors"}
PAINTING = {"negative_prompt": "", "width": 64, "height": 48, "steps": 3, "guidance": 1, "seed": 3}


@pytest.fixture(scope="module")
def comfy(tmp_path_factory, models):
    """It has the whole repository in custom_nodes, and a software GPU if there is one."""
    checkout_and_python()
    base = tmp_path_factory.mktemp("comfy ü")
    (base / "input").mkdir()
    Image.fromarray(PICTURE).save(base / "input" / "example.png")
    (base / "extra.yaml").write_text(f"other:\n  LLM: {json.dumps(str(base / 'elsewhere'))}\n")
    links = {"custom_nodes/tare": ROOT, "custom_nodes/probe": Path(__file__).parent / "probe"}
    for name in SEEING, "tiny-qwen3vl-mmproj.gguf":
        links[f"models/LLM/{name}"] = models / name
    links["elsewhere/folder"] = models / "tiny-qwen3vl"
    for kind, name in PARTS.items():
        links[f"models/{kind}/{name}"] = models / "z-image-tiny" / name
    links["models/loras"] = models / "z-image-tiny" / "loras"
    if MEASURED:
        links["models/LLM/measured"] = MEASURED
    environment = drivers()[0].environment(validate=False) if drivers() else None
    arguments = ["--extra-model-paths-config", base / "extra.yaml"]
    with ComfyUI(base, links, arguments, environment) as comfy:
        yield comfy
        assert "memory leak" not in comfy.log


@pytest.fixture
def gpu(comfy, vulkan_built):
    if "Vulkan0" not in offered(comfy, "optional", "device"):
        pytest.skip("lavapipe is not installed; see scripts/setup")


def offered(comfy, group, name):
    return comfy.request("/object_info/TareLoadModel")["TareLoadModel"]["input"][group][name][0]


def loader(**options):
    return node("TareLoadModel", **{"model": SEEING, "image_max_tokens": 64} | options)


def asking(kind, **inputs):
    common = {"model": ["load", 0], "prompt": "Describe", "max_tokens": 8, "seed": 3}
    return node(kind, **common | inputs)


def caption(seed=3, **options):
    return {
        "load": loader(**options),
        "image": node("LoadImage", image="example.png"),
        "ask": asking("TareCaptionImages", images=["image", 0], seed=seed),
        "text": node("PreviewAny", source=["ask", 0]),
        "report": node("TareMemoryReport", after=["ask", 0]),
        "registered": node("ProbeRegistered", after=["ask", 0]),
    }


def report_of(outputs):
    return outputs["report"]["text"][0]


def workers(comfy):
    tasks = Path("/proc", str(comfy.process.pid), "task").iterdir()
    return [int(pid) for task in tasks for pid in (task / "children").read_text().split()]


@pytest.fixture
def expected(models):
    projector = models / "tiny-qwen3vl-mmproj.gguf"
    with tare.Model(models / SEEING, projector=projector, image_max_tokens=64) as model:
        reply = model.chat("Describe", images=PICTURE, max_tokens=8, seed=3, thinking=False)
    return [reply.text.strip()]


@pytest.mark.parametrize("forget_outputs", [False, True], ids=["sleeping", "closing"])
def test_twenty_captions_do_not_grow(comfy, forget_outputs):
    names = offered(comfy, "required", "model")
    name = next(name for name in names if name.startswith("measured/")) if MEASURED else SEEING
    usages = []
    for seed in range(20):
        graph = caption(seed, model=name)
        assert ": awake" in report_of(comfy.run(graph))
        comfy.free(forget_outputs, keep=None if forget_outputs else graph)
        comfy.request("/history", {"clear": True})
        usages.append(comfy.usage())
        assert forget_outputs or ": asleep" in report_of(comfy.run(graph))
        assert (Path(name).name in usages[-1]["maps"]) != forget_outputs
    print("private MiB:", *(f"{usage['private_bytes'] / MIB:.2f}" for usage in usages))
    print("threads:", *(usage["threads"] for usage in usages))
    first, last = usages[0], usages[-1]
    assert last["private_bytes"] - first["private_bytes"] < MIB
    assert last["threads"] <= first["threads"]
    assert last["descriptors"] <= first["descriptors"] + 1  # a request's socket may not have closed


def test_unload_models_puts_it_to_sleep_and_the_next_caption_wakes_it(comfy, expected):
    for seed in range(3):
        outputs = comfy.run(graph := caption(seed))
    assert len(outputs["registered"]["sizes"]) == 1 and outputs["registered"]["sizes"][0] > 0
    comfy.free(keep=graph)
    outputs = comfy.run(graph)
    assert ": asleep" in report_of(outputs) and outputs["registered"]["sizes"] == []
    outputs = comfy.run(caption())
    assert outputs["text"]["text"] == expected and ": awake, CPU\n" in report_of(outputs)
    assert not workers(comfy)


def test_the_unload_node_passes_its_value_on_and_leaves_nothing(comfy, expected):
    graph = caption() | {"unload": node("TareUnload", model=["load", 0], after=["ask", 0])}
    graph["text"] = node("PreviewAny", source=["unload", 0])
    graph["report"] = node("TareMemoryReport", after=["unload", 0])
    graph["registered"] = node("ProbeRegistered", after=["unload", 0])
    outputs = comfy.run(graph)
    assert outputs["text"]["text"] == expected and outputs["registered"]["sizes"] == []
    assert "tare: 0.0 MiB private" in report_of(outputs) and SEEING not in comfy.usage()["maps"]


def test_a_folder_from_extra_model_paths_chats_with_history_and_sampling(comfy):
    sampling = dict(temperature=0, top_k=0, top_p=1, min_p=0, repeat_penalty=1, presence_penalty=0)
    graph = {
        "load": loader(model="folder"),
        "image": node("LoadImage", image="example.png"),
        "sampling": node("TareSampling", **sampling),
        "first": asking("TareChat", images=["image", 0], system="Be brief"),
        "second": asking("TareChat", history=["first", 2], sampling=["sampling", 0]),
        "text": node("PreviewAny", source=["second", 0]),
    }
    assert comfy.run(graph)["text"]["text"][0]


def test_a_video_file_is_seen_as_its_frames_are(comfy):
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    command = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "testsrc=d=3:s=128x96:r=10"]
    subprocess.run([*command, "-pix_fmt", "yuv420p", comfy.base / "input/clip.mp4"], check=True)
    graph = {"load": loader(), "video": node("LoadVideo", file="clip.mp4")}
    graph["parts"] = node("GetVideoComponents", video=["video", 0])
    graph["joined"] = node("CreateVideo", images=["parts", 0], fps=10)
    sources = {
        "file": {"video": ["video", 0]},
        "frames": {"images": ["parts", 0], "images_fps": 10},
        "made": {"video": ["joined", 0]},
        "fewer": {"video": ["video", 0], "max_frames": 2},
    }
    for name, source in sources.items():
        graph[f"ask {name}"] = asking("TareCaptionVideo", max_tokens=32, **source)
        graph[name] = node("PreviewAny", source=[f"ask {name}", 0])
    outputs = comfy.run(graph)
    assert outputs["file"] == outputs["frames"] == outputs["made"] != outputs["fewer"]


@pytest.mark.parametrize("during", ["prompt", "image"])
def test_interrupt_ends_a_long_node(comfy, expected, during):
    graph = caption(context_tokens=1 << 18, image_max_tokens=1 << 15)
    graph["image"] = node("EmptyImage", width=64, height=64, batch_size=1, color=0)
    if during == "prompt":
        graph["ask"]["inputs"]["prompt"] = "a b " * 40_000
    else:
        graph["image"]["inputs"] |= {"width": 4096, "height": 4096}
    loads = comfy.log.count("Requested to load TareModel")
    prompt_id = comfy.queue(graph)
    wait_until(lambda: comfy.log.count("Requested to load TareModel") > loads, "the node to start")
    time.sleep(2)
    comfy.request("/interrupt", {})
    event, details = comfy.history(prompt_id)["status"]["messages"][-1]
    assert (event, details["node_id"]) == ("execution_interrupted", "ask")
    assert comfy.run(caption())["text"]["text"] == expected


@pytest.mark.usefixtures("gpu")
def test_a_gpu_is_used_from_a_worker_whose_death_comfyui_survives(comfy):
    assert ": awake, Vulkan0, isolated" in report_of(comfy.run(caption(device="Vulkan0")))
    assert "vulkan" not in comfy.usage()["maps"] and workers(comfy)
    for worker in workers(comfy):
        os.kill(worker, signal.SIGKILL)
    event, details = comfy.history(comfy.queue(caption(4, device="Vulkan0")))["status"]["messages"][
        -1
    ]
    assert event == "execution_error" and details["exception_type"].endswith("DeviceError")
    assert ": awake, Vulkan0" in report_of(comfy.run(graph := caption(5, device="Vulkan0")))
    comfy.free(keep=graph)
    assert not workers(comfy)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(
    ("card_mib", "turns"),
    [(4000, ["D", "T", "T", "D", "T", ""]), (16000, ["D", "DT", "DT", "DT", "DT", ""])],
)
def test_it_takes_turns_with_a_diffusion_model_only_if_the_card_is_small(comfy, card_mib, turns):
    probe = node("ProbeTakeTurns", model=SEEING, card_mib=card_mib, diffusion_mib=3000)
    assert comfy.run({"probe": probe})["probe"]["turns"] == turns


def painting(text_encoder="llm.gguf", device="cpu", **inputs):
    files = {"model": PARTS["unet"], "text_encoder": text_encoder, "vae": PARTS["vae"]}
    inputs = {"prompt": "a cat", "loras": ["lora", 0]} | PAINTING | inputs
    return {
        "load": node("TareLoadDiffuser", **files, device=device),
        "lora": node("TareLora", lora="split.safetensors", strength=0.5),
        "paint": node("TareGenerateImages", diffuser=["load", 0], **inputs),
        "save": node("SaveImage", images=["paint", 0], filename_prefix="tare"),
        "report": node("TareMemoryReport", after=["paint", 0]),
    }


def saved(comfy, outputs):
    names = [each["filename"] for each in outputs["save"]["images"]]
    return [np.asarray(Image.open(comfy.base / "output" / name), int) for name in names]


@pytest.fixture
def painted(models):
    """What `painting` should give. The nodes' noise is PyTorch's own, and this is the library's."""
    tiny = models / "z-image-tiny"
    options = PAINTING | {"noise_kind": "twister", "schedule": "reference"}
    options["loras"] = {tiny / "loras" / "split.safetensors": 0.5}
    parts = {"text_encoder": tiny / PARTS["text_encoders"], "vae": tiny / PARTS["vae"]}
    with tare.Diffuser(tiny / PARTS["unet"], **parts) as diffuser:
        return diffuser.generate("a cat", **options).pixels


def test_pictures_are_generated_interrupted_and_unloaded(comfy, painted):
    prompt_id = comfy.queue(painting(width=512, height=512, steps=1000))
    wait_until(lambda: "split.safetensors" in comfy.usage()["maps"], "the picture to start")
    comfy.request("/interrupt", {})
    event, details = comfy.history(prompt_id)["status"]["messages"][-1]
    assert (event, details["node_id"]) == ("execution_interrupted", "paint")

    outputs = comfy.run(graph := painting(batch_count=2))
    first, second = saved(comfy, outputs)
    assert np.abs(first - painted).max() <= 1 < np.abs(second - painted).mean()
    assert "diffusion.gguf: idle, CPU\n" in report_of(outputs)

    graph["unload"] = node("TareUnload", model=["load", 0], after=["again", 0])
    graph["again"] = painting(image=["paint", 0], width=16, strength=0.5)["paint"]
    graph["save"]["inputs"]["images"] = ["unload", 0]
    assert [image.shape for image in saved(comfy, comfy.run(graph))] == [(48, 64, 3)] * 2
    assert "diffusion.gguf" not in comfy.usage()["maps"]


def test_a_bare_text_encoder_gets_comfyuis_tokenizer(comfy, models):
    tensors = load_file(models / "z-image-tiny/diffusers/text_encoder/model.safetensors")
    table = next(name for name in tensors if name.endswith("embed_tokens.weight"))
    tensors[table] = np.resize(tensors[table], (151_936, tensors[table].shape[1]))
    save_file(tensors, encoder := comfy.base / "models/text_encoders/qwen.safetensors")
    prompt = "Café 12: 一只猫 isn't\n here 🐈<|im_end|>"
    assert saved(comfy, comfy.run(painting(encoder.name, prompt=prompt)))[0].std() > 10
    theirs = comfy.run({"probe": node("ProbeTokens", text=prompt)})["probe"]["tokens"]
    [folder] = comfy.base.rglob("tare-tokenizer")
    with tare.Model(folder, vocabulary_only=True) as ours:
        assert ours.tokenize(prompt, parse_special=True) == theirs


@pytest.mark.usefixtures("gpu")
def test_a_picture_on_a_gpu_leaves_no_worker_or_driver(comfy, painted):
    comfy.free(forget_outputs=True)
    outputs = comfy.run(painting(device="Vulkan0"))
    assert "diffusion.gguf: idle, Vulkan0, isolated" in report_of(outputs)
    assert np.abs(saved(comfy, outputs)[0] - painted).mean() < 1
    assert "vulkan" not in comfy.usage()["maps"] and not workers(comfy)
