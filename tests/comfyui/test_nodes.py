"""The nodes' own logic, on a stand-in for ComfyUI. test_in_comfyui.py has the real one."""

import dataclasses
import gc
import inspect
import json
import os
import shutil
import threading
import weakref
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import pytest
import tare
import torch

PACK = Path(__file__).resolve().parents[2] / "comfyui"
SEEING, BLIND = "tiny-qwen3vl.gguf", "tiny-qwen3.gguf"
ASKING = {"prompt": "Describe", "max_tokens": 8, "seed": 3}


def load(pack, name=SEEING, **options):
    return pack.LoadModel().run(name, **{"device": "cpu", "image_max_tokens": 64} | options)[0]


def pictures(count, height=64, width=96):
    return torch.rand(count, height, width, 3, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def direct(models):
    """Asks the same model without the nodes."""
    projector = models / "tiny-qwen3vl-mmproj.gguf"
    with tare.Model(models / SEEING, projector=projector, image_max_tokens=64) as model:
        yield lambda prompt, **options: model.chat(
            prompt, max_tokens=8, seed=3, thinking=False, **options
        ).text.strip()


def test_each_image_gets_the_caption_that_it_would_alone(pack, host, direct):
    images = pictures(3)
    images[1], images[2] = 0, 1
    [captions] = pack.CaptionImages().run(load(pack), images, **ASKING, node_id="7")
    assert captions == [direct("Describe", images=image) for image in images]
    assert len(set(captions)) > 1
    assert host.steps[-1] == pack.progress.STEPS and host.steps == sorted(host.steps)
    assert host.statuses == ["24 tokens on CPU; 3 of 3 cut short by max_tokens"]


def test_a_chat_goes_on_from_its_history_and_leaves_it_as_it_was(pack, direct):
    model, chat, images = load(pack), pack.Chat(), pictures(2)
    first, _, history = chat.run(model, **ASKING, images=images, system="Be brief")
    second, _, longer = chat.run(model, **ASKING, history=history, system="Be kind")
    assert first == direct("Describe", images=images, system="Be brief")
    assert second == direct(
        [
            {"role": "system", "content": "Be kind"},
            {"role": "user", "content": [*images, "Describe"]},
            {"role": "assistant", "content": first},
            {"role": "user", "content": "Describe"},
        ]
    )
    assert (len(history), len(longer), history[0]["content"]) == (3, 5, "Be brief")


def test_sampling_and_every_seed_take_effect(pack, direct):
    model, chat = load(pack), pack.Chat()
    [sampling] = pack.Sampling().run(temperature=5, top_k=0, min_p=0)
    assert chat.run(model, **ASKING, sampling=sampling)[0] == direct("Describe", **sampling)
    assert direct("Describe", **sampling) != direct("Describe", temperature=0)
    last = ASKING | {"seed": 2**64 - 1, "sampling": sampling}
    assert chat.run(model, **last)[0] == chat.run(model, **last)[0]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (" A cat. ", ("A cat.", "")),
        ("<think>\nFur.\n</think>\n\nA cat.", ("A cat.", "Fur.")),
        ("<think>Fur, and", ("", "Fur, and")),
        ("It says <think>.", ("It says <think>.", "")),
    ],
)
def test_reasoning_is_kept_out_of_the_answer(pack, text, parts):
    assert pack.language.split_reasoning(text) == parts


def test_reasoning_that_the_template_opens_is_kept_out_too(pack, host, models):
    folder = shutil.copytree(models / "tiny-qwen3", host.folder / "thinker")
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}<think>\n")
    text, reasoning, _ = pack.Chat().run(load(pack, "thinker"), **ASKING, thinking=True)
    assert reasoning and not text


def test_a_video_is_a_few_small_frames_with_their_times(pack, direct):
    frames = pictures(49)
    video = SimpleNamespace(
        get_components=lambda: SimpleNamespace(images=frames, frame_rate=Fraction(24))
    )
    expected = direct("Describe", images=tare.Video(frames[::16], fps=1.5))
    model, node = load(pack), pack.CaptionVideo()
    assert node.run(model, **ASKING, video=video) == (expected,)
    assert node.run(model, **ASKING, images=frames) == (expected,)
    seen = pack.frames.of_batch(frames, rate=8, fps=2, max_frames=5, max_side=48)
    assert seen.seconds == [0, 1.5, 3, 4.5, 6] and seen.frames[0].size == (48, 32)
    assert pack.frames.choose(1, rate=24, fps=2, max_frames=32) == [0]


