"""Lets code that imports grammars load. Making one is refused."""

from typing import Any, NoReturn

from ._arguments import NO_GRAMMARS, refusal


class LlamaGrammar:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.from_string()

    @classmethod
    def from_string(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise refusal("LlamaGrammar", NO_GRAMMARS)

    from_file = from_json_schema = from_string
