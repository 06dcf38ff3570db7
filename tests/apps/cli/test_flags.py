"""Commands, flags and exit statuses."""

import re
import subprocess

import pytest

COMMANDS = ["run", "plan", "audit", "bench", "perplexity", "inspect", "tokenize", "template"]
COMMANDS += ["devices", "image", "serve"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_a_terminal_and_lists_each_flag_once(succeed, command):
    assert f"  {command} ".encode() in succeed("--help")
    text = succeed(command, "--help").decode()
    assert text == succeed("help", command).decode()
    assert max(map(len, text.splitlines())) <= 100
    names = re.findall(r"^  (-[-\w]+)", text, re.MULTILINE)
    assert "-m" in names or command == "devices"
    assert len(names) == len(set(names))


def test_the_manual_names_every_flag(succeed, request):
    docs = request.config.rootpath / "docs"
    manual = "".join((docs / f"{name}.md").read_text() for name in ("cli", "image", "server"))
    documented = set(re.findall(r"(?<![-\w])-[-\w]+", manual))
    for command in COMMANDS:
        for line in re.findall(
            r"^  (-[-\w]+(?:, -[-\w]+)*)", succeed(command, "-h").decode(), re.M
        ):
            assert documented & set(line.split(", ")), f"{command} {line}"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no command"),
        (["chat"], "unknown command 'chat'"),
        (["-m", "x.gguf"], "a command comes first"),
        (["run", "-p", "hi"], "no model"),
        (["run", "-m", "x", "-hf", "a/b"], "only one"),
        (["run", "--tmep", "1"], "unknown flag --tmep"),
        (["run", "-p", "two", "words"], "unexpected argument 'words'"),
        (["run", "-n"], "-n: expected N"),
        (["run", "--json=yes"], "--json: takes no value"),
        (["run", "-n", "12x"], "'12x'"),
        (["run", "-n", ""], "-n: expected a whole number"),
        (["run", "-c", "-1"], "-c: expected a whole number from 0"),
        (["run", "-t", "99999999999999999999"], "-t: expected"),
        (["run", "--temp", "0,8"], "--temp: expected a number"),
        (["run", "--temp", "nan"], "--temp: expected a number"),
        (["run", "--top-p", "95"], "from 0 to 1"),
        (["run", "-s", "18446744073709551616"], "below 2^64"),
        (["run", "-l", "12"], "signed bias"),
        (["run", "--reasoning", "maybe"], "auto|on|off"),
        (["run", "--reasoning-budget", "100"], "only 0"),
        (["run", "--chat-template", "llama3"], "Jinja source or 'chatml'"),
        (["run", "--chat-template-kwargs", "[]"], "a JSON object"),
        (["run", "-m", "x", "-p", r"\x00"], "--no-escape"),
        (["run", "--lora", "a.gguf"], "--lora: not supported"),
        (["run", "--rope-scale", "2"], "--rope-scale: not supported"),
        (["run", "--mirostat", "2"], "--mirostat: only 0"),
        (["run", "-ctk", "q4_0"], "-ctk: expected f16|q8_0"),
        (["run", "--image", "a.png", "-no-cnv"], "no place for an image"),
        (["run", "--image", "a.png,"], "apart by commas"),
        (["run", "--fps", "0"], "--fps: expected a number"),
        (["run", "--image-min-tokens", "9", "--image-max-tokens", "8"], "is above"),
        (["run", "--prefix", "x"], "go with --each"),
        (["run", "--each", ".", "--image", "a.png"], "no --image"),
        (["run", "--each", ".", "--jsonl", "-", "--json"], "give only one"),
        (["run", "--audio", "a.wav"], "--audio: not supported"),
        (["run", "-ngl", "most"], "-ngl: expected a count, auto or all"),
        (["run", "-ncmoe", "-1"], "-ncmoe: expected a count"),
        (["run", "-dev", "Vulkan0,Vulkan1"], "-dev: expected one device"),
        (["run", "--gpu-paths-off", "import,dot"], "integer-dot"),
        (["run", "--submission-budget", "0"], "--submission-budget: expected a number"),
        (["bench", "-ngl", "0,,all"], "comma list"),
        (["plan", "--memory-limit", "4X"], "a size such as"),
        (["bench", "-p", "1,,2"], "comma list"),
        (["bench", "-o", "sql"], "md|csv|json|jsonl"),
        (["inspect", "a", "b"], "unexpected argument 'b'"),
        (["template"], "no template"),
        (["perplexity", "-m", "x"], "give -f"),
        (["perplexity", "-m", "x", "--kl-divergence"], "--kl-divergence-base"),
    ],
)
def test_a_wrong_call_exits_2_and_names_the_cause(refusal, arguments, cause):
    assert cause in refusal(*arguments, status=2)


def test_harmless_flags_of_llama_cli_change_nothing(answer):
    harmless = "--jinja -fa -ngl 99 -fa on --mlock --no-warmup --mirostat 0 --typical 1.0 -ctk f16"
    assert answer(*harmless.split(), "-p", "hi")["text"] == answer("-p", "hi")["text"]


def test_commands_that_compute_nothing_ignore_placement(succeed, model):
    call = ["tokenize", "-m", model, "-p", "hi"]
    assert succeed(*call, "-ngl", 99, "-dev", "Vulkan7", "-cmoe") == succeed(*call)


def test_long_flags_take_an_equals_sign_and_underscores(answer):
    assert answer("--prompt=a=b", "--n_predict=3")["text"] == answer("-p", "a=b", "-n", 3)["text"]


@pytest.mark.parametrize("command", ["run", "plan", "audit", "bench", "inspect", "tokenize"])
def test_a_missing_model_exits_1_and_is_named(refusal, tmp_path, command):
    assert "absent.gguf" in refusal(command, "-m", tmp_path / "absent.gguf", stdin=b"hi", status=1)


def test_a_repository_given_as_a_path_is_told_of_hf(refusal):
    assert "use -hf" in refusal("plan", "-m", "Qwen/Qwen2.5-0.5B-GGUF", status=1)
    assert "-hf" not in refusal("plan", "-m", "models/absent.gguf", status=1)


@pytest.mark.parametrize("command", ["run", "plan", "audit", "inspect", "tokenize", "template"])
def test_a_full_disk_is_an_error(program, model, command):
    with open("/dev/full", "wb") as full:
        call = [program, command, "-m", model, *(["-n", "4"] if command == "run" else [])]
        result = subprocess.run(call, input=b"hi", stdout=full, stderr=subprocess.PIPE, timeout=60)
    assert result.returncode == 1
    assert b"cannot write the output: No space left" in result.stderr