def test_mistakes_name_their_remedy(pack, host):
    with pytest.raises(ValueError, match="cannot see.*mmproj"):
        pack.CaptionImages().run(load(pack, projector="none"), pictures(1), **ASKING)
    with pytest.raises(ValueError, match="either a video or images"):
        pack.CaptionVideo().run(load(pack), **ASKING)
    with pytest.raises(ValueError, match="no frames"):
        pack.CaptionVideo().run(load(pack), **ASKING, images=pictures(0))
    with pytest.raises(tare.ContextFullError, match="raise the loader's context_tokens"):
        pack.Chat().run(load(pack, BLIND, context_tokens=16), **ASKING | {"prompt": "a b " * 40})
    (host.folder / "bad.gguf").write_text("<html>Not found</html>")
    with pytest.raises(tare.FormatError, match="bad.gguf"):
        load(pack, "bad.gguf")
    with pytest.raises(FileNotFoundError, match="is not in"):
        load(pack, f"../LLM/{BLIND}")


def test_folders_list_each_model_once(pack, host):
    names = [
        "big/b-00001-of-00002.gguf",
        "big/b-00002-of-00002.gguf",
        "notes.txt",
        "hf/config.json",
    ]
    for name in [*names, "hf/model.safetensors", "empty/config.json", "../llm/GGUF/é ü.GGUF"]:
        (host.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (host.folder / name).touch()
    assert list(pack.folders.models()) == ["GGUF/é ü.GGUF", names[0], "hf", BLIND, SEEING]
    assert list(pack.folders.projectors()) == ["tiny-qwen3vl-mmproj.gguf"]


@pytest.mark.parametrize(
    ("model", "projector", "others"),
    [
        (
            "Qwen3VL-4B-Q4_K_M",
            "mmproj-Qwen3VL-4B-F16",
            ["Qwen3VL-2B-Q8_0", "mmproj-Qwen3VL-2B-F16"],
        ),
        ("Qwen3-VL-8B.i1-IQ4_XS", "Qwen3-VL-8B.mmproj-Q8_0", []),
        ("Qwen3-VL-30B-UD-Q6_K_XL-00001-of-00002", "mmproj-BF16", ["Qwen3-VL-30B-Q4_0"]),
        ("my_vl_q4_k_m", "mmproj_my_vl_f16", ["other"]),
        ("Qwen3-4B-Q8_0", None, ["Qwen3-VL-4B-Q8_0", "mmproj-F16"]),
        ("Qwen3-4B-Q8_0", None, ["mmproj-Qwen3-VL-4B-F16"]),
    ],
)
def test_auto_takes_only_the_models_own_projector(pack, tmp_path, model, projector, others):
    for name in filter(None, [model, projector, *others]):
        (tmp_path / f"{name}.gguf").touch()
    found = pack.folders.projector_for(tmp_path / f"{model}.gguf")
    assert (found and found.stem) == projector


def test_a_replaced_file_runs_the_loader_again(pack, host, models):
    copy = shutil.copy(models / BLIND, host.folder / "copy.gguf")
    before = pack.LoadModel.IS_CHANGED(model="copy.gguf", device="cpu")
    assert pack.LoadModel.IS_CHANGED(model="copy.gguf") == before
    os.utime(copy, (0, 0))
    assert pack.LoadModel.IS_CHANGED(model="copy.gguf") != before


def test_room_is_asked_for_before_loading_and_waking_but_not_while_awake(pack, host):
    model, asked = load(pack), host.manager.asked
    memory = model.wanted.memory
    room = ("free", memory.peak_private_bytes + memory.shared_bytes, "cpu")
    assert model.opened is None and not asked
    for _ in range(2):
        answer = pack.Chat().run(model, **ASKING)[0]
        assert asked == [room, ("load", memory.private_bytes, 0)]
        model.detach(unpatch_all=False)
        assert 0 < model.loaded_size() <= model.model_size()
        assert pack.Chat().run(model, **ASKING)[0] == answer and asked.count(room) == 1
        model.detach(True)
        assert model.opened.asleep and model.loaded_size() == 0
        asked.clear()


@pytest.mark.parametrize(
    ("planned", "counts"), [("CUDA1", True), ("CUDA0", False), ("Vulkan0", True), ("CPU", False)]
)
def test_any_sleeper_on_a_gpu_is_isolated_and_counted_on_its_own_card(
    pack, host, models, planned, counts
):
    host.manager.device = torch.device("cuda", 1)
    plan = tare.plan(models / BLIND, device="cpu")
    memory = dataclasses.replace(plan.memory, device_bytes=5000)
    plan = dataclasses.replace(plan, device=planned, memory=memory, driver_bytes=300)
    placements = []

    class Other(pack.managed.Managed):
        def _plan(self, **placement):
            placements.append((placement["device"], placement["isolate"]))
            return plan

        def _open(self, **placement):
            placements.append((placement["device"], placement["isolate"]))
            host.manager.asked.append(("open",))
            return SimpleNamespace(plan=plan, asleep=False)

    other = Other("other", device=None, isolate=True)
    other.acquire()
    assert placements == [(None, True), (planned, planned != "CPU")]
    assert other.load_device == host.manager.device
    last = [("load", 5300, 1 << 30), ("empty",)] if counts else [("load", 0, 0)]
    assert host.manager.asked[3:] == [*last, ("open",)]


def test_unload_frees_all_and_the_report_says_so(pack, host):
    def report():
        return pack.MemoryReport().run()["result"][0]

    gc.collect()
    before, model = tare.memory().private_bytes, load(pack)
    assert f"{SEEING}: not loaded, CPU\n" in report()
    answer = pack.Chat().run(model, **ASKING)[0]
    assert f"{SEEING}: awake, CPU\n  holds" in report()
    model.detach(True)
    assert f"{SEEING}: asleep" in report()
    assert pack.Unload().run(model, after=answer) == (answer,)
    assert [pack.MemoryReport.IS_CHANGED()] != [pack.MemoryReport.IS_CHANGED()]
    assert tare.memory().private_bytes == before and "not loaded" in report()
    assert pack.Chat().run(model, **ASKING)[0] == answer


def test_dropping_the_loaders_output_frees_all_with_no_collector(pack):
    gc.collect()
    before = tare.memory().private_bytes, threading.active_count()
    gc.disable()
    try:
        model = load(pack)
        pack.CaptionImages().run(model, pictures(1), **ASKING)
        module = weakref.ref(model.model)
        del model
        assert (tare.memory().private_bytes, threading.active_count()) == before
        assert module() is None and not pack.managed.all_managed()
    finally:
        gc.enable()


def test_cancel_ends_a_node_and_the_model_goes_on(pack, host):
    model = load(pack)
    expected = pack.Chat().run(model, **ASKING)[0]
    host.manager.interrupted = True
    with pytest.raises(host.manager.Interrupted):
        pack.CaptionImages().run(model, pictures(2), **ASKING)
    assert pack.Chat().run(model, **ASKING)[0] == expected


def test_cancel_reaches_a_call_that_reports_no_progress(pack, host, models):
    with tare.Model(models / BLIND, context_tokens=1 << 16) as model, model.session() as session:
        host.manager.interrupted = True
        with pytest.raises(host.manager.Interrupted), pack.progress.interruptible(session.cancel):
            session.chat("Go on", ignore_end=True)


def test_the_browser_is_given_names_as_text(pack, host):
    pack.progress.show_status("1", "<img src=x>.gguf")
    assert host.statuses == ["&lt;img src=x&gt;.gguf"]


def test_a_node_left_without_an_optional_input_uses_the_default_that_it_shows(pack):
    compared = 0
    for node in pack.NODE_CLASS_MAPPINGS.values():
        taken = {**inspect.signature(pack.language_nodes._ask).parameters}
        taken |= inspect.signature(node.run).parameters
        for name, (kind, about) in node.INPUT_TYPES().get("optional", {}).items():
            if isinstance(kind, list) or "default" in about:
                assert taken[name].default == about.get("default", kind[0]), name
                compared += 1
    assert compared > 10


def test_the_registry_asks_for_this_version_of_the_library():
    wanted = f"libtare=={tare.__version__}"
    assert (PACK / "requirements.txt").read_text().split() == [wanted]
    lines = (PACK / "pyproject.toml").read_text().splitlines()
    assert f'version = "{tare.__version__}"' in lines and f'dependencies = ["{wanted}"]' in lines


def test_the_examples_give_each_widget_a_value_of_its_kind(pack):
    """A workflow keeps its values by position, so a new widget must come last."""
    kinds = {"INT": int, "FLOAT": (int, float), "STRING": str, "BOOLEAN": bool}
    examples = [json.loads(path.read_text()) for path in PACK.glob("example_workflows/*.json")]
    nodes = [node for each in examples for node in each["nodes"] if node["type"].startswith("Tare")]
    assert nodes
    for node in nodes:
        described = pack.NODE_CLASS_MAPPINGS[node["type"]].INPUT_TYPES()
        expected = []
        for kind, about in (described["required"] | described.get("optional", {})).values():
            if isinstance(kind, list) or kind in kinds:
                expected.append(str if isinstance(kind, list) else kinds[kind])
            if "control_after_generate" in about:
                expected.append(str)
        values = node.get("widgets_values", [])
        assert all(isinstance(*pair) for pair in zip(values, expected, strict=True)), node["type"]
