"""`Llama`: loading, completions and chat completions."""

import importlib
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import tare

from . import _arguments, _hub, _replies
from . import llama_cpp as names
from ._arguments import NO_EMBEDDINGS, refusal
from ._context import Context
from ._formats import NamedFormat
from ._generation import (
    Answer,
    Piece,
    listed,
    make_piece,
)
from ._handler import ChatHandler, Conversation, Message
from ._hooks import (
    LogitsProcessor,
    LogitsProcessorList,
    MinTokensLogitsProcessor,
    StoppingCriteria,
    StoppingCriteriaList,
)
from ._loading import open_context, read_metadata
from ._steps import LlamaState, Steps, in_turns
from .llama_cache import BaseLlamaCache
from .llama_chat_format import LlamaChatCompletionHandler
from .llama_multimodal import GenericMTMDChatHandler, MTMDChatHandler
from .llama_tokenizer import LlamaTokenizer

__all__ = [
    "Llama",
    "LlamaState",
    "LogitsProcessor",
    "LogitsProcessorList",
    "MinTokensLogitsProcessor",
    "StoppingCriteria",
    "StoppingCriteriaList",
]

_Llama = TypeVar("_Llama", bound="Llama")
_Path = str | os.PathLike[str]

_TEMPLATE_PREFIX = "chat_template."
_UNMAPPED = (
    names.LLAMA_LOAD_MODE_NONE,
    names.LLAMA_LOAD_MODE_MLOCK,
    names.LLAMA_LOAD_MODE_DIRECT_IO,
)


