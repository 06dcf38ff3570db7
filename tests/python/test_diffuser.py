"""What the bindings add to a diffuser. tests/diffusion judges the pictures themselves."""

import io
import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import tare
from apps.hub.conftest import hub, user  # noqa: F401
from apps.hub.mock_hub import REPO
from PIL import Image

SMALL = {"width": 32, "height": 16, "steps": 2, "seed": 7}
ENDLESS = {"width": 256, "height": 256, "steps": 1000}
SOURCE = np.random.default_rng(1).integers(0, 256, (16, 32, 3), np.uint8)


@pytest.fixture
def tiny(models):
    return models / "z-image-tiny"


@pytest.fixture
def parts(tiny):
    return {"text_encoder": tiny / "llm.gguf", "vae": tiny / "vae.safetensors"}


@pytest.fixture
def diffuser(tiny, parts):
    with tare.Diffuser(tiny / "diffusion.gguf", **parts, threads=1) as opened:
        yield opened


@pytest.fixture
def paint(diffuser):
    return lambda prompt="a cat", **options: diffuser.generate(prompt, **SMALL | options).pixels


def test_a_painting_has_its_picture_and_the_seed_that_makes_it_again(diffuser, paint):
    painting = diffuser.generate("a cat", **SMALL | {"seed": None})
    assert (painting.image.size, painting.image.mode, painting.steps) == ((32, 16), "RGB", 2)
    assert np.array_equal(painting.image, painting.pixels) and painting.pixels.std() > 10
    assert min(painting.text_seconds, painting.steps_seconds, painting.decode_seconds) > 0
    assert np.array_equal(paint(seed=painting.seed), painting)
    assert np.array_equal(paint(seed=2**64 - 1), paint(seed=2**64 - 1))


def test_each_option_changes_the_picture(paint, tiny):
    first, second = sorted((tiny / "loras").glob("*.safetensors"))[:2]
    changes = [
        *({}, {"prompt": "a dog"}, {"seed": 8}, {"steps": 3}, {"noise_kind": "twister"}),
        *({"guidance": 3}, {"guidance": 3, "negative_prompt": "fur"}),
        *({"schedule": "reference"}, {"schedule": "reference", "shift": 1}),
        *({"source": SOURCE, "strength": 0.3}, {"loras": first}, {"loras": {first: 0.5}}),
        {"loras": [first, (second, -0.5)]},
    ]
    assert len({paint(**change).tobytes() for change in changes}) == len(changes)
    assert np.array_equal(paint(loras=str(first)), paint(loras=[(first, 1)]))


def test_previews_are_copies_and_the_last_latent_decodes_to_the_picture(diffuser, paint):
    previews, progress, threads = [], [], set()

    def on_progress(*counts):
        progress.append(counts)
        threads.add(threading.current_thread())

    pixels = paint(on_preview=previews.append, preview_shrink=1, on_progress=on_progress)
    assert [(each.step, each.steps) for each in previews] == [(1, 2), (2, 2)]
    assert progress == sorted(progress) and progress[-1][0] == progress[-1][1]
    assert threads == {threading.current_thread()}
    first, last = previews
    assert last.latent.shape == (16, 2, 4) and not np.array_equal(first.latent, last.latent)
    assert np.array_equal(last.image, pixels) and not np.array_equal(first.pixels, pixels)
    assert np.array_equal(diffuser.generate(noise=last.latent, steps=0), pixels)
    for options, size in ({}, (8, 8)), ({"preview_shrink": 0}, None):
        paint(on_preview=previews.append, **options)
        assert (previews[-1].image and previews[-1].image.size) == size


def test_noise_may_be_laid_out_in_any_way(paint):
    noise = np.random.default_rng(2).standard_normal((16, 2, 4), np.float32)
    expected = paint(noise=noise)
    assert not np.array_equal(expected, paint())
    for same in noise[None], np.asfortranarray(noise, np.float64), noise.tolist():
        assert np.array_equal(paint(noise=same), expected)


def test_a_source_may_have_any_form_and_gives_its_proportions(paint, tmp_path):
    Image.fromarray(SOURCE).save(path := tmp_path / "é.png")
    expected = paint(source=SOURCE, strength=0.3)
    for same in path, path.read_bytes(), Image.open(io.BytesIO(path.read_bytes())), SOURCE / 255:
        assert np.array_equal(paint(source=same, strength=0.3, width=None, height=None), expected)
    assert paint(source=SOURCE, width=None, height=32, steps=1).shape == (32, 64, 3)
    photograph = np.broadcast_to(np.uint8(0), (3000, 4000, 3))
    assert tare.diffuser._size_like(photograph, None, None) == {"width": 1184, "height": 880}


