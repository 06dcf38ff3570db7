"""A made-up byte-level BPE vocabulary of any size, with ChatML's control tokens."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from string import ascii_lowercase

END_OF_TEXT, TURN_START, TURN_END = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
CONTROL_TOKENS = (END_OF_TEXT, TURN_START, TURN_END)
# By their keys in config.json.
VISION_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}

CHAT_TEMPLATE = """\
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n' }}
{%- endif %}
"""

VISION_CHAT_TEMPLATE = """\
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\\n' }}
    {%- if message.content is string %}
        {{- message.content }}
    {%- else %}
        {%- for part in message.content %}
            {%- if part.type in ('image', 'video') %}
                {{- '<|vision_start|><|' + part.type + '_pad|><|vision_end|>' }}
            {%- else %}
                {{- part.text }}
            {%- endif %}
        {%- endfor %}
    {%- endif %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n' }}
{%- endif %}
"""

SPACE = "\u0120"
LONGEST_TOKEN = 12
COMMON_WORDS = (
    "user assistant system Hello _the _of _and _to _in _is _it _you _that _was _for _on _are "
    "_with _as _they _be _at _have _this _from _or _by _not _what _all _we _when _can _there "
    "_which _how _world _sky _blue _why _about _other _time"
)


@dataclass(frozen=True)
class Vocabulary:
    ordinary: tuple[str, ...]  # the control tokens follow these
    merges: tuple[tuple[str, str], ...]
    controls: tuple[str, ...]
    chat_template: str

    def control_id(self, token: str) -> int:
        return len(self.ordinary) + self.controls.index(token)


def _byte_tokens() -> list[str]:
    """Visible bytes stand for themselves, and the other 68 for U+0100 onwards."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    return [chr(code) for code in (*visible, *range(256, 512 - len(visible)))]


def _candidate_merges() -> Iterator[tuple[str, str]]:
    """Common words, then all pairs of letters, then random joins without end."""
    for word in COMMON_WORDS.replace("_", SPACE).split():
        yield from ((word[:end], word[end]) for end in range(1, len(word)))
    pairs = list(product(SPACE + ascii_lowercase, ascii_lowercase))
    yield from pairs
    starts = [left + right for left, right in pairs]
    endings = [*ascii_lowercase, *(token for token in starts if SPACE not in token)]
    generator = random.Random(0)
    while True:
        left, right = generator.choice(starts), generator.choice(endings)
        if len(left + right) <= LONGEST_TOKEN:
            starts.append(left + right)
            yield left, right


@cache
def make_vocabulary(size: int, *, vision: bool = False) -> Vocabulary:
    """`size` counts the control tokens too."""
    controls = (*CONTROL_TOKENS, *VISION_TOKENS.values()) if vision else CONTROL_TOKENS
    tokens = _byte_tokens()
    merges: dict[str, tuple[str, str]] = {}
    candidates = _candidate_merges()
    while len(tokens) + len(merges) + len(controls) < size:
        left, right = next(candidates)
        merges.setdefault(left + right, (left, right))
    template = VISION_CHAT_TEMPLATE if vision else CHAT_TEMPLATE
    return Vocabulary((*tokens, *merges), tuple(merges.values()), controls, template)