class Llama(Steps):
    """A model and one conversation. Closing or dropping it frees all, the vision encoder too.

    Any further keyword that would change the result is refused. The rest tune llama.cpp, or are
    unknown to it, and are ignored.
    """

    # Node packs clear llama-cpp-python's checkpoints through these. tare's go with the tokens.
    is_hybrid = False
    _hybrid_cache_mgr = None

    def __init__(
        self,
        model_path: _Path,
        mmproj_path: _Path | None = None,
        *,
        n_ctx: int = 512,
        n_batch: int = 512,
        n_ubatch: int = 512,
        n_threads: int | None = None,
        n_threads_batch: int | None = None,
        n_gpu_layers: int | str = "auto",
        main_gpu: int = 0,
        tensor_split: Sequence[float] | None = None,
        cpu_moe: bool = False,
        n_cpu_moe: int = 0,
        type_k: int | None = None,
        type_v: int | None = None,
        use_mmap: bool = True,
        load_mode: int = names.LLAMA_LOAD_MODE_AUTO,
        vocab_only: bool = False,
        rope_freq_base: float = 0.0,
        rope_freq_scale: float = 0.0,
        seed: int = names.LLAMA_DEFAULT_SEED,
        last_n_tokens_size: int = 64,
        chat_format: str | None = None,
        chat_handler: LlamaChatCompletionHandler | None = None,
        chat_template_name: str | None = None,
        chat_handler_kwargs: Mapping[str, Any] | None = None,
        logits_all: bool = False,
        load_mtp: bool = False,  # only for speed, but callers look for it in the signature
        verbose: bool = True,
        **kwargs: Any,
    ) -> None:
        _arguments.refuse(kwargs, _arguments.REFUSED_AT_LOAD)
        self.model_path = os.fspath(model_path)
        self.metadata = read_metadata(self.model_path, vocab_only)
        _arguments.check_rotation(self.metadata, rope_freq_base, rope_freq_scale)
        if mmproj_path is not None:
            chat_handler = GenericMTMDChatHandler(
                None,
                mmproj_path,
                chat_template_name=chat_template_name,
                **chat_handler_kwargs or {},
            )
        if chat_format is None and chat_handler is None:
            chat_format = _TEMPLATE_PREFIX + (chat_template_name or "default")
        self.chat_format, self.chat_handler = chat_format, chat_handler
        self._handler()  # refuses an unknown format before the weights load
        self.verbose, self.last_n_tokens_size = verbose, last_n_tokens_size
        self.n_batch, self._keeps_all_logits = n_batch, logits_all
        self.cache: BaseLlamaCache | None = None
        self.set_seed(seed)

        architecture = self.metadata.get("general.architecture")
        n_ctx = n_ctx or int(self.metadata.get(f"{architecture}.context_length", 0))
        layers = _arguments.gpu_layers(n_gpu_layers)
        self._options = {
            "context_tokens": n_ctx,
            "batch_rows": min(n_batch, n_ubatch, n_ctx or n_batch),
            "threads": max(n_threads or 0, n_threads_batch or 0, 0),
            "device": None if layers == 0 else _arguments.device(main_gpu, tensor_split),
            "gpu_layers": layers,
            "cpu_expert_layers": _arguments.ALL_LAYERS if cpu_moe else n_cpu_moe or None,
            "key_cache": _arguments.cache_type("type_k", type_k),
            "value_cache": _arguments.cache_type("type_v", type_v),
            "copy_weights": not use_mmap or load_mode in _UNMAPPED,
            "vocabulary_only": vocab_only,
        }
        self._sight: dict[str, Any] = {}
        if isinstance(chat_handler, MTMDChatHandler) and not vocab_only:
            self._sight = chat_handler._load_options()
        self._ctx = open_context(self.model_path, self._options | self._sight)

    @classmethod
    def from_pretrained(
        cls: type[_Llama],
        repo_id: str,
        filename: str | None,
        additional_files: Sequence[str] | None = None,
        local_dir: _hub.Folder = None,
        local_dir_use_symlinks: bool | str = "auto",
        cache_dir: _hub.Folder = None,
        **kwargs: Any,
    ) -> _Llama:
        """`filename` and `additional_files` are patterns that each match one file."""
        _arguments.refuse(kwargs, _arguments.REFUSED_AT_LOAD)
        patterns = [filename, *(additional_files or ())]
        return cls(model_path=_hub.fetch(repo_id, patterns, local_dir, cache_dir), **kwargs)

    def close(self) -> None:
        if hasattr(self, "_ctx"):  # a subclass may close after a failed load
            self._ctx.close()

    def __enter__(self: _Llama) -> _Llama:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_ctx"}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)
        self._ctx = open_context(self.model_path, self._options | self._sight)

    # ---- Facts ----

    def n_ctx(self) -> int:
        return self._ctx.capacity

    def n_ctx_train(self) -> int:
        return self._ctx.model.info.trained_context_tokens

    def n_vocab(self) -> int:
        return self._ctx.model.info.vocabulary_size

    def n_embd(self) -> int:
        return self._ctx.model.info.embedding_size

    def n_layer(self) -> int:
        return self._ctx.model.info.layers

    def n_params(self) -> int:
        return self._ctx.model.info.parameters

    def token_bos(self) -> int:
        token = self._ctx.model.info.start_token
        return names.LLAMA_TOKEN_NULL if token is None else token

    def token_eos(self) -> int:
        token = self._ctx.model.info.end_token
        return names.LLAMA_TOKEN_NULL if token is None else token

    def token_nl(self) -> int:
        return self.tokenize(b"\n", add_bos=False)[-1]

    def pooling_type(self) -> int:
        return names.LLAMA_POOLING_TYPE_NONE

    # ---- Tokens ----

    def tokenize(self, text: bytes, add_bos: bool = True, special: bool = False) -> list[int]:
        return self._ctx.model.tokenize(text, add_special=add_bos, parse_special=special)

    def detokenize(
        self, tokens: Sequence[int], prev_tokens: Sequence[int] | None = None, special: bool = False
    ) -> bytes:
        data = self._ctx.model.detokenize(tokens, special=special)
        starts_a_text = len(tokens) > 0 and tokens[0] == self.token_bos()
        return data.removeprefix(b" ") if starts_a_text else data

    def tokenizer(self) -> LlamaTokenizer:
        return LlamaTokenizer(self)

    # ---- Completions ----

    def create_completion(
        self,
        prompt: str | Sequence[int],
        suffix: str | None = None,
        max_tokens: int | None = 16,
        temperature: float = 0.8,
        top_p: float = 0.95,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        logprobs: int | None = None,
        echo: bool = False,
        stop: str | Sequence[str] | None = None,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        repeat_penalty: float = 1.0,
        *,  # from here on the original and the fork have different orders
        top_k: int = 40,
        stream: bool = False,
        seed: int | None = None,
        model: str | None = None,
        **options: Any,
    ) -> Any:
        """Returns the completion, or with `stream` an iterator of its chunks."""
        options.update(suffix=suffix, typical_p=typical_p, temperature=temperature, seed=seed)
        options.update(top_k=top_k, top_p=top_p, min_p=min_p, repeat_penalty=repeat_penalty)
        options.update(frequency_penalty=frequency_penalty, presence_penalty=presence_penalty)
        sampling, answer, context = self._sampling(options), Answer(listed(stop)), self._ctx
        if isinstance(prompt, str):
            tokens = context.model.tokenize(prompt, add_special=True, parse_special=True)
        else:
            tokens = list(prompt)
        if not tokens and self.token_bos() != names.LLAMA_TOKEN_NULL:
            tokens = [self.token_bos()]
        echo = echo and not stream  # as in llama-cpp-python
        offset = 0 if echo else len(prompt)
        reply = _replies.Completion(model or self.model_path, logprobs is not None, offset)

        def write() -> Iterator[tuple[bytes, Piece]]:
            _check_room(context, tokens)
            context.read(tokens)
            yield from answer.write(context, sampling, max_tokens, logprobs)

        if stream:
            return in_turns(reply.chunks(answer, write()), context.lock)
        with context.lock:
            echoed = self._score(tokens, logprobs) if echo and logprobs is not None else []
            deque(write(), maxlen=0)
        if not isinstance(prompt, str):
            prompt = self.detokenize(tokens).decode(errors="ignore")
        return reply.whole(answer, len(tokens), prompt if echo else "", echoed)

    def __call__(self, prompt: str | Sequence[int], *args: Any, **kwargs: Any) -> Any:
        return self.create_completion(prompt, *args, **kwargs)

    def create_chat_completion(
        self,
        messages: Sequence[Message],
        functions: Sequence[Any] | None = None,
        function_call: Any = None,
        tools: Sequence[Any] | None = None,
        tool_choice: Any = None,
        temperature: float = 0.2,
        top_p: float = 0.95,
        top_k: int = 40,
        *,  # from here on the original and the fork have different orders
        min_p: float = 0.05,
        repeat_penalty: float = 1.0,
        max_tokens: int | None = None,
        stream: bool = False,
        stop: str | Sequence[str] | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> Any:
        """Returns the completion, or with `stream` an iterator of its chunks."""
        options.update(functions=functions, function_call=function_call, tools=tools)
        options.update(tool_choice=tool_choice, temperature=temperature, top_p=top_p, top_k=top_k)
        options.update(min_p=min_p, repeat_penalty=repeat_penalty, max_tokens=max_tokens)
        options.update(stream=stream, stop=stop, seed=seed)
        return self._handler()(llama=self, messages=messages, **options)

    def create_chat_completion_openai_v1(self, *args: Any, **kwargs: Any) -> Any:
        """The same, as objects of the `openai` package."""
        types = importlib.import_module("openai.types.chat")
        result = self.create_chat_completion(*args, **kwargs)
        if kwargs.get("stream"):
            return (types.ChatCompletionChunk(**chunk) for chunk in result)
        return types.ChatCompletion(**result)

    def set_cache(self, cache: BaseLlamaCache | None) -> None:
        self.cache = cache

    def embed(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise refusal("embed and create_embedding", NO_EMBEDDINGS)

    create_embedding = embed

    def _handler(self) -> LlamaChatCompletionHandler:
        if self.chat_handler is not None:
            return self.chat_handler
        if self.chat_format in (None, _TEMPLATE_PREFIX + "default"):
            return ChatHandler()
        name = str(self.chat_format)
        if name.startswith(_TEMPLATE_PREFIX):
            return ChatHandler(self._named_template(name.removeprefix(_TEMPLATE_PREFIX)))
        return NamedFormat(name)

    def _named_template(self, name: str) -> str:
        if name == "default":
            template = self._ctx.model.info.chat_template
        else:
            template = self.metadata.get(f"tokenizer.chat_template.{name}")
        if template is None:
            raise ValueError(f"{self.model_path} has no chat template named {name!r}")
        return template

    def _chat(
        self,
        conversation: Conversation,
        *,
        max_tokens: int | None = None,
        stream: bool = False,
        stop: str | Sequence[str] | None = None,
        model: str | None = None,
        logprobs: bool | None = None,
        top_logprobs: int | None = None,
        **options: Any,
    ) -> Any:
        sampling = self._sampling(options)
        context = self._context_for(conversation)
        template = conversation.template
        if conversation.opening:
            # Jinja drops a template's last newline, which would no longer be last.
            template = (template or self._named_template("default")).removesuffix("\n")
            template += conversation.opening
        wording: dict[str, Any] = {"template": template, "variables": conversation.variables}
        wording["tools"] = conversation.tools
        try:
            tokens = context.model.tokenize_chat(conversation.messages, **wording)
        except tare.TemplateError as error:
            raise ValueError(str(error)) from error
        answer = Answer([*listed(stop), *conversation.stops], conversation.stop_tokens)
        count = (top_logprobs or 0) if logprobs else None
        reply = _replies.ChatCompletion(model or self.model_path, count is not None)

        def write() -> Iterator[tuple[bytes, Piece]]:
            _check_room(context, tokens)
            if conversation.has_images:
                context.read_with_images(tokens, conversation.messages, **wording)
            else:
                context.read(tokens)
            yield from answer.write(context, sampling, max_tokens, count)

        if stream:
            return in_turns(reply.chunks(answer, write()), context.lock)
        with context.lock:
            deque(write(), maxlen=0)
        return reply.whole(answer, len(tokens))

    def _context_for(self, conversation: Conversation) -> Context:
        """The encoder belongs to the model, so a vision handler that came later loads both anew."""
        sight = conversation.load_options
        if (
            conversation.has_images
            and sight not in ({}, self._sight)
            and not self._ctx.model.closed
        ):
            self._ctx.close()
            try:
                self._ctx = open_context(self.model_path, self._options | sight)
            except ValueError:
                self._ctx = open_context(self.model_path, self._options | self._sight)
                raise
            self._sight = sight
        return self._ctx

    def _score(self, tokens: Sequence[int], count: int) -> list[Piece]:
        """The prompt's pieces. Nothing predicts the first, and a start token is not shown."""
        context = self._ctx
        _check_room(context, tokens)
        pieces = [make_piece(context.model, tokens[0], None, None)]
        for logits, token in zip(context.replay(tokens[:-1]), tokens[1:], strict=True):
            pieces.append(make_piece(context.model, token, logits, count))
        if tokens[0] == self.token_bos():
            return [Piece(piece.data) for piece in pieces[1:2]] + pieces[2:]
        return pieces


def _check_room(context: Context, tokens: Sequence[int]) -> None:
    if not context.capacity:
        raise ValueError("this Llama was loaded with vocab_only, and can only tokenize")
    if len(tokens) >= context.capacity:
        raise tare.ContextFullError(
            f"Requested tokens ({len(tokens)}) exceed context window of {context.capacity}"
        )
