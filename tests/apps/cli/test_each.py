"""tare run --each."""

import json
import mmap
import os
import re
import resource
import shutil
import signal
from pathlib import Path

import pytest
from apps.cli.pictures import hollow, paint

SIZES = [(96, 64), (64, 160), (200, 90), (32, 32), (128, 128), (70, 50)]


@pytest.fixture(scope="module")
def flags(succeed, seeing):
    """Random weights seldom stop, so biases allow only Q, then a few letters once each, up to A."""
    biases = []
    for letter in "QABCDEFGH":
        (token,) = json.loads(succeed("tokenize", *seeing[:2], "--ids", "-p", letter))
        biases += ["-l", f"{token}+{550 if letter == 'Q' else 500}"]
    return [*seeing, *biases, "--presence-penalty", 100, "-r", "A", "-s", 7, "-p", "B"]


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "my photos, é"
    path.mkdir()
    for seed, size in enumerate(SIZES):
        paint(path / f"{seed}.{['png', 'JPG', 'webp'][seed % 3]}", seed, size)
    return path


@pytest.fixture
def each(tare, flags, folder):
    """Returns what a run that must have this status said on standard error."""

    def run(*arguments, status=0, **options):
        result = tare("run", *flags, "--each", folder, *arguments, **options)
        assert result.returncode == status, result.stderr
        return result.stderr.decode(errors="replace")

    return run


def texts(folder):
    return {path.stem: path.read_bytes().decode() for path in folder.glob("*.txt")}