def test_the_plan_bounds_a_picture_and_little_stays_after_it(diffuser, paint, tiny, parts):
    before, plan = diffuser.memory(), diffuser.plan("a cat", **SMALL)
    paint()
    after = diffuser.memory()
    assert plan.fits and plan.device == "CPU" and after.private_bytes == before.private_bytes
    assert before.peak_private_bytes < after.peak_private_bytes <= plan.memory.peak_private_bytes
    assert diffuser.plan(**SMALL).memory.private_bytes > plan.memory.private_bytes
    with tare.Diffuser(tiny / "diffusion.gguf", **parts, memory_limit_bytes=16 << 20) as limited:
        assert not limited.plan().fits
        with pytest.raises(tare.OutOfMemoryError, match="smaller"):
            limited.generate("a cat")


def test_mistakes_name_their_option(paint, tiny, parts):
    mistakes = {
        "width": [17, -16, 2**30, 2**40, "32"],
        "prompt": [None, b"a", "\0"],
        "seed": [-1],
        "schedule": ["karras"],
        "loras": [3, [(tiny, "strong")], tiny / "missing.safetensors"],
        "noise": [np.zeros((16, 4, 2)), np.zeros((4, 2, 4)), np.zeros(128), "loud"],
    }
    for name, values in mistakes.items():
        for value in values:
            with pytest.raises(tare.Error, match="strength|loras" if name == "loras" else name):
                paint(**{name: value})
    with pytest.raises(tare.ArgumentError, match="width"):
        paint(source=SOURCE, width="32")
    with pytest.raises(TypeError, match="cfg"):
        paint(cfg=1)
    with pytest.raises(tare.FormatError, match="^vae.*it is a text encoder"):
        tare.Diffuser(tiny / "diffusion.gguf", **parts | {"vae": parts["text_encoder"]})


def test_a_callback_may_cancel_fail_or_close_but_not_start_another(diffuser, paint):
    expected = paint()
    for error, callback in [
        (tare.CancelledError, lambda *_: diffuser.cancel()),
        (ZeroDivisionError, lambda *_: 1 / 0),
        (tare.BusyError, lambda *_: paint()),
    ]:
        with pytest.raises(error):
            paint(**ENDLESS, on_progress=callback)
    assert np.array_equal(paint(), expected)
    with pytest.raises(tare.CancelledError):
        paint(steps=1000, on_preview=lambda _: diffuser.close())
    for use in paint, diffuser.plan, diffuser.memory:
        with pytest.raises(tare.ClosedError):
            use()


@pytest.mark.parametrize("cycles", [8, pytest.param(105, marks=pytest.mark.full)])
def test_ctrl_c_interrupts_and_the_last_reference_frees_everything(script, tiny, cycles):
    code = f"""
        import numpy
        def interrupt(*_):
            if not sent:
                sent.append(signal.SIGINT)
                os.kill(os.getpid(), signal.SIGINT)

        def cycle():
            diffuser = tare.Diffuser(PATH, threads=2)
            source = numpy.zeros((16, 16, 3), "uint8")
            diffuser.generate("x", source=source, steps=1, on_preview=lambda _: diffuser)
            for options in dict(width=1), dict({ENDLESS}, on_progress=interrupt):
                try:
                    diffuser.generate("x", **options)
                except (tare.ArgumentError, KeyboardInterrupt):
                    pass
            assert sent.pop() and usage()[1] != start

        signal.signal(signal.SIGINT, signal.default_int_handler)
        sent, start = [], usage()[1]
        for number in range({cycles}):
            cycle()
            assert tare.memory().private_bytes == 0
            if number == 4:
                settled = usage()[0]
        time.sleep(0.05)  # a joined thread takes a moment to leave the kernel's count
        assert usage()[1] == start
        print(usage()[0] - settled)
    """
    grown_kib = int(script(code, tiny / "diffusers"))
    print(f"grew by {grown_kib} KiB")
    assert grown_kib <= 256


def test_only_the_missing_parts_come_from_the_hub(hub, user, tiny):  # noqa: F811
    folder = tiny / "diffusers"
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*.*")}
    hub.files = {name: path.read_bytes() for name, path in files.items()}
    hub.files |= {"assets/a.png": b"?", "vae/diffusion_pytorch_model.fp16.safetensors": b"?"}
    code = f"""if True:
        import json, sys, tare, huggingface_hub
        def paint(*source, **parts):
            with tare.Diffuser(*source, **parts) as diffuser:
                print(json.dumps(diffuser.generate("a cat", **{SMALL}).pixels.tolist()))
        paint(sys.argv[1], text_encoder="{REPO}", vae="{REPO}")
        print(json.dumps(len(list(tare.hub._cached_snapshot("{REPO}").glob("transformer/*")))))
        paint("{REPO}")
        huggingface_hub.constants.HF_HUB_OFFLINE = True
        paint(tare.download("{REPO}")[0])"""
    variables = {name: os.environ[name] for name in ("PYTHONPATH", "TARE_LIBRARY")}
    variables |= {"HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-c", code, folder / "transformer"]
    output = subprocess.check_output(command, env=user.env | variables)
    mixed, transformer_files, whole, offline = map(json.loads, output.splitlines())
    with tare.Diffuser(folder) as local:
        assert mixed == whole == offline == local.generate("a cat", **SMALL).pixels.tolist()
    assert transformer_files == 0 and set(hub.fetched()) == set(files)
