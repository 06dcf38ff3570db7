"""Uses `llama_cpp`, whichever it is, and prints what each call gave as one JSON object.

usage: python scenarios.py MODULE MODEL
"""

import importlib
import json
import sys

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Say hi."},
    {"role": "assistant", "content": "Hi!"},
    {"role": "user", "content": "Again."},
]
PROMPT = "The first five numbers are one, two,"
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}bot:"


def scenarios(llama_cpp, path):
    options = {"n_ctx": 256, "n_threads": 1, "n_threads_batch": 1, "verbose": False}
    llm = llama_cpp.Llama(path, logits_all=True, **options)
    formats = llama_cpp.llama_chat_format

    def complete(prompt=PROMPT, max_tokens=8, **more):
        result = llm(prompt, max_tokens=max_tokens, temperature=0, **more)
        return list(result) if more.get("stream") else result

    def chat(messages=QUESTION, max_tokens=16, **more):
        result = llm.create_chat_completion(messages, max_tokens=max_tokens, temperature=0, **more)
        return list(result) if more.get("stream") else result

    def worded(handler, messages):
        """The prompt's tokens, as a logits processor sees them."""
        seen = []
        handler(
            llama=llm,
            messages=messages,
            max_tokens=1,
            logits_processor=[lambda ids, scores: seen.append(ids.tolist()) or scores],
        )
        return seen[0]

    def spelling(text):
        """Makes the model write this text."""
        tokens = iter([*llm.tokenize(text.encode(), add_bos=False), llm.token_eos()])

        def force(_, scores):
            scores[next(tokens)] = 1000
            return scores

        return {"logits_processor": llama_cpp.LogitsProcessorList([force]), "max_tokens": 30}

    def by_hand():
        llm.reset()
        llm.eval(llm.tokenize(PROMPT.encode()))
        state = llm.save_state()
        first = llm.sample(temp=0)
        llm.eval([first])
        second = llm.sample(temp=0)
        llm.load_state(state)
        llm.eval([first])
        best = [int(llm.scores[row].argmax()) for row in range(llm.n_tokens)]
        return first, second, llm.sample(temp=0), llm.n_tokens, list(llm.eval_tokens), best

    def generate():
        drawn = llm.generate(llm.tokenize(PROMPT.encode()), temp=0)
        return [next(drawn) for _ in range(4)]

    comma = llm.tokenize(b",", add_bos=False)[-1]
    prompt_tokens = llm.tokenize(PROMPT.encode())
    too_long = " word" * 300
    is_long = llama_cpp.StoppingCriteriaList([lambda ids, _: len(ids) > len(prompt_tokens) + 2])
    text = "Héllo <|im_end|> 語\n".encode()
    calls = {
        "metadata": lambda: llm.metadata,
        "facts": lambda: [
            *(llm.n_ctx(), llm.n_vocab(), llm.n_embd(), llm.chat_format, llm.model_path),
            *(llm.token_bos(), llm.token_eos(), llm.token_nl()),
        ],
        "tokenize": lambda: [
            llm.tokenize(text, add_bos, special) for add_bos in (0, 1) for special in (0, 1)
        ],
        "detokenize": lambda: [
            llm.detokenize(llm.tokenize(text, special=True), special=s).hex() for s in (False, True)
        ],
        "tokenizer": lambda: llm.tokenizer().decode(llm.tokenizer().encode(text.decode())),
        "completion": complete,
        "completion_default_length": lambda: llm.create_completion(PROMPT, temperature=0),
        "completion_of_tokens": lambda: complete(prompt_tokens, model="named"),
        "completion_echo": lambda: complete(echo=True),
        "completion_stop": lambda: complete(stop=[" five", "ur, f"]),
        "completion_stream": lambda: complete(stream=True),
        "completion_stream_stop": lambda: complete(stream=True, stop="ur, f"),
        "completion_stream_near_stop": lambda: complete(stream=True, stop=[", four!"]),
        "completion_logprobs": lambda: complete(max_tokens=3, logprobs=2),
        "completion_stream_logprobs": lambda: complete(max_tokens=3, logprobs=2, stream=True),
        "completion_to_a_full_context": lambda: complete(" word" * 252, max_tokens=-1),
        "wide_characters": lambda: complete(**spelling("a 🦉 語é")),
        "wide_characters_stream": lambda: complete(stream=True, **spelling("a 🦉 語é")),
        "repeat_penalty": lambda: complete(repeat_penalty=1.8, max_tokens=12),
        "presence_penalty": lambda: complete(presence_penalty=5, max_tokens=12),
        "frequency_penalty": lambda: complete(frequency_penalty=2, max_tokens=12),
        "logit_bias": lambda: complete(logit_bias={str(comma): -100}),
        "stopping_criteria": lambda: complete(stopping_criteria=is_long),
        "chat": chat,
        "chat_history": lambda: chat(HISTORY),
        "chat_cut_short": lambda: chat(max_tokens=3),
        "chat_stop": lambda: chat(stop=["France"]),
        "chat_stream": lambda: chat(stream=True),
        "chat_logprobs": lambda: chat(max_tokens=3, logprobs=True, top_logprobs=2),
        "chat_stream_logprobs": lambda: chat(
            max_tokens=3, logprobs=True, top_logprobs=2, stream=True
        ),
        "own_template": lambda: worded(
            formats.Jinja2ChatFormatter(TEMPLATE, "<|im_end|>", "<|im_start|>").to_chat_handler(),
            HISTORY,
        ),
        "by_hand": by_hand,
        "generate": generate,
        "long_prompt": lambda: complete(too_long),
        "long_prompt_stream": lambda: complete(too_long, stream=True),
        "long_chat": lambda: chat([{"role": "user", "content": too_long}]),
        "unknown_keyword": lambda: complete(colour="blue"),
        "missing_file": lambda: llama_cpp.Llama(path + ".none", **options),
        "wrong_file": lambda: llama_cpp.Llama(__file__, **options),
    }
    for name in ("chatml", "qwen", "llama-2", "llama-3", "mistral-instruct"):
        handler = formats.get_chat_completion_handler(name)
        calls[f"format_{name}"] = lambda h=handler: [worded(h, m) for m in (QUESTION, HISTORY)]
    return calls


def outcome(call):
    try:
        return call()
    except (ValueError, TypeError) as error:
        kind = "ValueError" if isinstance(error, ValueError) else "TypeError"
        # Callers match these messages. The others only have to be clear.
        is_known = str(error).startswith(("Requested tokens", "Model path"))
        return {"raised": kind, "message": str(error) if is_known else None}


if __name__ == "__main__":
    calls = scenarios(importlib.import_module(sys.argv[1]), sys.argv[2])
    json.dump({name: outcome(call) for name, call in calls.items()}, sys.stdout, default=float)
