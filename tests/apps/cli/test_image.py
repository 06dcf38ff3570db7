"""tare image, and plan and audit of a diffuser. tests/diffusion judges the pixels themselves."""

import io
import itertools
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import time

import pytest
from apps.cli.pictures import paint
from PIL import Image
from support.vulkan import drivers

SMALL = ["-p", "sunset", "-W", 32, "-H", 16, "--steps", 2, "--cfg-scale", 1, "-t", 1]

# AUTOMATIC1111's format: pairs apart by commas, with JSON's quotes where needed.
PAIR = re.compile(r'(\w[\w ]*): ("(?:\\.|[^\\"])*"|[^,]*)(?:, |$)')


@pytest.fixture(scope="session")
def tiny(models):
    return models / "z-image-tiny"


@pytest.fixture(scope="session")
def files(tiny):
    names = {"--diffusion-model": "diffusion.gguf", "--llm": "llm.gguf", "--vae": "vae.safetensors"}
    return [word for flag, name in names.items() for word in (flag, tiny / name)]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read(path):
    with Image.open(path) as picture:
        picture.load()
        return picture


@pytest.fixture
def draw(succeed, files):
    """Returns one small picture. Later flags override those."""

    def run(*arguments, start=SMALL, **options):
        return read(succeed("image", *files, *start, *arguments, **options).rstrip(b"\n"))

    return run


@pytest.fixture(scope="session")
def plain(succeed, files, tmp_path_factory):
    """The pixels that SMALL gives."""
    path = tmp_path_factory.mktemp("plain") / "plain.png"
    succeed("image", *files, *SMALL, "-o", path)
    return read(path).tobytes()


def settings_of(picture):
    pairs = PAIR.findall(picture.text["parameters"].rsplit("\n", 1)[1])
    return {key: json.loads(value) if value[0] == '"' else value for key, value in pairs}


def distance(a, b):
    return max(abs(x - y) for x, y in zip(a, b, strict=True))


# ---- Flags ----


def test_the_defaults_are_sd_clis(draw, succeed, files):
    picture = draw(start=["-p", "sunset", "-W", 16, "-H", 16, "-t", 1])
    assert os.listdir() == ["output.png"] and picture.mode == "RGB"
    wanted = {"Steps": "20", "CFG scale": "7", "Seed": "42", "RNG": "cuda"}
    assert settings_of(picture).items() >= (wanted | {"Schedule type": "discrete"}).items()
    plan = json.loads(succeed("plan", *files, "--json"))
    assert (plan["width"], plan["height"]) == (512, 512)


def test_harmless_flags_of_sd_cli_change_nothing(draw, plain):
    harmless = "--backend cpu --fa --mmap --offload-to-cpu --clip-on-cpu --vae-on-cpu --vae-tiling"
    harmless += " --diffusion-fa -v -M img_gen --sampling-method euler --guidance 3.5 --max-vram -1"
    harmless += " --slg-scale 0 --clip-skip 2 --flow-shift 3 --strength 0.1 -ngl 99 --isolate"
    assert draw(*harmless.split()).tobytes() == plain


@pytest.mark.parametrize(
    "flags",
    [
        *("-s 43", "-p sunrise", "--steps 3", "--cfg-scale 2", "--rng cpu"),
        *("--scheduler reference", "--flow-shift 9 --steps 2 --scheduler reference"),
    ],
)
def test_each_setting_reaches_the_picture(draw, plain, flags):
    other = draw("--scheduler", "reference").tobytes() if "shift" in flags else plain
    assert draw(*flags.split()).tobytes() != other


def test_a_diffusers_folder_and_its_parts_give_the_same_picture(succeed, draw, tiny, plain):
    folder = tiny / "diffusers"
    succeed("image", "-m", folder, *SMALL)
    assert distance(read("output.png").tobytes(), plain) <= 2
    lone = shutil.copy(folder / "text_encoder" / "model.safetensors", "qwen.safetensors")
    assert distance(draw("--llm", lone, "--tokenizer", folder / "tokenizer").tobytes(), plain) <= 2


