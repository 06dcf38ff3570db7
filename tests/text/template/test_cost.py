"""Cost follows the size of the job, and a runaway template meets a limit."""

import pytest

MIB = 1 << 20
CHAT = (
    "{% for m in messages %}"
    "{{ '<' + m.role + '>' + m.content.split('</think>')[-1]|trim + '\n' }}{% endfor %}"
)


def accumulate(start, step):
    return (
        f"{{% set ns = namespace(out={start}) %}}{{% for m in messages %}}"
        f"{{% set ns.out = {step} %}}{{% endfor %}}{{{{ ns.out|length }}}}"
    )


def test_a_small_chat_takes_little_memory(render):
    result = render(CHAT, {"messages": [{"role": "user", "content": "Hi"}]})
    assert result.text == "<user>Hi\n"
    assert result.peak_bytes <= 256 * 1024


@pytest.mark.parametrize(
    ("start", "step", "each"),
    [
        ("''", "ns.out + m.content + '\n'", 101),
        ("''", "m.content ~ ns.out", 100),
        ("''", "'(' + ns.out + m.content + ')'", 102),
        ("''", "ns.out ~ m.content if ns.out|length >= 0 and ns.out[-1:] != '!'", 100),
        ("[]", "ns.out + [m]", 1),
        ("[]", "ns.out + messages[loop.index0:][:1]", 1),
    ],
)
def test_accumulating_a_long_conversation_is_linear(render, start, step, each):
    messages = [{"role": "user", "content": "é" * 100}] * 10_000
    result = render(accumulate(start, step), {"messages": messages})
    assert result.text == str(each * len(messages))
    assert result.peak_bytes < 24 * MIB


def test_a_huge_message_is_copied_only_a_few_times(render):
    content = "wörd " * (10 * MIB // 6)
    result = render(CHAT, {"messages": [{"role": "user", "content": content}]})
    assert result.text == f"<user>{content.strip()}\n"
    assert result.peak_bytes < 48 * MIB


def test_walking_a_string_or_dict_by_index_is_linear(render):
    source = (
        "{% for i in range(s|length) %}{{ s[i] if s|length }}{% endfor %}"
        "{% for k in d %}{{ d[k] }}{% endfor %}"
    )
    variables = {"s": "aé" * 50_000, "d": {str(i): 1 for i in range(100_000)}}
    assert render(source, variables).text == variables["s"] + "1" * 100_000


def doubled(start, step, ending=""):
    return (
        f"{{% set ns = namespace(v={start}) %}}{{% for i in range(60) %}}"
        f"{{% set ns.v = {step} %}}{{% endfor %}}{ending}"
    )


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        ("{{ 'ab' * 10 ** 12 }}", "MiB of text"),
        ("{{ [1] * 10 ** 18 }}", "MiB of working memory"),
        ("{% set s = 'a' * 10 ** 6 %}{{ (s ~ 'b') in s * 2 }}", "steps"),
        pytest.param(doubled("'a'", "ns.v ~ ns.v"), "working memory", marks=pytest.mark.full),
        pytest.param(doubled("1", "[ns.v, ns.v]", "{{ ns.v }}"), "of", marks=pytest.mark.full),
        pytest.param(
            doubled("1", "(ns.v, ns.v)", "{{ {ns.v: 1} }}"), "steps", marks=pytest.mark.full
        ),
        pytest.param(
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "steps",
            marks=pytest.mark.full,
        ),
    ],
)
def test_a_runaway_template_meets_a_limit(render, source, limit):
    result = render(source)
    assert result.status == "limit"
    assert limit in result.text


def test_an_oversized_template_is_refused(render):
    assert render("a" * 4 * MIB).status == "ok"
    assert render("a" * (4 * MIB + 1)).status == "limit"
