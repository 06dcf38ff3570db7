"""llama-cpp-python's `Llama` on tare, as the original and JamePeng's fork spell it.

`python -m tare.llama_cpp enable` makes `import llama_cpp` give this package from then on, and
`install()` does so for one process.
"""

from typing import Any

from . import llama_chat_format, llama_cpp, llama_types
from ._arguments import NotSupportedError
from ._redirect import install
from .llama import (
    Llama,
    LlamaState,
    LogitsProcessor,
    LogitsProcessorList,
    MinTokensLogitsProcessor,
    StoppingCriteria,
    StoppingCriteriaList,
)
from .llama_cache import BaseLlamaCache, LlamaCache, LlamaDiskCache, LlamaRAMCache
from .llama_grammar import LlamaGrammar
from .llama_tokenizer import LlamaTokenizer

__version__ = "0.3.48"  # callers compare it: the newest llama-cpp-python whose arguments are known

__all__ = [
    "BaseLlamaCache",
    "Llama",
    "LlamaCache",
    "LlamaDiskCache",
    "LlamaGrammar",
    "LlamaRAMCache",
    "LlamaState",
    "LlamaTokenizer",
    "LogitsProcessor",
    "LogitsProcessorList",
    "MinTokensLogitsProcessor",
    "NotSupportedError",
    "StoppingCriteria",
    "StoppingCriteriaList",
    "install",
    "llama_chat_format",
]


def __getattr__(name: str) -> Any:
    return getattr(llama_types if name.startswith(llama_types.PREFIXES) else llama_cpp, name)
