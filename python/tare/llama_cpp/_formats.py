"""The prompt formats that `chat_format` can name."""

from typing import TYPE_CHECKING

from ._arguments import refusal
from ._handler import ChatHandler, Conversation

if TYPE_CHECKING:
    from .llama import Llama

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_LLAMA_3 = (
    "{% for m in messages %}"
    "<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content }}<|eot_id|>"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)
_LLAMA_2 = (
    "{% set has_system = messages[0].role == 'system' and messages[0].content %}"
    "{% if has_system %}[INST] <<SYS>>\n{{ messages[0].content }}\n<</SYS>>{% endif %}{{ ' ' }}"
    "{% for m in messages if m.role != 'system' %}"
    "{% if has_system and loop.first %}{{ m.content + ' ' }}"
    "{% elif m.role == 'user' %}<s>[INST]{{ m.content + '  ' }}"
    "{% else %}[/INST]{{ m.content }} </s>{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}[/INST]{% endif %}"
)
_MISTRAL = (
    "{% for m in messages if m.role != 'system' %}"
    "{% if m.role == 'user' %}[INST] {{ m.content }}"
    "{% else %}{{ ' [/INST]' + m.content }}</s>{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}{{ ' [/INST]' }}{% endif %}"
)

QWEN_SYSTEM_MESSAGE = "You are a helpful assistant."

# Each format's template, its stop strings, and the system message that it has by default.
FORMATS: dict[str, tuple[str, list[str], str | None]] = {
    "chatml": (CHATML, ["<|im_end|>"], ""),
    "qwen": (CHATML, ["<|endoftext|>"], QWEN_SYSTEM_MESSAGE),
    "llama-3": (_LLAMA_3, ["<|eot_id|>"], None),
    "llama-2": (_LLAMA_2, [], None),
    "mistral-instruct": (_MISTRAL, ["</s>"], None),
}


def ensure_system_message(conversation: Conversation, default: str | None) -> None:
    messages = conversation.messages
    if default is None or any(m.get("role") == "system" and m.get("content") for m in messages):
        return
    others = [message for message in messages if message.get("role") != "system"]
    conversation.messages = [{"role": "system", "content": default}, *others]


class NamedFormat(ChatHandler):
    def __init__(self, name: str) -> None:
        if name not in FORMATS:
            raise refusal(
                f"chat_format={name!r}",
                f"leave it out to use the model's own template, or name one of {list(FORMATS)}",
            )
        template, stops, self._system_message = FORMATS[name]
        self._name = name
        super().__init__(template, stops)

    def _prepare(self, conversation: Conversation, llama: "Llama") -> None:
        super()._prepare(conversation, llama)
        if conversation.tools:
            raise refusal(
                f"tools or functions with chat_format={self._name!r}",
                "leave the format out to use the model's own template",
            )
        ensure_system_message(conversation, self._system_message)
        if llama.tokenize(b"")[:1] == [llama.token_bos()]:
            conversation.template = f"{{{{ bos_token }}}}{conversation.template}"
