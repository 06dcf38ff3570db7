"""Completions, chats and single steps, checked against the library's own loop and NumPy."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
import tare
from tare import llama_cpp
from tare.llama_cpp import Llama
from tare.llama_cpp.llama_chat_format import Jinja2ChatFormatter

PROMPT = "why is the sky blue"
QUESTION = [{"role": "user", "content": PROMPT}]


def text_of(reply):
    choice = reply["choices"][0]
    return choice["text"] if "text" in choice else choice["message"]["content"]


def writing(llm, text):
    """Arguments that make the model write this text, and end its turn."""
    tokens = iter([*llm.tokenize(text.encode(), add_bos=False), llm.token_eos()])

    def force(_, scores):
        scores[next(tokens)] = 1e4
        return scores

    return {"logits_processor": [force], "max_tokens": None}


def drawn(llm, count=12, **options):
    tokens = llm.generate(llm.tokenize(PROMPT.encode()), **options)
    return [next(tokens) for _ in range(count)]


def prompt_of(llm, messages=QUESTION, **options):
    llm.create_chat_completion(messages, max_tokens=1, **options)
    return llm.detokenize(llm.input_ids, special=True).decode()


@pytest.mark.parametrize(
    "sampling",
    [
        {"temperature": 0},
        {"temperature": 1.5, "top_k": 5, "top_p": 1, "min_p": 0},
        {"temperature": 1.5, "top_k": 0, "top_p": 0.3, "min_p": 0},
        {"temperature": 1.5, "top_k": 0, "top_p": 1, "min_p": 0.6},
        {"temperature": 0, "logit_bias": {40: 100}},
    ],
)
def test_text_and_usage_are_those_of_the_librarys_own_loop(llm, path, sampling):
    options = {"max_tokens": 12, "seed": 7, **sampling}
    with tare.Model(path, threads=1) as model:
        pairs = [
            (llm(PROMPT, **options), model.complete(PROMPT, **options)),
            (llm.create_chat_completion(QUESTION, **options), model.chat(QUESTION, **options)),
        ]
    for reply, expected in pairs:
        assert text_of(reply).replace("\ufffd", "") == expected.text.replace("\ufffd", "")
        assert reply["usage"] == {
            "prompt_tokens": expected.prompt_tokens,
            "completion_tokens": expected.generated_tokens,
            "total_tokens": expected.prompt_tokens + expected.generated_tokens,
        }


@pytest.mark.parametrize(
    ("options", "repeat", "presence", "frequency", "window"),
    [
        ({"repeat_penalty": 3}, 3, 0, 0, 64),
        ({"presence_penalty": 9}, 1, 9, 0, 64),
        ({"present_penalty": 9}, 1, 9, 0, 64),
        ({"frequency_penalty": 4}, 1, 0, 4, 64),
        ({"presence_penalty": 9, "penalty_last_n": 1}, 1, 9, 0, 1),
    ],
)
def test_penalties_see_the_answer_and_not_the_prompt(
    llm, options, repeat, presence, frequency, window
):
    favourites = llm.tokenize(PROMPT.encode())[:3]
    logits = np.linspace(0, 1, llm.n_vocab(), dtype=np.float32)
    logits[favourites] = 8, 7, 6
    expected = []
    for _ in range(8):
        counts = np.bincount(np.array(expected[-window:], int), minlength=len(logits))
        penalised = np.where(counts, logits / repeat - presence - counts * frequency, logits)
        expected.append(int(penalised.argmax()))
    assert drawn(llm, 8, temp=0, logits_processor=[lambda *_: logits], **options) == expected


def test_a_seed_settles_the_calls_after_it_and_no_seed_does_not(llm, path):
    hot = {"temp": 50, "top_k": 0, "min_p": 0}
    first = [drawn(llm, seed=2**40 + 5, **hot), drawn(llm, **hot)]
    with Llama(path, seed=2**40 + 5, n_threads=1) as other:
        assert [drawn(other, **hot), drawn(other, **hot)] == first
    assert first[0] != first[1]
    assert drawn(llm, seed=np.int32(5), **hot) == first[0]
    for seed in (-1, llama_cpp.LLAMA_DEFAULT_SEED, 2**64 - 1):
        assert drawn(llm, seed=seed, **hot) != drawn(llm, seed=seed, **hot)


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        (None, "the sky 語 is blue🦉!"),
        ("y 語", "the sk"),
        (["blue", "is b"], "the sky 語 "),
        (["", "sky?", "!!"], "the sky 語 is blue🦉!"),
        ("🦉", "the sky 語 is blue"),
        ("th", ""),
    ],
)
def test_a_stream_adds_up_to_the_whole_and_never_shows_a_stop_string(llm, stop, expected):
    text = "the sky 語 is blue🦉!"
    assert text_of(llm(PROMPT, stop=stop, **writing(llm, text))) == expected
    chunks = list(
        llm.create_chat_completion(QUESTION, stop=stop, stream=True, **writing(llm, text))
    )
    choices = [chunk["choices"][0] for chunk in chunks]
    assert choices[0]["delta"] == {"role": "assistant"}
    assert "".join(choice["delta"]["content"] for choice in choices[1:-1]) == expected
    assert (choices[-1]["delta"], choices[-1]["finish_reason"]) == ({}, "stop")
    assert len({chunk["id"] for chunk in chunks}) == 1


def test_an_answer_ends_with_the_context_and_a_long_prompt_is_a_value_error(llm):
    reply = llm([5] * 120, max_tokens=0, ignore_eos=True, logit_bias={llm.token_eos(): 100})
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["total_tokens"]) == ("length", 128)
    with pytest.raises(ValueError, match=r"Requested tokens \(128\) exceed context window of 128"):
        llm([5] * 128)
    with pytest.raises(ValueError, match="exceed context window of 128"):
        llm.create_chat_completion([{"role": "user", "content": "?!" * 200}])


def test_a_vocabulary_alone_says_why_it_cannot_answer(path):
    with Llama(path, vocab_only=True) as llm, pytest.raises(ValueError, match="vocab_only"):
        llm(PROMPT)


@pytest.mark.parametrize("index", [None, '{"weight_map": {"a": "absent.safetensors"}}'])
def test_a_vocabulary_needs_no_weights_in_its_folder(llm, models, tmp_path, index):
    shutil.copy(models / "tiny-qwen3" / "tokenizer.json", tmp_path)
    if index:
        (tmp_path / "model.safetensors.index.json").write_text(index)
    with Llama(tmp_path, vocab_only=True) as words:
        assert words.tokenize(PROMPT.encode()) == llm.tokenize(PROMPT.encode())
    with pytest.raises(ValueError, match="safetensors"):
        Llama(tmp_path)


def test_logprobs_and_scores_are_those_of_the_models_logits(llm, path):
    reply = llm(PROMPT, max_tokens=4, temperature=0, logprobs=3, echo=True, logit_bias={40: 100})
    tokens = [*llm.tokenize(PROMPT.encode()), *[40] * 4]
    with tare.Model(path, threads=1) as model:
        logits = model.session().evaluate(tokens[:-1], every=True)
    expected = logits - np.log(np.exp(logits.astype(float)).sum(1, keepdims=True))
    logprobs = reply["choices"][0]["logprobs"]
    assert "".join(logprobs["tokens"]) == text_of(reply) == PROMPT + "IIII"
    assert logprobs["text_offset"][-4:] == list(range(len(PROMPT), len(PROMPT) + 4))
    assert logprobs["token_logprobs"][0] is logprobs["top_logprobs"][0] is None
    chosen = expected[range(len(logits)), tokens[1:]]
    np.testing.assert_allclose(logprobs["token_logprobs"][1:], chosen, atol=1e-5)
    best = [max(top.values()) for top in logprobs["top_logprobs"][1:]]
    np.testing.assert_allclose(best, expected.max(1), atol=1e-5)
    np.testing.assert_array_equal(llm.scores, logits)


def test_hooks_see_the_tokens_so_far(llm):
    seen, prompt = [], llm.tokenize(PROMPT.encode())

    def is_long(tokens, logits):
        seen.append((tokens.tolist(), len(logits)))
        return len(tokens) == len(prompt) + 2

    reply = llm(PROMPT, logit_bias={40: 100}, stopping_criteria=is_long)
    assert (text_of(reply), reply["choices"][0]["finish_reason"]) == ("II", "stop")
    assert seen == [(prompt + [40] * count, llm.n_vocab()) for count in range(3)]
    at_least = llama_cpp.MinTokensLogitsProcessor(3, llm.token_eos())
    reply = llm(PROMPT, logit_bias={llm.token_eos(): 100}, logits_processor=at_least)
    assert reply["usage"]["completion_tokens"] == 3


def test_steps_by_hand_and_saved_states_continue_as_generate_does(llm, path):
    expected = drawn(llm, 3, temp=0)
    llm.reset()
    llm.eval(llm.tokenize(PROMPT.encode()))
    state = pickle.dumps(llm.save_state())
    llm.eval(expected[:2])
    assert llm.sample(temp=0) == expected[2]
    llm.n_tokens -= 1
    assert llm.sample(temp=0) == expected[1]
    with pickle.loads(pickle.dumps(llm)) as other:
        other.load_state(pickle.loads(state))
        assert next(other.generate(expected[:1], temp=0, reset=False)) == expected[1]
    tokens = llm.generate([1, 2], temp=0)
    first = next(tokens)
    tokens.send([7, 8])
    assert llm.input_ids.tolist() == [1, 2, first, 7, 8]


def test_a_stream_that_another_call_overtook_fails_and_threads_take_turns(llm):
    options = {"temperature": 0, "ignore_eos": True}
    stream = llm(PROMPT, stream=True, logit_bias={40: 100}, **options)
    next(stream)
    prompts = [f"{PROMPT} {number}" for number in range(4)]
    expected = [text_of(llm(prompt, **options)) for prompt in prompts]
    with pytest.raises(tare.BusyError, match="another call"):
        next(stream)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda p: text_of(llm(p, **options)), prompts)) == expected


def test_abort_ends_one_answer(llm):
    stream = llm(PROMPT, stream=True, logit_bias={40: 100})
    next(stream)
    llm.abort()
    assert [chunk["choices"][0]["finish_reason"] for chunk in stream] == ["abort"]
    assert text_of(llm(PROMPT, max_tokens=2, logit_bias={40: 100})) == "II"


def test_formats_prefill_and_tools_reach_the_prompt(llm):
    turn = f"<|im_start|>user\n{PROMPT}<|im_end|>\n"
    assert prompt_of(llm, add_generation_prompt=False) == turn
    begun = [*QUESTION, {"role": "assistant", "content": "Because"}]
    assert prompt_of(llm, begun, assistant_prefill=True) == f"{turn}<|im_start|>assistant\nBecause"
    llm.chat_format = "qwen"
    system = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
    assert prompt_of(llm) == f"{system}{turn}<|im_start|>assistant\n"
    template = "{{ bos_token }}{% for t in tools or [] %}{{ t.function.name }} {% endfor %}?"
    llm.chat_handler = Jinja2ChatFormatter(template, "END", "go ").to_chat_handler()
    tools = [{"type": "function", "function": {"name": "add"}}]
    assert prompt_of(llm, tools=tools, functions=[{"name": "sum"}]) == "go add sum ?"
    assert prompt_of(llm, tools=tools, tool_choice="none") == "go ?"
    assert text_of(llm.create_chat_completion(QUESTION, **writing(llm, "a END b"))) == "a "


def test_a_callers_own_handler_is_called(llm):
    llm.chat_handler = lambda *, llama, messages, top_k, **_: (llama, messages, top_k)
    assert llm.create_chat_completion(QUESTION, top_k=3) == (llm, QUESTION, 3)


def test_metadata_is_text_without_arrays(llm):
    assert llm.metadata["general.architecture"] == "qwen3"
    assert llm.metadata["tokenizer.ggml.add_bos_token"] == "false"
    assert llm.metadata["qwen3.attention.layer_norm_rms_epsilon"] == "0.000001"
    assert "tokenizer.ggml.tokens" not in llm.metadata


def test_bad_files_are_value_errors_that_name_the_cause(path, tmp_path):
    with pytest.raises(ValueError, match="Model path does not exist: owner/name"):
        Llama("owner/name")
    (tmp_path / "cut.gguf").write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(ValueError, match="Failed to load model from file.*the file has"):
        Llama(tmp_path / "cut.gguf")


def test_a_named_template_and_the_window_of_penalties_come_from_the_constructor(path, tmp_path):
    with pytest.raises(ValueError, match="no chat template named 'brief'"):
        Llama(path, chat_template_name="brief")
    reader = gguf.GGUFReader(path)
    writer = gguf.GGUFWriter(tmp_path / "two.gguf", "qwen3")
    for key, field in list(reader.fields.items())[4:]:  # past the header and the architecture
        writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    writer.add_string("tokenizer.chat_template.brief", "Q: {{ messages[0].content }}")
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    with Llama(tmp_path / "two.gguf", chat_template_name="brief", last_n_tokens_size=1) as llm:
        assert prompt_of(llm) == f"Q: {PROMPT}"
        biases = {"logit_bias": {40: 300, 41: 200}, "presence_penalty": 1000}
        assert drawn(llm, 4, temp=0, **biases) == [40, 41, 40, 41]


def test_dry_xtc_and_typical_reach_the_sampler(llm):
    def drawn(**options):
        tokens = llm.generate([1, 2], top_k=4, temp=1, seed=1, **options)
        return [next(tokens) for _ in range(12)]

    def expected(**options):
        session, tokens = llm._ctx.model.session(), [1, 2]
        options |= {"top_k": 4, "top_p": 0.95, "min_p": 0.05, "temperature": 1, "seed": 1}
        with tare.Sampler(llm._ctx.model, **options) as sampler:
            for _ in range(12):
                tokens.append(sampler.draw(session.evaluate(tokens[len(session) :])))
        return tokens[2:]

    for options in {"typical_p": 0.3}, {"xtc_probability": 0.7, "xtc_threshold": 0.2}:
        assert drawn(**options) == expected(**options) != drawn()
    dry = {"dry_multiplier": 50, "dry_base": 2, "dry_allowed_length": 0}
    bias = {"logit_bias": {40: 30}}
    found = drawn(**dry, **bias, dry_penalty_last_n=3, dry_seq_breakers=[])
    assert found == expected(**dry, **bias, dry_penalty_tokens=3, dry_sequence_breakers=[])
    assert found != drawn(**bias)


@pytest.mark.parametrize("name", ["tiny-qwen35.gguf", "tiny-gemma4.gguf"])
def test_a_model_that_needs_checkpoints_goes_back_to_any_length(models, monkeypatch, name):
    def reread(tokens):
        """How many it evaluates to hold them, with the logits of a fresh session."""
        counts.clear()
        llm(tokens, max_tokens=3, ignore_eos=True)
        count = sum(counts) - 2
        llm.n_tokens = len(tokens) - 1
        llm.eval(tokens[-1:])
        np.testing.assert_array_equal(llm._ctx.logits, llm._ctx.model.session().evaluate(tokens))
        return count

    def counting(session, tokens, **options):
        counts.append(len(tokens))
        return evaluate(session, tokens, **options)

    counts, evaluate = [], tare.Session.evaluate
    monkeypatch.setattr(tare.Session, "evaluate", counting)
    first = [10 + i % 50 for i in range(200)]
    with Llama(models / name, n_ctx=512, n_batch=16, n_threads=1) as llm:
        assert reread(first) == 200
        assert reread(first) <= 16
        assert reread(first[:195] + [70] * 100) <= 111
        assert reread(first[:195] + [71] * 20) <= 31
        assert reread(first[:20] + [72]) <= 21
