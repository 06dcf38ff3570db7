"""tare run, on a terminal."""

import json
import re

import pytest

CTRL_A, CTRL_C, CTRL_D, CTRL_S, UP = "\x01", "\x03", "\x04", "\x13", "\x1b[A"

# Raises the conversation when the user's message ends in "?", and otherwise lets it go on.
TELLING_TEMPLATE = (
    "{% set texts = messages | map(attribute='content') | list %}"
    "{% if texts[-1].endswith('?') %}{{ raise_exception('<<' ~ texts | tojson ~ '>>') }}{% endif %}"
    "{{ texts | join }}"
)


@pytest.fixture
def chat(on_terminal, model, token_of):
    """A chat whose model only ever writes Q."""

    def run(*arguments):
        only_q = ["-l", f"{token_of('Q')}+500", "-n", 3, "--chat-template", TELLING_TEMPLATE]
        terminal = on_terminal("run", "-m", model, *only_q, *arguments)
        terminal.wait_for_prompt()
        return terminal

    return run


def conversation(terminal, keys="?"):
    return json.loads(re.search("<<(.*)>>", terminal.say(keys))[1])


def test_turns_add_up_and_reuse_the_cache(chat):
    terminal = chat("-sys", "rules", "-p", "one")
    shown = terminal.say("two")
    assert "QQQ\n" in shown
    assert "cached" in shown
    assert conversation(terminal) == ["rules", "one", "QQQ", "two", "QQQ", "?"]
    terminal.press("/exit\r")
    assert terminal.status() == 0


def test_clear_keeps_only_the_system_message(chat):
    terminal = chat("-sys", "rules", "-p", "one")
    terminal.say("/clear")
    assert conversation(terminal) == ["rules", "?"]
    assert "no answer" in terminal.say("/regen")


def test_regen_replaces_the_answer_even_with_a_fixed_seed(chat, token_of):
    terminal = chat(
        "-s",
        1,
        "-n",
        24,
        "-l",
        f"{token_of('Z')}+500",
        "--temp",
        100,
        "--top-k",
        2,
        "--min-p",
        0,
        "--top-p",
        1,
    )
    terminal.say("one")
    first = conversation(terminal)
    terminal.say("/regen")
    second = conversation(terminal)
    assert len(first) == len(second) == 3
    assert first[1] != second[1]


def test_lines_can_be_edited_and_recalled(chat):
    terminal = chat()
    assert conversation(terminal, f"é🙂x\x7f?{CTRL_A}a") == ["aé🙂?"]
    assert conversation(terminal, f"{UP}?") == ["aé🙂??"]


def test_a_message_can_have_several_lines(chat):
    terminal = chat()
    terminal.say("one\\")
    assert conversation(terminal, "two?") == ["one\ntwo?"]
    assert conversation(terminal, "\x1b[200~a\r\tb\x1b[201~?") == ["a\n\tb?"]
    terminal = chat("-mli")
    terminal.say("one")
    assert conversation(terminal, "two?\\") == ["one\ntwo?"]


def test_a_mistyped_command_is_not_sent_but_a_path_is(chat):
    terminal = chat()
    assert "unknown command /exti" in terminal.say("/exti")
    assert conversation(terminal, "/etc/hosts?") == ["/etc/hosts?"]


def test_ctrl_c_stops_the_answer_and_keeps_the_chat(chat):
    terminal = chat("-n", -1, "-c", 1_000_000)
    for _ in range(2):
        terminal.press("go\r")
        terminal.read_until("Q")
        terminal.press(CTRL_C)
        assert "[stopped]" in terminal.wait_for_prompt()
    terminal.press("/clear\r")
    terminal.wait_for_prompt()
    assert conversation(terminal) == ["?"]


def test_ctrl_c_keeps_the_chat_when_the_terminal_is_not_taking_output(chat):
    terminal = chat("-n", -1, "-c", 1_000_000, "-t", 1)
    terminal.press("go\r")
    terminal.read_until("Q")
    terminal.press(CTRL_S)
    terminal.wait_until_blocked()
    terminal.press(CTRL_C)
    assert "[stopped]" in terminal.wait_for_prompt()
    terminal.press("again\r")
    terminal.read_until("Q")


@pytest.mark.parametrize(("key", "status"), [(CTRL_C, 130), (CTRL_D, 0)])
def test_leaving_at_the_prompt_restores_the_terminal(chat, key, status):
    terminal = chat()
    terminal.press(key)
    assert terminal.status() == status
    assert terminal.is_in_line_mode()


def test_ctrl_c_on_a_half_typed_line_drops_only_that_line(chat):
    terminal = chat()
    terminal.press("unfinished")
    terminal.read_until("unfinished")
    terminal.wait_until_blocked()
    terminal.press(CTRL_C)
    terminal.read_until(r"\^C")
    terminal.wait_for_prompt()
    assert conversation(terminal) == ["?"]


def test_a_full_context_is_reported_and_the_chat_goes_on(chat):
    terminal = chat("-c", 32, "-p", "one")
    assert "context is full" in terminal.say("7" * 40)
    assert conversation(terminal) == ["one", "QQQ", "?"]


def test_a_model_cannot_send_escapes_to_a_terminal(on_terminal, succeed, model, token_of):
    escape = token_of("\x1b")
    call = ["run", "-m", model, "-st", "-p", "hi", "-n", 2, "-l", f"{escape}+500"]
    assert succeed(*call) == b"\x1b\x1b\n"
    terminal = on_terminal(*call)
    assert terminal.read_until("\n") == "tare: running on the CPU\n"
    assert terminal.read_until("\n") == "\\x1b\\x1b\n"
    assert terminal.status() == 0


def test_a_file_cannot_send_escapes_to_a_terminal(on_terminal, tmp_path):
    (tmp_path / "t.jinja").write_text("a\x1b]0;title\x07\x9b2J\n", "utf-8")
    terminal = on_terminal("template", "--chat-template-file", tmp_path / "t.jinja")
    assert terminal.read_until("\n") == "a\\x1b]0;title\\x07\\x9b2J\n"
