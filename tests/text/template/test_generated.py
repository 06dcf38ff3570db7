"""Seeded random templates render as they do in transformers."""

import random

import pytest

VARIABLES = {
    "s": " a<b, Éa ß\n\n😀 it's ",
    "t": "a",
    "e": "",
    "num": "12",
    "i": 2,
    "k": -3,
    "z": 0,
    "f": 2.5,
    "yes": True,
    "nil": None,
    "xs": [3, 1, 2, 1],
    "ws": ["b", "A", "a<", ""],
    "d": {"b": 1, "a": "x", "C": [1.0, None]},
    "ds": [{"a": 2, "b": "x"}, {"a": 1}],
}
ATOMS = [*VARIABLES, "s", "t", "i", "missing"]

# Each @ is an operand. A filter that gives a generator is drained at once, since tare is eager.
FORMS = """
@ + @; @ - @; @ * i; @ / @; @ // @; k % @; f % @; -@; @ ~ @; @ == @; @ != @; @ < @; @ >= @ > @
@ in @; @ not in @; @ and @; @ or @; not @; @ if @ else @; @ if @; [@, @]; (@, @); {t: @, i: @}
@[@]; @.a; @[i:]; @[:k]; @[::k]; s[@:@]; xs[@:@:@]; @|length; @|string; @|list; @|first; @|last
@|trim; @|upper; @|lower; @|title; @|capitalize; @|int; @|float; @|abs; @|round; @|round(i); @|safe
@|e; @|tojson; @|tojson(@, i); @|tojson(sort_keys=@); @|default(@); @|default(@, true); @|join(@)
@|sort; @|min; @|max; @|sum; @|unique|list; @|reverse|list; @|items|list; @|dictsort; @|wordcount
@|select|list; @|reject('string')|list; @|selectattr('a', 'eq', @)|list; @|map('string')|list
@|map(attribute='a')|list; @|replace(@, @); @|indent(i); @|batch(i)|list; @|center(9)
@ is defined; @ is none; @ is string; @ is number; @ is mapping; @ is iterable; @ is sequence
@ is boolean; @ is integer; @ is lower; @ is true; @ is escaped; @.strip(); s.strip(@); @.split()
@.split(@); s.rsplit(@, @); @.startswith(@); s.endswith(@, @); s.find(@, @); s.rfind(@); s.count(@)
@.replace(t, s); @.title(); @.splitlines(); s.partition(@); t.join(@); @.get(@); @.items()|list
'%s|%4s' % (@, @); '%d' % @; '%.1f' % @; '{}|{!r}'.format(@, @); range(@)|list; dict(a=@)
"""
FORMS = [form.strip() for form in FORMS.replace("\n", ";").split(";") if form.strip()]


def fill(form, make):
    first, *rest = form.split("@")
    return first + "".join(make() + piece for piece in rest)


def expression(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(ATOMS)
    return "(" + fill(rng.choice(FORMS), lambda: expression(rng, depth - 1)) + ")"


def statements(rng, depth, in_loop=False):
    def tag(words):
        return "{%" + rng.choice(["", "", "-", "+"]) + f" {words} " + rng.choice("  -+") + "%}"

    def block(opening, closing, loops=in_loop, middle=None):
        text = tag(opening) + statements(rng, depth - 1, loops)
        if middle and rng.random() < 0.5:
            text += tag(middle) + statements(rng, depth - 1, in_loop)
        return text + tag(closing)

    def name():
        return rng.choice(["i", "t", "z", "v", "w"])

    simple = [
        lambda: rng.choice([" ", "\n", "\n  ", "x", "\t\n", "y \n", "{# c #}", " {#- c -#} "]),
        lambda: "{{ " + name() + rng.choice([" }}", " -}}"]),
        lambda: "{{- ns.a }}",
        lambda: tag(f"set {name()} = {name()} ~ {rng.randrange(9)}"),
        lambda: tag(f"set {name()} = {rng.randrange(3)}"),
        lambda: tag(f"set ns.a = {name()}"),
        lambda: "{{ loop.index }}{{ loop.last }}" if in_loop else "\n",
        lambda: tag(rng.choice(["break", "continue"])) if in_loop else " ",
    ]
    nested = [
        lambda: block(f"if {name()}", "endif", middle=rng.choice(["else", f"elif {name()}"])),
        lambda: block(f"for {name()} in [0, 1] if {name()}", "endfor", True, "else"),
        lambda: block(f"for {name()} in ws", "endfor", True),
        lambda: block(f"set {name()}", "endset"),
        lambda: block(f"with {name()} = {name()}", "endwith"),
        lambda: block("filter upper", "endfilter"),
        lambda: block("generation", "endgeneration", False),
        lambda: block(f"macro m{depth}({name()}=5)", "endmacro", False) + f"{{{{ m{depth}() }}}}",
    ]
    return "".join(rng.choice(simple + nested * (depth > 0))() for _ in range(rng.randrange(5)))


SIZES = [1, pytest.param(5, marks=pytest.mark.full)]


@pytest.mark.parametrize("size", SIZES)
def test_random_expressions_match(compare, size):
    rng = random.Random(size)
    sources = ["{{ [" + expression(rng, rng.randint(1, 3)) + "] }}" for _ in range(2000 * size)]
    assert compare((source, VARIABLES) for source in sources) > len(sources) / 3


@pytest.mark.parametrize("size", SIZES)
def test_random_statements_match(compare, size):
    rng = random.Random(size)
    sources = ["{% set ns = namespace() %}" + statements(rng, 3) for _ in range(300 * size)]
    assert compare((source, VARIABLES) for source in sources) > len(sources) * 0.9


@pytest.mark.parametrize("size", SIZES)
def test_guards_change_nothing_but_themselves(render, size):
    rng = random.Random(size)
    guarded = VARIABLES | {"s": VARIABLES["s"].replace("<", "<\ue0ff").replace("É", "É\ue0ff")}
    for _ in range(4000 * size):
        source = "{{ " + expression(rng, 2) + " }}"
        plain, other = render(source, VARIABLES), render(source, guarded)
        assert other.status == plain.status, source
        assert plain.status != "ok" or other.text.replace("\ue0ff", "") == plain.text, source
