"""Images and video in tare run, tare plan and tare audit."""

import json
import os
import re
import subprocess

import pytest
from apps.cli.pictures import film, hollow, paint

# Refuses every conversation, with the kinds of the last message's parts, or their texts.
TELLING_TEMPLATE = (
    "{% set n = namespace(parts=[]) %}{% for image_or_text in messages[-1].content %}"
    "{% set n.parts = n.parts + [image_or_text.text | default(image_or_text.type)] %}{% endfor %}"
    "{{ raise_exception('<<' ~ n.parts | tojson ~ '>>') }}"
)


@pytest.fixture
def look(answer, seeing):
    lively = ["--temp", 1, "-s", 1, "-n", 48]  # greedy, random weights repeat one token
    return lambda *arguments, **options: answer(*seeing, *lively, *arguments, **options)


@pytest.fixture
def parts(refusal, seeing):
    def run(*arguments, **options):
        call = ["run", *seeing, "--chat-template", TELLING_TEMPLATE, *arguments]
        return json.loads(re.search("<<(.*)>>", refusal(*call, status=1, **options))[1])

    return run


def test_an_answer_depends_on_the_pixels_and_not_on_their_file(look, tmp_path):
    first = look("--image", paint(tmp_path / "a.png"), "-p", "hi")
    assert first["image_tokens"] == (96 // 32) * (64 // 32)
    assert 0 < first["encode_seconds"] <= first["prompt_seconds"]
    piped = look("--image", "/dev/stdin", "-p", "hi", stdin=(tmp_path / "a.png").read_bytes())
    assert piped["text"] == first["text"]
    assert look("--image", paint(tmp_path / "b.png", 1), "-p", "hi")["text"] != first["text"]


def test_the_token_limits_resize(look, tmp_path):
    call = ["--image", paint(tmp_path / "a.jpg", size=(256, 256))]
    assert look(*call)["image_tokens"] == 64
    assert look(*call, "--image-max-tokens", 16)["image_tokens"] == 16
    assert look(*call, "--image-min-tokens", 100)["image_tokens"] == 100


def test_a_comma_list_names_several_unless_it_is_a_path(look, tmp_path):
    for seed, name in enumerate(["a.png", "b.png"]):
        paint(tmp_path / name, seed)
    listed = look("--image", "a.png,b.png", cwd=tmp_path)
    assert listed["text"] == look("--image", "a.png", "--image", "b.png", cwd=tmp_path)["text"]
    assert listed["text"] != look("--image", "b.png,a.png", cwd=tmp_path)["text"]
    paint(tmp_path / "a.png,b.png")
    assert look("--image", "a.png,b.png", cwd=tmp_path)["image_tokens"] == 6


def test_images_and_videos_keep_their_order_before_the_text(parts, tmp_path):
    image, clip = paint(tmp_path / "a.png"), film(tmp_path / "a.mp4")
    found = parts("-p", "hi", "--image", image, "--video", clip, "--image", image)
    assert found == ["image", "video", "image", "hi"]


def test_the_prompt_is_piped_or_else_asks_for_a_description(parts, tmp_path):
    image = ["--image", paint(tmp_path / "a.png")]
    assert parts(*image, stdin=b"what?\n") == ["image", "what?"]
    assert parts(*image) == ["image", "Describe this image."]
    assert parts(*image, "-p", "") == ["image"]


def test_frames_follow_the_rate_and_the_limit(look, tmp_path):
    clip = ["--video", film(tmp_path / "a.mp4", seconds=4)]
    flags = [[], ["--fps", 3], ["--max-frames", 4]]
    assert [look(*clip, *more)["image_tokens"] for more in flags] == [24, 36, 12]


def test_a_rate_is_not_rounded_down_before_it_is_multiplied(look, tmp_path):
    clip = film(tmp_path / "a.mp4", seconds=10)
    assert look("--video", clip, "--fps", 0.7)["image_tokens"] == 4 * 6  # 7 frames make 4 pairs


def test_too_many_tokens_are_refused_before_decoding(refusal, seeing, tmp_path):
    call = ["run", *seeing, "--image", hollow(tmp_path / "a.png", (3200, 3200)), "-p", "hi"]
    message = refusal(*call, "-c", 512, "--memory-limit", "20M", status=1)
    assert re.search(r"has 100\d\d tokens \(10000 for images\).*--image-max-tokens", message)
    assert "a.png" in refusal(*call, "--image-max-tokens", 16, status=1)


def test_a_model_that_cannot_see_says_why(refusal, models, model, tmp_path):
    image = ["--image", paint(tmp_path / "a.png")]
    assert "add --mmproj" in refusal("run", "-m", models / "tiny-qwen3vl.gguf", *image, status=2)
    folder = ["run", "-m", models / "tiny-qwen3vl", "--no-mmproj"]
    assert "--no-mmproj" in refusal(*folder, *image, status=2)
    assert "takes no images" in refusal("run", "-m", model, *image, status=1)


def test_a_wrong_projector_is_named_even_with_no_image(refusal, seeing, models):
    other = models / "tiny-qwen3vlmoe-mmproj.gguf"
    assert other.name in refusal("run", *seeing, "-mm", other, "-p", "hi", status=1)


@pytest.mark.parametrize("as_folder", [False, True])
def test_nobody_is_refused_for_an_encoder_they_will_not_use(
    tare, succeed, seeing, models, tmp_path, as_folder
):
    flags = ["-m", models / "tiny-qwen3vl", "-t", 1] if as_folder else seeing
    flags = [*flags, "-c", 8192, "--memory-limit", "32M", "-n", 1]
    assert b"It does not fit" in tare("plan", *flags).stdout
    image = paint(tmp_path / "a.png")
    succeed("run", *flags, "-p", "hi")
    succeed("run", *flags, "--image", image)
    succeed("run", *flags, "-i", stdin=f"/image {image}\nhi\n".encode())


def test_a_chat_encodes_each_image_once(tare, seeing, tmp_path):
    first, second = paint(tmp_path / "a.png"), paint(tmp_path / "b.png", 1)
    lines = f"one\ntwo\n/regen\n/image {second}\nthree\n/clear\nfour\n"
    result = tare("run", *seeing, "-n", 2, "-i", "--image", first, stdin=lines.encode())
    assert result.returncode == 0, result.stderr
    assert re.findall(r"^\[(images: \d+ tokens, \w+|prompt)", result.stderr.decode(), re.M) == [
        "images: 6 tokens, 6",
        "images: 6 tokens, cached",
        "images: 6 tokens, cached",
        "images: 12 tokens, 6",
        "prompt",
    ]


@pytest.mark.parametrize(
    "typed",
    ["it's a.png", r"it\'s\ a.png ", '"it\'s a.png"', r"'it'\''s a.png' ", r"~/it\'s\ a.png"],
)
def test_a_chat_takes_paths_as_terminals_write_them(tare, seeing, tmp_path, typed):
    paint(tmp_path / "it's a.png")
    env = os.environ | {"HOME": str(tmp_path)}
    lines = f"/image {typed}\nhi\n".encode()
    result = tare("run", *seeing, "-n", 1, "-i", stdin=lines, cwd=tmp_path, env=env)
    assert b"[images: 6 tokens" in result.stderr


def test_a_chat_on_a_terminal_outlives_bad_attachments(on_terminal, seeing, tmp_path):
    terminal = on_terminal("run", *seeing, "-n", 2, "-c", 512)
    terminal.wait_for_prompt()
    assert "needs a path" in terminal.say("/image")
    assert "tare: " in terminal.say(f"/image {tmp_path}/absent.png")
    shown = terminal.say(f"/image {hollow(tmp_path / 'big.png', (3200, 3200))}")
    assert re.search("takes 10000 tokens.*--image-max-tokens", shown)
    assert re.search("(?s)10000 for images.*was dropped", terminal.say("hi"))
    terminal.say(f"/image {hollow(tmp_path / 'bad.png', (200, 200))}")
    assert re.search("(?s)bad.png.*was dropped", terminal.say("hi"))
    terminal.say(f"/video {film(tmp_path / 'a.mp4', seconds=2)}")
    assert "[images: 12 tokens, 12 encoded" in terminal.say("hi")


@pytest.mark.usefixtures("unsanitized")
def test_a_large_photo_is_planned_for_and_not_held(succeed, look, seeing, tmp_path):
    photo = paint(tmp_path / "a.jpg", size=(3000, 2000))
    flags = ["--image", photo, "--image-max-tokens", 24, "-p", "hi"]
    held = look(*flags, "--show-memory")["memory"]["while_loaded"]["private_bytes"]
    plan = json.loads(succeed("plan", *seeing, *flags, "--json"))
    assert held < 3 * 3000 * 2000 < plan["peak_private_bytes"]


def test_a_plan_takes_runs_flags_and_covers_the_largest_image(succeed, look, seeing, tmp_path):
    def plan(*flags):
        return json.loads(succeed("plan", *seeing, "--json", "-p", "hi", "--temp", 0, *flags))

    def encoder(*flags):
        return plan(*flags)["by_purpose"]["encoder"]["private_bytes"]

    small = ["--image", paint(tmp_path / "a.png")]
    large = ["--image", hollow(tmp_path / "b.png", (3200, 3200))]
    assert 0 < encoder(*small) < encoder(*large) == encoder(*small, *large, *small)
    assert encoder("--each", tmp_path) == encoder(*large)
    assert plan(*small)["prompt_tokens"] == look(*small, "-p", "hi")["prompt_tokens"]
    unasked = json.loads(succeed("plan", *seeing, *small, "--json"))
    assert unasked["prompt_tokens"] == look(*small)["prompt_tokens"]
    grown = plan(*large, "-n", 100)
    assert grown["context_tokens"] == grown["prompt_tokens"] + 100 > 8192


@pytest.mark.usefixtures("unsanitized")
@pytest.mark.parametrize("name", [None, "a.jpg", "a.webp", "a.mp4"])
def test_an_audit_encodes_in_every_cycle(succeed, seeing, tmp_path, name):
    flags, tokens = [], 256
    if name == "a.mp4":
        flags, tokens = ["--video", film(tmp_path / name, seconds=2)], 12
    elif name:
        flags, tokens = ["--image", paint(tmp_path / name, size=(640, 320))], 200
    audit = json.loads(succeed("audit", *seeing, *flags, "--cycles", 3, "--json"))
    assert audit["passed"]
    for cycle in audit["cycles"]:
        assert cycle["encoded_tokens"] == tokens
        if tokens > 100:
            assert cycle["system_peak_private_bytes"] > cycle["while_loaded"]["private_bytes"]


@pytest.mark.usefixtures("unsanitized")
def test_an_audit_of_a_folder_encodes_its_largest_picture(succeed, refusal, seeing, tmp_path):
    (tmp_path / "a.png").write_text("no picture")
    assert "no picture that can be read" in refusal("audit", *seeing, "--each", tmp_path, status=1)
    paint(tmp_path / "b.png", size=(640, 320))
    paint(tmp_path / "c.png", size=(320, 320))
    audit = json.loads(succeed("audit", *seeing, "--each", tmp_path, "--cycles", 2, "--json"))
    assert [cycle["encoded_tokens"] for cycle in audit["cycles"]] == [200, 200]
    assert not list(tmp_path.glob("*.txt"))


def test_the_example_answers_as_the_command_line_does(answer, build_dir, models, tmp_path):
    files = [models / "tiny-qwen3vl.gguf", models / "tiny-qwen3vl-mmproj.gguf"]
    size = (300, 200)  # which the example leaves the library to resize
    call = [build_dir / "examples" / "caption", *files, paint(tmp_path / "a.ppm", size=size)]
    printed = subprocess.run(call, capture_output=True, check=True, timeout=60).stdout
    image = paint(tmp_path / "a.png", size=size)
    expected = answer("-m", files[0], "-mm", files[1], "--image", image)["text"]
    assert expected
    assert printed.decode().startswith(expected.rstrip("\ufffd"))
