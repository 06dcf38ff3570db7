"""A chat template sees a message's fields as it does in transformers."""

import shutil

from transformers import AutoTokenizer

FIELDS = [
    {"tool_calls": None, "name": "a", "nested": {"kept": None}},
    {"reasoning_content": "a"},
    {"thinking": "b"},
    {"reasoning": "c"},
    {"reasoning_content": None, "thinking": None, "reasoning": "c"},
    {"reasoning": "c", "thinking": "b", "reasoning_content": "a"},
    {"reasoning": "c", "thinking": ""},
    {"reasoning": None},
]


def test_null_fields_are_dropped_and_reasoning_is_aliased(library, models, tmp_path):
    folder = shutil.copytree(models / "tiny-qwen2", tmp_path / "model")
    (folder / "chat_template.jinja").write_text("{{ messages | tojson(sort_keys=true) }}")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    messages = [{"role": "assistant", "content": "Hi"} | fields for fields in FIELDS]
    expected = tokenizer.apply_chat_template(messages, tokenize=False)
    assert expected.count("reasoning_content") == 6
    assert tokenizer.decode(library.chat_tokens(folder, messages)) == expected
