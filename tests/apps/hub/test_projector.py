"""The vision projector that comes with a model."""

import json

import pytest
from apps.cli.pictures import paint
from apps.hub.mock_hub import REPO

MODEL = "m-Q4_K_M.gguf"
PROJECTORS = ["mmproj-m-F16.gguf", "mmproj-BF16.gguf", "m.mmproj-Q8_0.gguf", "mmproj-F32.gguf"]


@pytest.mark.parametrize("first", range(len(PROJECTORS)))
def test_the_best_type_is_taken(hub, user, first):
    hub.hold(MODEL, *PROJECTORS[first:])
    paths = json.loads(user.run("pull", REPO, "--json").stdout)
    assert hub.fetched() == [MODEL, PROJECTORS[first]]
    assert paths["projector"].endswith(f"{hub.commit}/{PROJECTORS[first]}")


def test_the_nearest_folder_comes_before_the_type(hub, user):
    hub.hold(f"4b/{MODEL}", "4b/mmproj-Q8_0.gguf", "2b/mmproj-F16.gguf", "mmproj-F16.gguf")
    user.pull()
    assert hub.fetched() == [f"4b/{MODEL}", "4b/mmproj-Q8_0.gguf"]


def test_a_projector_left_out_is_fetched_later(hub, user):
    hub.hold(MODEL, *PROJECTORS)
    user.pull(REPO, "--no-mmproj")
    assert user.pull(REPO, "--offline").name == MODEL
    assert hub.fetched() == [MODEL]
    user.run("plan", "-hf", REPO)
    assert hub.fetched() == [MODEL, PROJECTORS[0]]


def test_a_folder_comes_with_its_processors_settings(hub, user):
    settings = ["preprocessor_config.json", "video_preprocessor_config.json"]
    hub.hold("config.json", "tokenizer.json", "model.safetensors", *settings)
    assert set(settings) <= {path.name for path in user.pull().iterdir()}


@pytest.fixture
def look(hub, user, models, tmp_path):
    hub.files = {
        MODEL: (models / "tiny-qwen3vl.gguf").read_bytes(),
        PROJECTORS[0]: (models / "tiny-qwen3vl-mmproj.gguf").read_bytes(),
    }
    call = ["run", "-hf", REPO, "--image", paint(tmp_path / "a.png"), "-n", 2, "--json"]
    return lambda *arguments: user.run(*call, *arguments)


def test_run_fetches_it_once_and_then_needs_no_hub(hub, look):
    assert json.loads(look().stdout)["image_tokens"] > 0
    hub.requests.clear()
    assert look().returncode == look("--offline").returncode == 0
    assert not hub.requests


def test_run_fetches_none_when_told_not_to_or_given_one(hub, look, models):
    assert b"add --mmproj" in look("--no-mmproj").stderr
    assert look("--mmproj", models / "tiny-qwen3vl-mmproj.gguf").returncode == 0
    assert hub.fetched() == [MODEL]


def test_a_projector_that_cannot_be_used_stops_only_images(hub, user, look):
    hub.files[PROJECTORS[0]] = b"of some other kind"
    assert PROJECTORS[0].encode() in look().stderr
    chat = user.run("run", "-hf", REPO, "-i", "-p", "hi", "-n", 2)
    assert chat.returncode == 0
    assert b"text alone" in chat.stderr
