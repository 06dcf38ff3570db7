"""llama-cpp-python's names for its messages and replies, which are all plain dictionaries."""

from typing import Any

PREFIXES = ("ChatCompletion", "Completion", "CreateChatCompletion", "CreateCompletion")


def __getattr__(name: str) -> Any:
    if name.startswith((*PREFIXES, "Embedding", "CreateEmbedding")):
        return dict
    raise AttributeError(f"tare.llama_cpp.llama_types has no {name}")
