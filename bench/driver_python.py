"""driver.c's protocol, for tare and llama-cpp-python as Python programs use them.

    driver_python.py MODEL THREADS CONTEXT VARIANT

It knows `open`, `close` and `look` without a picture. The variant is tare's "chat" or "stream", or
how the peer is let go: "drop" or "close".
"""

import gc
import importlib
import sys
import time
from typing import Any

QUESTION = "Describe this image."  # as in driver.h


class Tare:
    def __init__(self, variant: str) -> None:
        import tare

        self.load, self.variant = tare.Model, variant
        gc.disable()  # references alone must free it

    def open(self, path: str, threads: int, context: int) -> None:
        model = self.load(path, threads=threads, context_tokens=context, device="cpu")
        self.session = model.session()
        self.model = model

    def answer(self, tokens: int) -> int:
        self.session.trim(0)
        options: dict[str, Any] = {"max_tokens": tokens, "temperature": 0, "ignore_end": True}
        if self.variant == "chat":
            reply = self.session.chat(QUESTION, **options)
        else:
            stream = self.session.stream(QUESTION, **options)
            text = "".join(stream)
            assert stream.reply and stream.reply.text == text
            reply = stream.reply
        assert reply.generated_tokens == tokens
        return reply.prompt_tokens - reply.reused_tokens

    def close(self) -> None:
        del self.session, self.model


class Peer:
    def __init__(self, variant: str) -> None:
        self.load, self.variant = importlib.import_module("llama_cpp").Llama, variant

    def open(self, path: str, threads: int, context: int) -> None:
        self.model = self.load(
            path, n_threads=threads, n_threads_batch=threads, n_ctx=context, verbose=False
        )

    def answer(self, tokens: int) -> int:
        messages = [{"role": "user", "content": QUESTION}]
        reply = self.model.create_chat_completion(messages, max_tokens=tokens, temperature=0)
        return int(reply["usage"]["prompt_tokens"])

    def close(self) -> None:
        if self.variant == "close":
            self.model.close()
        del self.model
        gc.collect()


def main() -> None:
    path, threads, context, variant = sys.argv[1:]
    runtime = Tare(variant) if variant in ("chat", "stream") else Peer(variant)
    for line in sys.stdin:
        start, results = time.perf_counter(), []
        match line.split():
            case ["open"]:
                runtime.open(path, int(threads), int(context))
            case ["close"]:
                runtime.close()
            case ["look", tokens, "0", "0", _]:
                results = [0, 0, runtime.answer(int(tokens)), 0]
            case [_, *_]:
                sys.exit(f"unknown request: {line}")
        print(f"{time.perf_counter() - start:.6f}", *results, flush=True)


if __name__ == "__main__":
    main()
