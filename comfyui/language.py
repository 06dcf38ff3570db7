"""A language model under ComfyUI's memory manager, and its answers."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tare

from .managed import Managed
from .progress import Progress, interruptible

THOUGHT_START, THOUGHT_END = "<think>", "</think>"
RANDOM_SEED = 2**64 - 1  # to tare; to ComfyUI it is a seed like any other


@dataclass(frozen=True)
class Answer:
    text: str
    reasoning: str
    reply: tare.Reply


def split_reasoning(text: str) -> tuple[str, str]:
    """Returns the answer and the reasoning before it. One that is cut short may have no answer."""
    text = text.strip()
    if not text.startswith(THOUGHT_START):
        return text, ""
    reasoning, _, answer = text.removeprefix(THOUGHT_START).partition(THOUGHT_END)
    return answer.strip(), reasoning.strip()


class LanguageModel(Managed[tare.Model]):
    """What the loader gives to the other nodes. Its session remembers the last prompt."""

    _session: tare.Session | None = None

    def __init__(
        self, name: str, path: Path, device: str | None, isolate: bool, options: tare.ModelOptions
    ) -> None:
        self._path, self._options = path, options
        super().__init__(name, device, isolate)

    def _plan(self, **placement: Any) -> tare.Plan:
        return tare.plan(self._path, **self._options, **placement)

    def _open(self, **placement: Any) -> tare.Model:
        self._session = None
        return tare.Model(self._path, **self._options, **placement)

    @property
    def sees_images(self) -> bool:
        return any(astuple(self.wanted.memory.by_purpose["encoder"]))

    def answer(
        self,
        conversations: Sequence[Sequence[tare.Message]],
        max_tokens: int,
        seed: int,
        thinking: bool,
        sampling: tare.Sampling | None,
    ) -> list[Answer]:
        """Answers each in turn, with the same seed."""
        model = self.acquire()
        if self._session is None:
            self._session = model.session()
        options: dict[str, Any] = {**(sampling or {}), "seed": seed % RANDOM_SEED}
        options |= {"max_tokens": max_tokens, "thinking": thinking}
        # Some templates open the reasoning themselves.
        ending = model.detokenize(model.tokenize_chat("?", thinking=thinking)[-16:], special=True)
        opening = THOUGHT_START if ending.rstrip().endswith(THOUGHT_START.encode()) else ""

        progress = Progress(parts=2 * len(conversations))
        answers = []
        with interruptible(self._session.cancel):
            for index, messages in enumerate(conversations):
                options["on_progress"] = partial(progress.show, part=2 * index)
                with self._session.stream(messages, **options) as stream:
                    for pieces, _ in enumerate(stream, 1):
                        progress.show(pieces, max_tokens, part=2 * index + 1)
                    reply = stream.reply
                assert reply is not None
                progress.show(1, 1, part=2 * index + 1)
                answers.append(Answer(*split_reasoning(opening + reply.text), reply))
        return answers