def test_prompts_come_from_files_however_they_were_saved(draw, here):
    typed = draw("-p", "café\n夕日", "-n", "fog", "--cfg-scale", 3)
    (here / "p.txt").write_bytes("café\r\n夕日\r\n".encode("utf-16"))
    flags = ["--prompt-file", "p.txt", "--negative-prompt-file", "-", "--cfg-scale", 3]
    saved = draw(*flags, start=SMALL[2:], stdin=b"fog\n")
    assert (saved.tobytes(), saved.text) == (typed.tobytes(), typed.text)
    assert draw("-p", "café\n夕日", "--cfg-scale", 3).tobytes() != typed.tobytes()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-W 100", "-W/--width is 100; it must be a multiple of 16"),
        ("-H 24", "-H/--height is 24"),
        ("-W 0", "-W: expected a whole number from 16 to 8192"),
        ("--steps 0", "--steps: expected"),
        ("-s 1.5", "-s: expected"),
        ("-s 9223372036854775807 -b 2", "-s/--seed"),
        ("--scheduler karras", "--scheduler: expected discrete|reference"),
        ("--sampling-method euler_a", "--sampling-method: expected euler"),
        ("--type q4_0", "--type: not supported"),
        ("--mask m.png", "--mask: not supported"),
        ("-M vid_gen", "-M: only img_gen"),
        ("-m folder", "-m and --diffusion-model"),
        ("--prompt-file p.txt", "--prompt and --prompt-file"),
        ("-o a.jpg", "-o/--output: a.jpg: tare writes only PNG"),
        ("-o -", "-o/--output: expected a file's name"),
        ("-p <lora:ink:much>", "<lora:ink:much>: expected a name and a number"),
        ("--backend metal", "--backend: there is no device 'metal'"),
        ("--backend vea=cpu", "--backend: expected diffusion, te or vae"),
        ("--backend cuda0&cuda1", "--backend: expected one device"),
        ("--backend cuda0,vae=cuda1", "both cuda0 and cuda1"),
        ("--backend cpu -dev cuda", "--backend and -dev"),
    ],
)
def test_a_wrong_call_exits_2_and_names_the_flag(refusal, files, flags, cause):
    assert cause in refusal("image", *files, *SMALL, *flags.split(), status=2)
    assert not os.listdir()


@pytest.mark.parametrize("flag", ["--diffusion-model", "--llm", "--vae"])
def test_a_part_that_is_left_out_absent_or_swapped_is_named(refusal, files, flag):
    at = files.index(flag)
    assert flag in refusal("image", *files[:at], *files[at + 2 :], *SMALL, status=2)
    for path, cause in ("absent.gguf", "no such file"), (files[at - 1], ", not a"):
        message = refusal("image", *files, *SMALL, flag, path, status=1)
        assert message.startswith(f"tare: {flag}: {path}") and cause in message


def test_a_prompt_is_needed_and_never_cut(refusal, files):
    assert "no prompt" in refusal("image", *files, status=2)
    assert "standard input is empty" in refusal("image", *files, "--prompt-file", "-", status=1)
    for flag in "-p", "-n":
        message = refusal("image", *files, *SMALL, "--cfg-scale", 2, flag, "7 " * 600, status=1)
        assert message.startswith(f"tare: {flag}/") and "takes 512" in message


def test_guidance_that_was_not_meant_is_warned_of(tare, files, tiny, here):
    def log(*flags):
        result = tare("image", *files, "-p", "a", "-W", 16, "-H", 16, "--steps", 1, *flags)
        assert result.returncode == 0
        return result.stderr.decode()

    (here / "z_image_Turbo.gguf").symlink_to(tiny / "diffusion.gguf")
    turbo = ["--diffusion-model", "z_image_Turbo.gguf"]
    assert "warning: a Turbo model is made for --cfg-scale 1" in log(*turbo)
    assert "warning" not in log() + log(*turbo, "--cfg-scale", 7)
    assert "negative prompt has no effect" in log("--cfg-scale", 1, "-n", "fog")


# ---- Adapters and sources ----


