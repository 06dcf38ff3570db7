"""What the bindings answer, beside the command line, tokenizers and transformers."""

import copy
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tare
from tokenizers import Tokenizer

SEEDED = {"seed": 7, "temperature": 4, "max_tokens": 24, "ignore_end": True}
GREEDY = {"temperature": 0, "max_tokens": 24}
TEXT = "Why is the café's sky 語 blue?"


@pytest.fixture
def run(request):
    return request.getfixturevalue("tare")


def test_chat_stream_and_module_say_what_the_command_line_says(run, model, models):
    flags = ["-m", models / "tiny-qwen3.gguf", "-p", TEXT, "-sys", "Be brief."]
    flags += ["-n", "24", "-s", "7", "--temp", "4"]
    expected = run("run", "-st", *flags).stdout
    options = {"system": "Be brief.", "seed": 7, "max_tokens": 24, "temperature": 4}
    reply = model.chat(TEXT, **options)
    assert (reply.text + "\n").encode() == expected
    stream = model.stream(TEXT, **options)
    pieces = list(stream)
    assert len(pieces) > 5
    assert "".join(pieces) == stream.reply.text == str(reply)
    assert stream.reply.reused_tokens == reply.prompt_tokens - 1
    assert subprocess.check_output([sys.executable, "-m", "tare", *flags]) == expected


def test_the_module_reports_failures_by_its_status():
    def status_and_error(*flags):
        result = subprocess.run(
            [sys.executable, "-m", "tare", *flags], capture_output=True, text=True
        )
        return result.returncode, result.stderr

    status, error = status_and_error("-m", "nothing.gguf", "-p", "x")
    assert status == 1 and error.startswith("tare: ") and "nothing.gguf" in error
    assert status_and_error("-p", "x")[0] == 2


def test_tokens_are_those_of_tokenizers(model, models):
    oracle = Tokenizer.from_file(str(models / "tiny-qwen3" / "tokenizer.json"))
    text = f"<|im_start|>{TEXT}\0" * 40
    tokens = model.tokenize(text, parse_special=True)
    assert tokens == oracle.encode(text, add_special_tokens=False).ids
    assert model.detokenize(tokens, special=True) == text.encode()
    assert len(model.tokenize(text.encode())) > len(tokens)
    assert model.tokenize("") == [] and model.detokenize([]) == b""
    assert model.is_end(oracle.token_to_id("<|im_end|>")) and not model.is_end(tokens[1])


def test_evaluating_and_sampling_by_hand_is_a_completion(model):
    prompt = model.tokenize(TEXT)
    options = {"seed": 3, "repeat_penalty": 1.5, "logit_bias": {model.info.end_token: -math.inf}}
    session, sampler, written = model.session(), tare.Sampler(model, **options), []
    sampler.accept(prompt)
    logits = session.evaluate(prompt)
    for _ in range(8):
        written.append(sampler.draw(logits))
        logits = session.evaluate(written[-1:])
    expected = model.detokenize(written).decode(errors="replace")
    assert model.complete(prompt, max_tokens=8, **options).text == expected
    assert "".join(model.stream_completion(TEXT, max_tokens=8, **options)) == expected


def test_one_more_token_starts_no_thread(model, monkeypatch):
    expected = model.session().evaluate([1, 2, 3], every=True)
    session = model.session()
    session.evaluate([1])
    monkeypatch.delattr("threading.Thread.start")
    assert np.array_equal(session.evaluate([2]), expected[1])
    assert np.array_equal(session.evaluate([3], every=True), expected[2:])


def test_logits_come_in_rows_across_steps(models, library):
    path, tokens = models / "tiny-qwen3.gguf", list(range(20))
    session = tare.Model(path, batch_rows=8).session(32)
    expected = library.logits(path, tokens)
    assert np.array_equal(session.evaluate(tokens, every=True), expected)
    twin = session.copy()
    twin.trim(10)
    assert np.array_equal(twin.evaluate(tokens[10:]), expected[-1])
    with pytest.raises(tare.ContextFullError, match="room for 12"):
        session.evaluate(tokens)
    assert (len(session), session.capacity) == (20, 32)


def test_prefill_reads_the_tokens_of_the_chat(model):
    tokens = model.tokenize_chat(TEXT, thinking=False)
    assert np.array_equal(
        model.session().prefill(TEXT, thinking=False), model.session().evaluate(tokens)
    )


def test_the_template_is_given_all_that_the_caller_gave(model):
    template = "{{ tools[0].name }}|{{ mood }}|{{ enable_thinking }}|{% for m in messages %}{{ m.name }}:{{ m.content }};{% endfor %}"  # noqa: E501
    messages = [{"role": "user", "name": "a", "content": [{"type": "text", "text": "b"}, "c"]}]
    options = {"tools": [{"name": "é"}], "variables": {"mood": 1}, "thinking": False}
    tokens = model.tokenize_chat(messages, template=template, system="s", **options)
    assert model.detokenize(tokens).decode() == "é|1|False|:s;a:bc;"


