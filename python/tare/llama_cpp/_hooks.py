"""What callers use to watch or bend a generation."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ._context import Logits

LogitsProcessor = Callable[[NDArray[np.intc], Logits], Logits]
StoppingCriteria = Callable[[NDArray[np.intc], Logits], bool]


class LogitsProcessorList(list[LogitsProcessor]):
    def __call__(self, input_ids: NDArray[np.intc], scores: Logits) -> Logits:
        for process in self:
            scores = process(input_ids, scores)
        return scores


class StoppingCriteriaList(list[StoppingCriteria]):
    def __call__(self, input_ids: NDArray[np.intc], logits: Logits) -> bool:
        return any([is_met(input_ids, logits) for is_met in self])


class MinTokensLogitsProcessor:
    def __init__(self, min_tokens: int, token_eos: int) -> None:
        self.min_tokens, self.token_eos = min_tokens, token_eos
        self._first_allowed: int | None = None

    def __call__(self, input_ids: NDArray[np.intc], scores: Logits) -> Logits:
        if self._first_allowed is None:
            self._first_allowed = len(input_ids) + self.min_tokens
        if len(input_ids) < self._first_allowed:
            scores[self.token_eos] = -np.inf
        return scores