def test_lora_tags_leave_the_prompt_and_add_up(draw, refusal, files, tiny, plain):
    def adapted(prompt):
        return draw("--lora-model-dir", tiny / "loras", "-p", prompt)

    whole = adapted("sunset<lora:fused>")
    assert whole.text["parameters"].startswith("sunset<lora:fused>\n")
    assert distance(whole.tobytes(), plain) > 2
    halves = f"<lora:fused.safetensors:0.25>sun<lora:{tiny}/loras/fused: .75>set"
    assert distance(adapted(halves).tobytes(), whole.tobytes()) <= 1
    assert distance(adapted("sun<lora:split:0>set").tobytes(), plain) <= 1

    message = refusal("image", *files, *SMALL, "-p", "<lora:absent:1>", status=1)
    assert "<lora:absent:1>" in message and "--lora-model-dir" in message
    assert "<lora:" in refusal("image", *files, *SMALL, "-p", f"<lora:{tiny}/vae:1>", status=1)


def test_a_source_gives_its_size_and_is_cut_around_its_middle(draw, succeed, files, here, plain):
    wide = read(paint(here / "wide.png", size=(64, 16)))
    wide.crop((16, 0, 48, 16)).save("middle.png")
    whole = draw("-i", "wide.png", "--strength", 0.4)
    assert whole.tobytes() == draw("-i", "middle.png", "--strength", 0.4).tobytes() != plain
    assert settings_of(whole)["Denoising strength"] == "0.4"

    flags = ["-i", paint(here / "odd.jpg", size=(20, 40)), "--steps", 8, "--strength", 0.25]
    made = json.loads(succeed("image", *files, "-p", "a", *flags, "--json"))
    assert (made["width"], made["height"], made["pictures"][0]["steps"]) == (32, 48, 3)


def test_a_source_that_is_no_picture_is_named(refusal, files):
    assert "-i/--init-img: " in refusal("image", *files, *SMALL, "-i", files[1], status=1)


# ---- Files ----


@pytest.mark.parametrize("prompt", ["sunset, 50% red: (sky:1.2)", "café 夕日 🌅\n<|im_end|>"])
def test_the_png_records_its_parameters(draw, tiny, here, prompt):
    (here / 'a, b: "c".sft').symlink_to(tiny / "vae.safetensors")
    flags = ["-n", "fog", "--cfg-scale", 2.1, "-s", 2**40, "--rng", "cpu", "--flow-shift", 5]
    picture = draw("-p", prompt, *flags, "--vae", here / 'a, b: "c".sft')
    assert picture.text["parameters"].startswith(f"{prompt}\nNegative prompt: fog\nSteps: 2, ")
    assert (b"tEXtparameters" in (here / "output.png").read_bytes()) == prompt.isascii()
    settings = settings_of(picture)
    assert settings.pop("Version").startswith("tare ")
    assert settings == {
        **{"Steps": "2", "Sampler": "Euler", "Schedule type": "discrete", "CFG scale": "2.1"},
        **{"Seed": str(2**40), "Size": "32x16", "RNG": "cpu", "Flow shift": "5"},
        **{"Model": "diffusion.gguf", "TE": "llm.gguf", "VAE": 'a, b: "c".sft'},
    }


def test_the_parameters_can_be_left_out(draw):
    assert not draw("--disable-image-metadata").text


def test_each_of_a_batch_can_be_made_again_from_its_seed(succeed, draw, files):
    made = json.loads(succeed("image", *files, *SMALL, "-b", 2, "-s", -1, "--json"))
    first, second = made["pictures"]
    assert (first["path"], second["path"]) == ("output_0.png", "output_1.png")
    assert second["seed"] == first["seed"] + 1 and made["device"] == "CPU"
    again, original = draw("-s", second["seed"]), read(second["path"])
    assert (again.tobytes(), again.text) == (original.tobytes(), original.text)


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["a%03d-%d%%.PNG", "-b", 2, "--output-begin-idx", 9], ["a009-9%.PNG", "a010-10%.PNG"]),
        (["100%s %n %%d"], ["100%s %n %%d.png"]),
        (["-夕 日'\n.v2"], ["-夕 日'\n.v2.png"]),
        (["\udcff" + "n" * 250 + ".png"], ["\udcff" + "n" * 250 + ".png"]),
    ],
)
def test_odd_names_are_written_as_typed(succeed, files, flags, names):
    printed = succeed("image", *files, *SMALL, "-o", *flags)
    assert os.fsdecode(printed) == "".join(f"{name}\n" for name in names)
    assert sorted(os.listdir()) == names


