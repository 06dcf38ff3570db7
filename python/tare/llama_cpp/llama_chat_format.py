"""Chat handlers, where llama-cpp-python's callers look for them."""

from collections.abc import Callable, Sequence
from typing import Any

from ._arguments import refusal
from ._formats import NamedFormat
from ._handler import ChatHandler
from .llama_multimodal import *  # noqa: F403

LlamaChatCompletionHandler = Callable[..., Any]


def get_chat_completion_handler(name: str) -> LlamaChatCompletionHandler:
    return NamedFormat(name)


class Jinja2ChatFormatter:
    """A template of the caller's own. tare renders it, so it serves only to make a handler."""

    def __init__(
        self,
        template: str,
        eos_token: str,
        bos_token: str,
        add_generation_prompt: bool = True,
        stop_token_ids: Sequence[int] | None = None,
    ) -> None:
        self.template, self.eos_token, self.bos_token = template, eos_token, bos_token
        self.add_generation_prompt, self.stop_token_ids = add_generation_prompt, stop_token_ids

    def __call__(self, **arguments: Any) -> Any:
        raise refusal("calling a Jinja2ChatFormatter", "give its to_chat_handler() to Llama")

    def to_chat_handler(self) -> LlamaChatCompletionHandler:
        variables: dict[str, Any] = {"eos_token": self.eos_token, "bos_token": self.bos_token}
        if not self.add_generation_prompt:
            variables["add_generation_prompt"] = False
        return ChatHandler(self.template, [self.eos_token], variables, self.stop_token_ids or ())