def test_an_answer_says_why_it_ended(model):
    whole = model.chat(TEXT, **SEEDED)
    assert (whole.finish, whole.generated_tokens) == ("max_tokens", 24)
    stop = next(c for c in whole.text[5:] if c.isalpha())
    cut = model.chat(TEXT, stop=stop, **SEEDED)
    assert (cut.finish, cut.text) == ("stop", whole.text.partition(stop)[0])
    assert model.chat(TEXT, logit_bias={model.info.end_token: 1e4}).finish == "end"
    assert model.session(64).chat(TEXT, ignore_end=True).finish == "context_full"


def test_the_largest_seed_is_a_seed(model):
    options = SEEDED | {"seed": 2**64 - 1, "temperature": 5}
    assert model.chat(TEXT, **options).text == model.chat(TEXT, **options).text


def test_threads_share_a_model(model):
    prompts = [TEXT * count for count in range(1, 9)]
    alone = [model.chat(prompt, **SEEDED).text for prompt in prompts]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda each: model.chat(each, **SEEDED).text, prompts)) == alone


def test_sleep_gives_back_what_the_plan_allowed(models):
    path, options = models / "tiny-qwen3.gguf", {"context_tokens": 256, "threads": 2}
    planned = tare.plan(path, **options)
    with tare.Model(path, **options) as model:
        before = model.chat(TEXT, **SEEDED).text
        awake = model.memory()
        assert 0 < awake.peak_private_bytes <= planned.memory.peak_private_bytes
        assert awake.by_purpose["cache"].private_bytes > 0
        assert tare.memory().private_bytes > awake.private_bytes
        model.sleep()
        assert model.asleep and model.memory().by_purpose["cache"].private_bytes == 0
        assert model.chat(TEXT, **SEEDED).text == before and not model.asleep
    assert tare.memory().private_bytes == 0
    assert not tare.plan(path, memory_limit_bytes=2 << 20).fits


def test_reports_describe_the_file_and_the_machine(model, models):
    described = tare.inspect(models / "tiny-qwen3.gguf")
    assert described["parameters"] == model.info.parameters
    assert model.info.architecture == "qwen3" and not model.info.sees_images
    assert model.plan.device == "CPU" and model.sampling["top_k"] == 40
    assert [(each.name, each.kind) for each in tare.devices()] == [("CPU", "cpu")]


@pytest.mark.parametrize(
    ("prompt", "options", "error", "words"),
    [
        ("a\0b", {}, tare.ArgumentError, "zero character"),
        ("\ud800", {}, tare.ArgumentError, "surrogate"),
        (["text"], {}, tare.ArgumentError, "list of messages"),
        ([{"content": "x"}], {}, tare.ArgumentError, "role is NoneType"),
        ([{"role": "user", "content": 3}], {}, tare.ArgumentError, "picture is int"),
        ([{"role": "user", "content": [{"type": "audio"}]}], {}, tare.ArgumentError, "'audio'"),
        ([{"role": "user", "name": {1}}], {}, tare.ArgumentError, "as JSON"),
        ("x", {"max_tokens": 2**32}, tare.ArgumentError, "max_tokens is 4294967296"),
        ("x", {"max_tokens": 1.5}, tare.ArgumentError, "must be int"),
        ("x", {"seed": -2}, tare.ArgumentError, "seed is -2"),
        ("x", {"top_p": 7}, tare.ArgumentError, "top_p"),
        ("x", {"thinking": "no"}, tare.ArgumentError, "thinking is 'no'"),
        ("x", {"on_progress": True}, tare.ArgumentError, "on_progress is True"),
        ("x", {"tools": {"type": "function"}}, tare.ArgumentError, "tools is dict"),
        ("x", {"logit_bias": [(1, 2)]}, tare.ArgumentError, "logit_bias is list"),
        ("x", {"temprature": 1}, TypeError, "temprature"),
        ("x", {"template": "{% if"}, tare.TemplateError, "line 1"),
        ("x " * 9000, {}, tare.ContextFullError, "8192"),
    ],
    ids=lambda value: str(value)[:20].encode("ascii", "ignore").decode().replace("\0", ""),
)
def test_a_wrong_call_is_a_typed_error_that_names_the_cause(model, prompt, options, error, words):
    with pytest.raises(error, match=words):
        model.chat(prompt, **options)
    assert model.chat("x", **GREEDY).prompt_tokens


def test_a_wrong_load_is_a_typed_error_and_keeps_nothing(models, tmp_path):
    path, junk = models / "tiny-qwen3.gguf", tmp_path / "a jünk.gguf"
    junk.write_bytes(b"junk" * 100)
    for source, options, error in [
        (tmp_path / "missing.gguf", {}, tare.FileError),
        (junk, {}, tare.FormatError),
        (None, {}, tare.ArgumentError),
        (path, {"key_cache": "q4"}, tare.ArgumentError),
        (path, {"threads": -3}, tare.ArgumentError),
        (path, {"memory_limit_bytes": 2 << 20}, tare.OutOfMemoryError),
        (path, {"device": "Vulkan7"}, tare.DeviceError),
    ]:
        with pytest.raises(error) as caught:
            tare.Model(source, **options)
        assert tare.memory().private_bytes == 0, caught.value


def test_a_model_cannot_be_copied(model):
    with pytest.raises(TypeError, match="open one in each process"):
        copy.copy(model)