@pytest.mark.parametrize("flags", ["-o", "--preview proj --preview-path"])
def test_a_bad_path_is_found_before_the_model_is_opened(refusal, here, flags):
    (here / "folder.png").mkdir()
    os.mkfifo("pipe")
    causes = {"absent/a.png": "No such file", "folder": "a folder", "pipe": "not a regular file"}
    for path, cause in (causes | {"n" * 300: "too long"}).items():
        message = refusal("image", "-m", "absent", *SMALL, *flags.split(), path, status=1)
        assert message.startswith(f"tare: {flags.split()[-1]}") and cause in message
    assert sorted(os.listdir()) == ["folder.png", "pipe"]


def test_a_link_is_written_through(draw, here, plain):
    (here / "real").write_bytes(b"old")
    (here / "output.png").symlink_to("real")
    draw()
    assert (here / "output.png").is_symlink() and read("real").tobytes() == plain


def test_a_failed_write_leaves_the_old_file(refusal, files, here):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    (here / "output.png").write_bytes(b"old")
    assert "too large" in refusal("image", *files, *SMALL, status=1, preexec_fn=limit_files)
    assert os.listdir() == ["output.png"] and (here / "output.png").read_bytes() == b"old"


def test_previews_are_small_or_whole_and_change_nothing(draw, plain):
    assert draw("--preview", "vae", "--preview-interval", 3).tobytes() == plain
    assert os.listdir() == ["output.png"]
    draw("--preview", "vae")
    assert distance(read("preview.png").tobytes(), plain) <= 1  # the last step leaves no noise
    draw("--preview", "proj", "--preview-path", "p.png", "-W", 128)
    assert read("p.png").size == (16, 8)


# ---- Long runs ----

ENDLESS = ["-p", "a", "-W", 64, "-H", 64, "--steps", 1000, "-b", 100, "-t", 1]


def test_a_terminal_shows_the_time_left_and_ctrl_c_leaves_no_file(on_terminal, files):
    terminal = on_terminal("image", *files, *ENDLESS)
    terminal.read_until(r"Generating \[[# ]{20}\] \d+%, \d+/1000 steps, \d+:\d\d:\d\d left")
    terminal.press("\x03")
    assert terminal.status() == 130
    assert not os.listdir()


def test_ctrl_c_keeps_the_pictures_that_were_finished(start, files, here):
    process = start("image", *files, *SMALL, "-b", 10000, "--steps", 20, "--json")
    while not (here / "output_0.png").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    made = json.loads(process.communicate()[0])["pictures"]
    assert process.returncode == 130
    assert {picture["path"] for picture in made} == set(os.listdir())


# ---- Memory ----


def test_a_plan_adds_up_and_refuses_as_the_run_does(succeed, tare, refusal, files, tiny):
    def plan(*flags):
        return json.loads(succeed("plan", *files, *SMALL, "-n", "fog", "-b", 3, "--json", *flags))

    small = plan()
    assert small["fits"] and not os.listdir()
    for place, total in small["total"].items():
        assert total == sum(line[place] for line in small["by_purpose"].values())
    assert small["total"]["shared_bytes"] == sum(path.stat().st_size for path in files[1::2])
    assert plan("-W", 1024)["peak_private_bytes"] > small["peak_private_bytes"]
    assert b"512 by 512" in succeed("plan", f"--model={tiny / 'diffusers'}")

    flags = [*files, "-p", "a", "-W", 1024, "--memory-limit", "8M"]
    result = tare("plan", *flags)
    assert result.returncode == 1 and b"It does not fit" in result.stdout
    assert "lower -W and -H" in refusal("image", *flags, status=1)


