"""Published chat templates render conversations as they do in transformers."""

import json
import os
from pathlib import Path

import pytest

PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": 'A name, as in "Zürich" <CH>'},
        "unit": {"type": "string", "enum": ["°C", "°F"], "default": "°C", "description": "Scale"},
        "days": {"type": "array", "items": {"type": "integer"}, "description": "Offsets"},
        "area": {
            "type": "object",
            "description": "Where",
            "properties": {"radius": {"type": "number", "minimum": 0.5, "nullable": True}},
            "required": ["radius"],
        },
    },
    "required": ["city"],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": about, "parameters": schema}}
    for name, about, schema in [
        ("weather", "Today's weather & more", PARAMETERS),
        ("now", "The time", {"type": "object", "properties": {}}),
    ]
]
ARGUMENTS = {"city": "Zürich\n", "days": [0, 1], "area": {"radius": 1.0}, "x": None, "y": True}


def message(role, content, **more):
    return {"role": role, "content": content, **more}


def calls(arguments, count, content="", **more):
    function = {"name": "weather", "arguments": arguments}
    made = [{"id": f"call0000{i}", "type": "function", "function": function} for i in range(count)]
    results = [message("tool", '{"t": 3}', tool_call_id=c["id"], name="weather") for c in made]
    return [message("assistant", content, tool_calls=made, **more), *results]


def conversations():
    system, user = message("system", "Be brief.\n"), message("user", " Héllo <b> 😀\n")
    answer, text = message("assistant", "Hi. "), {"type": "text", "text": "What is it?"}
    thought = {"reasoning_content": "\nHmm.\n", "thinking": "Hmm."}
    chats = [
        [],
        [user],
        [user, user],
        [system, user, answer],
        [system, user, answer, user],
        [message("developer", "Rules."), user],
        [user, message("assistant", "<think>\nHmm.\n</think>\n\nYes."), user],
        [user, message("assistant", "Yes.", **thought), user, answer | thought],
        [message("system", [text]), message("user", [text, text]), message("assistant", [text])],
        [message("user", [{"type": "image", "image": "a.png"}, text, {"type": "video"}])],
        [message("user", [text | {"source_lang_code": "en", "target_lang_code": "de-DE"}])],
        [system, user, *calls(ARGUMENTS, 1), answer, user],
        [user, *calls(ARGUMENTS, 2, "Let me look.", **thought)],
        [user, *calls(json.dumps(ARGUMENTS), 1, None)],
    ]
    options = [
        {"add_generation_prompt": True},
        {"add_generation_prompt": False, "tools": None, "documents": None},
        {"add_generation_prompt": True, "tools": TOOLS, "enable_thinking": False},
        {"tools": TOOLS, "enable_thinking": True, "thinking": True, "reasoning_effort": "high"},
        {"documents": [{"title": "A", "text": "B"}], "builtin_tools": ["browser", "python"]},
        {"functions": json.dumps(TOOLS), "datetime": "1 May 2025", "date_string": "1 May 2025"},
    ]
    tokens = {"bos_token": "<s>", "eos_token": "</s>"}
    return [{"messages": chat, **tokens, **more} for chat in chats for more in options]


def test_a_folder_of_templates_matches(compare):
    if "TARE_TEMPLATES" not in os.environ:
        pytest.skip("set TARE_TEMPLATES to a folder of published .jinja chat templates")
    paths = sorted(Path(os.environ["TARE_TEMPLATES"]).glob("*.jinja"))
    assert paths
    for path in paths:
        source = path.read_bytes().decode()
        print(path.name, "renders", compare((source, chat) for chat in conversations()))


def test_the_real_models_template_matches(compare, real_model):
    source = json.loads((real_model / "tokenizer_config.json").read_bytes())["chat_template"]
    assert compare((source, chat) for chat in conversations()) > 30
