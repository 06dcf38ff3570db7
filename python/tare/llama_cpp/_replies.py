"""Puts an answer into the dictionaries that llama-cpp-python returns."""

import codecs
import time
import uuid
from collections.abc import Generator, Iterable, Sequence
from typing import Any

from ._generation import Answer, Piece

Json = dict[str, Any]


class Completion:
    """The shape of one completion, whole or in chunks."""

    ID_PREFIX = "cmpl"
    WHOLE = CHUNK = "text_completion"

    def __init__(self, model: str, has_logprobs: bool, offset: int = 0) -> None:
        self._id = f"{self.ID_PREFIX}-{uuid.uuid4()}"
        self._created = int(time.time())
        self._model = model
        self._has_logprobs = has_logprobs
        self._offset = offset  # in characters, of the next piece
        self._decoder = codecs.getincrementaldecoder("utf-8")("ignore")

    def whole(
        self, answer: Answer, prompt_tokens: int, echo: str = "", echoed: Sequence[Piece] = ()
    ) -> Json:
        text = echo + answer.data.decode(errors="ignore")
        logprobs = self._logprobs([*echoed, *answer.pieces]) if self._has_logprobs else None
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": len(answer.pieces),
            "total_tokens": prompt_tokens + len(answer.pieces),
        }
        return {**self._wrap(self.WHOLE, self._text(text), logprobs, answer.finish), "usage": usage}

    def chunks(
        self, answer: Answer, written: Iterable[tuple[bytes, Piece]]
    ) -> Generator[Json, None, None]:
        decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        text = ""
        for data, piece in written:
            text += decoder.decode(data)
            ends_inside_a_character = decoder.getstate()[0]
            if self._has_logprobs or not ends_inside_a_character:
                logprobs = self._logprobs([piece]) if self._has_logprobs else None
                yield self._wrap(self.CHUNK, self._delta(text), logprobs)
                text = ""
        if text:
            yield self._wrap(self.CHUNK, self._delta(text))
        yield self._wrap(self.CHUNK, self._delta(None), finish=answer.finish)

    def _wrap(
        self, kind: str, body: Json, logprobs: Json | None = None, finish: str | None = None
    ) -> Json:
        return {
            "id": self._id,
            "object": kind,
            "created": self._created,
            "model": self._model,
            "choices": [{"index": 0, **body, "logprobs": logprobs, "finish_reason": finish}],
        }

    def _text(self, text: str) -> Json:
        return {"text": text}

    def _delta(self, text: str | None) -> Json:
        return {"text": text or ""}

    def _logprobs(self, pieces: Sequence[Piece]) -> Json:
        offsets = []
        for piece in pieces:
            offsets.append(self._offset)
            self._offset += len(self._decoder.decode(piece.data))
        return {
            "tokens": [piece.text for piece in pieces],
            "text_offset": offsets,
            "token_logprobs": [piece.logprob for piece in pieces],
            "top_logprobs": [piece.likeliest for piece in pieces],
        }


class ChatCompletion(Completion):
    ID_PREFIX = "chatcmpl"
    WHOLE = "chat.completion"
    CHUNK = "chat.completion.chunk"

    def chunks(
        self, answer: Answer, written: Iterable[tuple[bytes, Piece]]
    ) -> Generator[Json, None, None]:
        # The role waits for the first text, so that a failure comes before any chunk.
        for index, chunk in enumerate(super().chunks(answer, written)):
            if index == 0:
                yield self._wrap(self.CHUNK, {"delta": {"role": "assistant"}})
            yield chunk

    def _text(self, text: str) -> Json:
        return {"message": {"role": "assistant", "content": text}}

    def _delta(self, text: str | None) -> Json:
        return {"delta": {} if text is None else {"content": text}}

    def _logprobs(self, pieces: Sequence[Piece]) -> Json:
        def entry(text: str, logprob: float | None) -> Json:
            return {"token": text, "bytes": None, "logprob": logprob}

        content = [
            {
                **entry(piece.text, piece.logprob),
                "top_logprobs": [entry(*other) for other in (piece.likeliest or {}).items()],
            }
            for piece in pieces
        ]
        return {"content": content, "refusal": None}