@pytest.mark.usefixtures("unsanitized")
@pytest.mark.parametrize("flags", ["--no-isolate --preview proj", "--isolate"])
def test_an_audit_sees_the_peak_and_that_it_is_given_back(succeed, files, flags):
    call = ["audit", *files, "-W", 96, "-H", 96, "--cycles", 2, "--json", *flags.split()]
    audit = json.loads(succeed(*call))
    assert audit["passed"] and not os.listdir()
    for cycle in audit["cycles"]:
        assert cycle["system_peak_private_bytes"] > 3 * cycle["while_loaded"]["private_bytes"]
        assert cycle["workers"] == (flags == "--isolate")


@pytest.mark.usefixtures("unsanitized")
def test_an_audit_finds_a_leak(tare, files, with_faults):
    env = with_faults | {"LEAK": "private memory"}
    result = tare("audit", *files, *SMALL, "--cycles", 3, env=env)
    assert result.returncode == 1 and b"private memory grew" in result.stderr


@pytest.mark.full
@pytest.mark.usefixtures("unsanitized")
def test_running_out_of_memory_at_any_point_is_an_error(tare, files, tiny, with_faults, here):
    flags = [*files, *SMALL, "-p", f"<lora:{tiny}/loras/fused:1>", "-i", paint(here / "a.png")]
    for granted in itertools.count():
        result = tare("image", *flags, env=with_faults | {"RESERVATIONS": str(granted)})
        if result.returncode == 0:
            break
        assert result.returncode == 1 and re.search(b"memory|stack", result.stderr), result.stderr
        assert os.listdir() == ["a.png"]
    assert granted > 1 and read("output.png").size == (32, 16)


# ---- Devices ----


def test_backend_takes_sd_clis_names_and_parts(succeed, files, cuda_standin):
    def plan(*flags):
        call = ["plan", *files, "--hip-library", cuda_standin("hip"), "--json", *flags]
        return json.loads(succeed(*call))

    whole = plan("--backend", "ROCm0")
    assert whole["device"] == "HIP0" and whole["placement"]["encoder_on_gpu"]
    assert not whole["placement"]["streams_weights"]
    parts = plan(
        "--backend", "Text-Encoder=CPU, vae=cpu,diffusion=rocm0", "--params-backend", "cpu"
    )
    flagged = plan("-dev", "ROCm0", "--clip-on-cpu", "--vae-on-cpu", "--offload-to-cpu")
    assert parts["placement"] == flagged["placement"]
    assert parts["placement"]["streams_weights"] and not parts["placement"]["encoder_on_gpu"]
    on_device = [each["total"]["device_bytes"] for each in (parts, flagged, whole)]
    assert on_device[0] == on_device[1] < on_device[2]


@pytest.mark.full
@pytest.mark.usefixtures("unsanitized", "vulkan_built")
def test_an_audit_on_a_gpu_samples_its_memory(succeed, files):
    if not drivers():
        pytest.skip("no lavapipe is installed; see scripts/setup")
    call = ["audit", *files, *SMALL, "--backend", "Vulkan0", "--cycles", 2, "--json"]
    audit = json.loads(succeed(*call, env=drivers()[-1].environment(validate=False), timeout=600))
    memory = audit["cycles"][-1]["device_memory"]
    assert memory["plan_bytes"] >= memory["ledger_bytes"] > memory["ledger_bytes_after_close"] == 0


# ---- The example ----


@pytest.mark.full
def test_the_example_paints_as_the_command_line_does(draw, build_dir, files):
    def example(*arguments):
        return subprocess.run(
            [build_dir / "examples" / "picture", *arguments], capture_output=True, check=False
        )

    same = draw("-W", 256, "-H", 256, "--steps", 8)
    assert read(io.BytesIO(example(*files[1::2], "sunset").stdout)).tobytes() == same.tobytes()
    swapped = example(*files[:0:-2], "sunset")
    assert (swapped.returncode, swapped.stdout) == (1, b"") and b"it is a VAE" in swapped.stderr
