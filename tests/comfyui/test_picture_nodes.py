"""The nodes that generate pictures, on a stand-in for ComfyUI."""

import dataclasses
import gc
import os
import shutil

import numpy as np
import pytest
import tare
import torch

FILES = {"model": "diffusion.gguf", "text_encoder": "llm.gguf", "vae": "vae.safetensors"}
ASKING = {"negative_prompt": "fur", "width": 32, "height": 16, "steps": 2, "guidance": 2, "seed": 3}


@pytest.fixture
def tiny(models, host):
    """Its files are in ComfyUI's folders too."""
    tiny = models / "z-image-tiny"
    places = {"unet": FILES["model"], "text_encoders": FILES["text_encoder"], "vae": FILES["vae"]}
    for kind, name in (places | {"diffusers": "diffusers"}).items():
        (host.folder.parent / kind).mkdir()
        (host.folder.parent / kind / name).symlink_to(tiny / name)
    shutil.copytree(tiny / "loras", host.folder.parent / "loras")
    return tiny


@pytest.fixture
def painter(pack, tiny):
    return pack.LoadDiffuser().run(**FILES, device="cpu")[0]


@pytest.fixture
def direct(tiny):
    """Makes a picture without the nodes."""
    parts = {name: tiny / FILES[name] for name in ("text_encoder", "vae")}
    with tare.Diffuser(tiny / FILES["model"], **parts) as diffuser:
        usual = ASKING | {"schedule": "reference"}
        yield lambda **options: diffuser.generate("a cat", **usual | options).pixels


def generate(pack, painter, **inputs):
    [images] = pack.GenerateImages().run(painter, "a cat", **ASKING | inputs)
    assert images.dtype == torch.float32
    return (images * 255).round().numpy()


def test_a_batch_has_comfyuis_noise_a_bar_and_previews(pack, host, painter, direct):
    noise = torch.randn(2, 16, 2, 4, generator=torch.Generator().manual_seed(3))
    images = generate(pack, painter, batch_count=2, node_id="7")
    assert np.array_equal(images, [direct(noise=each) for each in noise])
    assert np.abs(images[0] - direct(noise_kind="twister")).max() <= 1
    assert host.steps[-1] == pack.progress.STEPS and host.steps == sorted(host.steps)
    assert [(kind, image.size) for kind, image, _ in host.previews] == [("JPEG", (8, 8))] * 4
    assert host.statuses == ["2 at 32x16, 2 steps on CPU"]


def test_images_loras_and_the_other_noise_take_effect(pack, host, painter, direct, tiny):
    first, second = list(pack.folders.weights("loras"))[:2]
    loras = ()
    for name, strength in (first, 0.5), (first, 0), (second, -1):
        [loras] = pack.Lora().run(name, strength, loras)
    sources = torch.rand(2, 30, 19, 3, generator=torch.Generator().manual_seed(1))
    same = {"strength": 0.3, "schedule": "discrete", "shift": 900}
    inputs = {"image": sources, "loras": loras, "noise": "stable-diffusion.cpp", "previews": False}
    images = generate(pack, painter, **same, **inputs)
    same |= {"width": 16, "height": 32}
    same["loras"] = {tiny / "loras" / first: 0.5, tiny / "loras" / second: -1}
    assert np.array_equal(images, [direct(**same, source=sources[n], seed=3 + n) for n in (0, 1)])
    assert not host.previews


def test_the_loader_lists_and_checks_files(pack, host, tiny):
    unet, own = host.folder.parent / "unet", pack.picture_nodes.OWN
    for name in "a.ckpt", "b-00001-of-00002.safetensors", "b-00002-of-00002.safetensors":
        (unet / name).touch()
    offered = {
        name: kind for name, (kind, _) in pack.LoadDiffuser.INPUT_TYPES()["required"].items()
    }
    assert offered["model"] == ["b-00001-of-00002.safetensors", "diffusion.gguf", "diffusers"]
    assert offered["text_encoder"] == ["llm.gguf", own]
    load = pack.LoadDiffuser().run
    assert generate(pack, load("diffusers", own, own)[0]).shape == (1, 16, 32, 3)
    with pytest.raises(tare.ArgumentError, match="^vae.*none was given"):
        load(**FILES | {"vae": own})
    with pytest.raises(FileNotFoundError, match="is not in.*vae"):
        load(**FILES | {"vae": "../vae/vae.safetensors"})
    copy = shutil.copy(tiny / FILES["model"], unet / "copy.gguf")
    before = pack.LoadDiffuser.IS_CHANGED(**FILES | {"model": "copy.gguf"})
    os.utime(copy, (0, 0))
    assert pack.LoadDiffuser.IS_CHANGED(**FILES | {"model": "copy.gguf"}) != before


def test_the_planned_ram_is_asked_for_before_each_picture(pack, host, painter):
    largest = painter.wanted.memory
    assert painter.opened is None and not host.manager.asked
    generate(pack, painter, batch_count=2)
    memory = painter.wanted.memory
    assert memory.private_bytes < largest.private_bytes
    room = ("free", memory.peak_private_bytes + memory.shared_bytes, "cpu")
    assert host.manager.asked == [room, room]


def test_a_gpu_is_isolated_and_planned_as_if_empty(pack, host, tiny, monkeypatch):
    host.manager.device = torch.device("cuda", 0)
    placements = []

    class OnFullGpu(tare.Diffuser):
        def __init__(self, path, device, isolate, device_budget_bytes=0, **options):
            placements.append((device, isolate))
            self.is_ample = device_budget_bytes > 0
            super().__init__(path, **options, device="cpu")

        def plan(self, *prompt, **options):
            plan = super().plan(*prompt, **options)
            memory = dataclasses.replace(plan.memory, device_bytes=5000)
            wanted = dataclasses.replace(plan, device="CUDA0", memory=memory, driver_bytes=300)
            return wanted if self.is_ample else plan

    monkeypatch.setattr(tare, "Diffuser", OnFullGpu)
    generate(pack, pack.LoadDiffuser().run(**FILES)[0], node_id="7")
    assert placements == [(None, True), ("CUDA0", True), ("CUDA0", True)]
    assert host.manager.asked[-2:] == [("free", 5300 + (1 << 30), "cuda"), ("empty",)]
    assert host.statuses == ["1 at 32x16, 2 steps on CPU"]


def test_cancel_unload_and_dropping_leave_nothing(pack, host, tiny):
    def report():
        return pack.MemoryReport().run()["result"][0]

    gc.collect()
    gc.disable()
    try:
        before, [painter] = tare.memory().private_bytes, pack.LoadDiffuser().run(**FILES)
        assert "diffusion.gguf: not loaded, CPU\n" in report()
        expected = generate(pack, painter)
        assert "diffusion.gguf: idle, CPU\n  holds" in report()
        assert pack.Unload().run(painter, after=1) == (1,)
        assert tare.memory().private_bytes == before and "not loaded" in report()
        host.manager.interrupted = True
        with pytest.raises(host.manager.Interrupted):
            generate(pack, painter, width=256, height=256, steps=1000)
        assert np.array_equal(generate(pack, painter), expected)
        del painter
        assert tare.memory().private_bytes == before and not pack.managed.all_managed()
    finally:
        gc.enable()