def entries(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n") if line]


def test_each_caption_is_what_run_answers(each, succeed, flags, folder):
    more = ["-sys", "be brief", "--temp", 0.5, "--repeat-last-n", -1]
    pictures = sorted(folder.iterdir())
    assert "6 captioned" in each(*more)
    assert len(set(texts(folder).values())) > 1
    assert len(list(folder.iterdir())) == 12
    for picture in pictures:
        alone = json.loads(succeed("run", *flags, *more, "--image", picture, "--json"))["text"]
        assert texts(folder)[picture.stem] == alone + "\n"


def test_bytes_that_are_not_text_are_mended_as_run_mends_them(succeed, seeing, tmp_path):
    call = ["run", *seeing, "-p", "hi", "-s", 7, "--temp", 5, "--ignore-eos", "-r", " the"]
    alone = json.loads(succeed(*call, "--image", paint(tmp_path / "a.png"), "--json"))["text"]
    assert "\ufffd" in alone
    succeed(*call, "--each", tmp_path)
    assert texts(tmp_path)["a"] == alone.replace("\0", " ").strip(" \t\n\v\f\r") + "\n"


def test_captions_do_not_depend_on_sessions_or_on_resuming(each, folder):
    each("-np", 1)
    expected = texts(folder)
    for more in (["-np", 6], ["-np", 3, "-b", 2]):
        assert "6 captioned" in each("--overwrite", *more)
        assert texts(folder) == expected
    for name in ("1.txt", "4.txt"):
        (folder / name).unlink()
    assert "2 captioned, 4 already had a caption" in each()
    assert texts(folder) == expected


def test_a_caption_is_replaced_only_when_asked(each, folder):
    (folder / "0.txt").write_text("mine")
    (folder / "1.txt").touch()
    (folder / "2.txt").symlink_to("absent")
    assert "3 captioned, 3 already" in each("--prefix", "ohwx,")
    assert [(folder / f"{i}.txt").read_text() for i in (0, 1)] == ["mine", ""]
    assert not (folder / "absent").exists()
    assert (folder / "3.txt").read_text().startswith("ohwx, ")
    each("--overwrite", "--prefix", "sks ")
    assert all(re.match(r"sks [^ ]", text) for text in texts(folder).values())


def test_bad_pictures_are_named_and_the_rest_go_on(each, folder):
    (folder / "empty.jpg").touch()
    (folder / "._0.png").write_bytes(b"a resource fork")
    hollow(folder / "damaged.png", (128, 128))
    hollow(folder / "huge.png", (3200, 3200))
    os.mkfifo(folder / "pipe.png")
    (folder / "inner.jpg").mkdir()
    paint(folder / "inner.jpg" / "deep.png")
    for name in ("twin.jpg", "twin.png", "twin.old.png"):
        paint(folder / name)
    said = each("-c", 2048, status=1)
    skipped = dict(re.findall(r"skipped .*?é/([\w.]+): (.*)", said))
    assert set(skipped) == {
        *("empty.jpg", "damaged.png", "huge.png", "pipe.png", "twin.jpg", "twin.png")
    }
    assert re.search(r"has 100\d\d tokens.*--image-max-tokens", skipped["huge.png"])
    assert "share twin.txt with twin.png" in skipped["twin.jpg"]
    assert "7 captioned, 0 already had a caption, 6 skipped" in said
    assert set(texts(folder)) == {*"012345", "twin.old"}
    assert not list(folder.glob("*/*.txt"))


def test_a_raw_photo_does_not_cost_its_jpeg_the_caption(each, folder):
    (folder / "1.CR2").write_bytes(b"II*\0" + bytes(64))
    assert re.search(r"(?s)1.CR2: it is a TIFF or a raw photo.*6 captioned", each(status=1))
    assert set(texts(folder)) == {*"012345"}


def test_a_folder_without_pictures_is_an_error(refusal, flags, tmp_path, folder):
    assert "subfolders are not searched" in refusal("run", *flags, "--each", tmp_path, status=1)
    assert "absent" in refusal("run", *flags, "--each", folder / "absent", status=1)


def test_fewer_sessions_are_used_where_memory_is_short(succeed, refusal, flags, folder):
    call = [*flags, "--each", folder, "-c", 8192, "--json"]
    plan = json.loads(succeed("plan", *call))
    assert (plan["sessions"], texts(folder)) == (4, {})
    library = plan["peak_private_bytes"] - plan["by_purpose"]["program"]["private_bytes"]
    call += ["--memory-limit", library - plan["session_bytes"] * 3 // 2]
    assert "MiB is available" in refusal("run", *call, "-np", 4, status=1)
    summary = json.loads(succeed("run", *call))
    assert (summary["sessions"], summary["captioned"]) == (2, 6)


# ---- What the model writes ----


@pytest.fixture(params=[True, False], ids=["control tags", "ordinary tags"])
def recite(request, tare, succeed, models, tmp_path):
    """Has a model that knows <think> write these tokens and stop. Returns the run's messages."""
    model = shutil.copytree(models / "tiny-qwen3vl", tmp_path / "model")
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    tags = {"<|video_pad|>": "<think>", "<|im_start|>": "</think>"}
    ids = dict(tokenizer["model"]["vocab"])
    for token in tokenizer["added_tokens"]:
        if token["content"] in tags:
            token |= {"content": tags[token["content"]], "special": request.param}
        ids[token["content"]] = token["id"]
    ids["\n"] = ids["\u010a"]
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    paint(tmp_path / "a.png")

    def run(tokens, *more, opening=""):
        order = [*tokens, "<|im_end|>"]
        biases = [f"--logit-bias={ids[token]}+{900 - 80 * i}" for i, token in enumerate(order)]
        once_each = ["--presence-penalty", 1000, "--repeat-last-n", 10, "--temp", 0]
        template = "{{ messages[0].content }}1111111111" + opening
        call = ["-m", model, "--each", tmp_path, "--chat-template", template, "--overwrite"]
        result = tare("run", *call, *biases, *once_each, "--image-min-tokens", 1, *more)
        (tmp_path / "a.txt").touch()
        caption = (tmp_path / "a.txt").read_text()
        (tmp_path / "a.txt").unlink()
        assert result.returncode == (0 if caption else 1), result.stderr
        return caption or result.stderr.decode()

    return run


def test_thinking_is_left_out(recite):
    assert recite(["<think>", "x", "</think>", "\n", "A", "<|vision_end|>", "B"]) == "AB\n"
    assert recite(["x", "y", "</think>", "A"], opening="<think>") == "A\n"
    assert "its caption is empty" in recite(["x"], opening="<think>{{ '\\n' }}")
    assert "its caption is empty" in recite(["<think>", "x", "</think>", "\n"])


def test_stop_strings_apply_outside_thoughts(recite):
    tokens = ["<think>", "x", "</think>", "\n", "A", "B", "C", "D"]
    assert recite(tokens, "-r", "x", "-r", "\\n", "-r", "BC") == "A\n"


def test_a_caption_that_meets_a_limit_is_skipped(recite):
    assert recite("ABC", "-n", 4) == "ABC\n"
    assert re.search("a.png: .* still writing .* raise -n", recite("ABC", "-n", 3))
    assert "still thinking" in recite(["<think>", *"xyz"], "-n", 3)
    assert "end of the context" in recite("ABCDEFGH", "-p", "", "-c", 20)


# ---- JSON Lines ----


def test_json_lines_hold_the_same_captions(each, succeed, flags, folder):
    printed = succeed("run", *flags, "--each", folder, "--jsonl", "-")
    assert not texts(folder)
    each()
    found = [json.loads(line) for line in printed.split(b"\n")[:-1]]
    assert {e["file_name"][0]: e["text"] + "\n" for e in found} == texts(folder)


@pytest.mark.parametrize(("cut", "redone"), [(0, 0), (1, 0), (5, 1), (None, 1)])
def test_json_lines_resume_even_from_a_cut_line(each, folder, tmp_path, cut, redone):
    for name in (b"caf\xe9.png", b"caf\xe8.png", b'a"\n.png', b"0.jpg"):
        paint(folder / os.fsdecode(name))
    log = tmp_path / "captions.jsonl"
    each("--jsonl", log)
    whole = log.read_bytes()
    log.write_bytes(whole[: whole.rindex(b'{"file_') + 3 if cut is None else len(whole) - cut])
    assert f"{redone} captioned, {10 - redone} already" in each("--jsonl", log)
    assert log.read_bytes() == whole
    assert b"caf\xe9.png".hex() in [entry.get("file_name_hex") for entry in entries(log)]


def test_overwriting_json_lines_replaces_only_what_was_captioned(each, folder, tmp_path):
    log = tmp_path / "captions.jsonl"
    (folder / "bad.png").touch()
    old = [{"file_name": name, "text": "old"} for name in ("0.png", "bad.png", "gone.png")]
    log.write_text("\ufeff" + "".join(json.dumps(entry) + "\r\n" for entry in old))
    each("--jsonl", log, "--overwrite", status=1)
    assert entries(log)[:2] == old[1:]
    assert sorted(entry["file_name"][0] for entry in entries(log)[2:]) == [*"012345"]


def test_overwriting_keeps_a_link_to_the_file_and_its_permissions(each, tmp_path):
    log, link = tmp_path / "captions.jsonl", tmp_path / "link.jsonl"
    log.write_text('{"file_name":"0.png","text":"old"}\n')
    log.chmod(0o600)
    link.symlink_to(log)
    each("--jsonl", link, "--overwrite")
    assert link.is_symlink()
    assert (len(entries(log)), log.stat().st_mode & 0o777) == (6, 0o600)


@pytest.mark.parametrize(
    "contents",
    [b"my notes", b'{"a": 1}\n', b'{"file_name":\n\n', b'{"file_name":"0.png","caption":"mine"}'],
)
def test_another_kind_of_file_is_left_alone(each, tmp_path, contents):
    log = tmp_path / "notes"
    log.write_bytes(contents)
    assert "line 1 is not" in each("--jsonl", log, "--overwrite", status=1)
    assert log.read_bytes() == contents


# ---- Failing to write, stopping and lasting ----


def test_an_unwritable_file_is_found_before_the_model_is_loaded(each, tmp_path):
    assert "cannot write" in each("-m", "absent", "--jsonl", tmp_path / "no" / "a", status=1)


def test_an_unwritable_folder_is_found_before_the_model_is_loaded(each, folder):
    if os.geteuid() == 0:
        pytest.skip("root can write in any folder")
    folder.chmod(0o555)
    assert "cannot write" in each("-m", "absent", status=1)
    folder.chmod(0o755)


def test_a_full_disk_leaves_no_part_of_a_caption(each, folder, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    before = set(folder.iterdir())
    assert "cannot write" in each("--prefix", "x" * 3000, status=1, preexec_fn=limit)
    assert set(folder.iterdir()) == before
    log = tmp_path / "captions.jsonl"
    assert "cannot write" in each("--jsonl", log, "--prefix", "x" * 800, status=1, preexec_fn=limit)
    assert 0 < len(entries(log)) < 6


def multiply(folder, count):
    for i, picture in enumerate(sorted(folder.glob("?.*")) * (count // len(SIZES))):
        (folder / f"copy{i:04}{picture.suffix}").hardlink_to(picture)


def test_ctrl_c_keeps_what_is_finished(on_terminal, flags, folder):
    multiply(folder, 3000)
    terminal = on_terminal("run", *flags, "--each", folder)
    terminal.read_until(r"Captioning \[[# ]{20}\] [1-9]\d*/3006, \d+:\d\d:\d\d left")
    terminal.process.send_signal(signal.SIGINT)
    done = re.search(r"(\d+) captioned", terminal.read_until(r"skipped, \d+ left"))[1]
    assert terminal.status() == 130
    assert len(texts(folder)) == int(done) > 0
    assert not list(folder.glob(".*"))


@pytest.mark.usefixtures("unsanitized")
def test_memory_is_flat_over_a_thousand_pictures(start, flags, folder):
    multiply(folder, 1020)
    # A line overfills the pipe and the buffer, so the program waits in each until it is read.
    prefix = "x" * (mmap.PAGESIZE + 2048)
    call = ["--each", folder, "--jsonl", "-", "--prefix", prefix, "--image-max-tokens", 4]
    process = start("run", *flags, *call, "-np", 1, pipesize=mmap.PAGESIZE, bufsize=2048)
    proc, figures = Path(f"/proc/{process.pid}"), []
    for i in range(1026):
        assert process.stdout.read(1) == b"{"
        if i in (12, 1020):  # copies of one picture
            kib = re.search(r"Anonymous: +(\d+)", (proc / "smaps_rollup").read_text())[1]
            figures.append((int(kib), len(list((proc / "fd").iterdir()))))
        process.stdout.readline()
    assert process.wait(60) == 0
    (early_kib, early_descriptors), (late_kib, late_descriptors) = figures
    assert late_kib - early_kib <= 256
    assert late_descriptors == early_descriptors
