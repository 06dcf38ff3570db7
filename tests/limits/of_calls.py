"""The limits on what a call of the library is given."""

import ctypes
import json
from ctypes import c_double, c_int32, c_size_t, c_void_p

import numpy as np
import tare
from limits.collisions import colliding, slot_of
from limits.edges import KIB, MIB, Refused, edge
from limits.of_files import load_vocabulary
from support.libtare import structs
from tare import _library


def call(name, *arguments):
    """For what the bindings do not offer, or would check or copy first."""
    function = ctypes.CDLL(_library.lib._name)[f"tare_{name}"]
    function.restype, error = c_void_p, structs.Error()
    passed = [ctypes.byref(a) if isinstance(a, ctypes.Structure) else a for a in arguments]
    result = function(*passed, ctypes.byref(error))
    if error.status:
        raise Refused(error.message.decode())
    return c_void_p(result)


def filled(struct, **fields):
    for name, value in fields.items():
        setattr(struct, name, value)
    return struct


def runtime(**fields):
    return call("runtime_open", filled(structs.RuntimeOptions(), **{"threads": 1} | fields))


def bare_model(place, name="tiny-qwen3vl", **fields):
    options = filled(structs.ModelOptions(), device=b"cpu", **fields)
    return call("model_load", runtime(), bytes(place.models / name), options)


# ---- Runtimes, sessions and steps ----

ROW = "Runtimes, sessions and steps/"
# The cap counts the 8 MiB that each stack reserves.
edge(ROW + "Threads", 1024, full=True, memory_bytes=9 * KIB * MIB)(
    lambda place, n: place.model(threads=n).complete([1], max_tokens=1)
)
edge("GPUs/Bytes in the path", 1023)(lambda _, size: runtime(worker_path=b"x" * size))


def option_edge(row, limit, name):
    @edge(row, limit)
    def option(place, value):
        options = filled(structs.ModelOptions(), device=b"cpu", **{name: value})
        call("model_plan", runtime(), bytes(place.models / "tiny-qwen35"), options, structs.Plan())


option_edge(ROW + "Tokens of context", 1 << 24, "context_tokens")
option_edge(ROW + "`batch_rows`", 65536, "batch_rows")
option_edge(ROW + "`batch_rows`", 65536, "logit_rows")
option_edge(ROW + "Sessions", 65536, "sessions")
option_edge(ROW + "Checkpoints", 32, "checkpoints")
option_edge("Images/`image_min_tokens`", 131072, "image_min_tokens")
option_edge("Images/`image_min_tokens`", 131072, "image_max_tokens")


@edge(ROW + "A rotary", 1 << 30)
def position(place, value):
    model, axes = bare_model(place), (c_int32 * 3)(0, 0, value)
    row = structs.Row(call("session_open", model, None), position=ctypes.addressof(axes))
    call("step", model, row, c_size_t(1))


@edge(ROW + "The note", 64 * MIB, full=True)
def note(place, size):
    session = place.model().session()
    assert len(session.restore(session.to_bytes(note=bytes(size)))) == size


# ---- Images. Measuring reads no pixels. ----


def measure(place, width=32, height=32, most_tokens=0, **fields):
    image = filled(structs.Image(width=width, height=height), **fields)
    call(
        "image_measure", bare_model(place, image_max_tokens=most_tokens), image, structs.ImageGrid()
    )


edge("Images/Pixels of an", 1 << 28, step=1 << 14)(lambda p, n: measure(p, 1 << 14, n >> 14))
edge("Images/Pixels on a side", 131072)(lambda place, side: measure(place, side, 1024))
edge("Images/Frames", 65536)(lambda place, count: measure(place, frames=count))
edge("Images/The time", 10**9, "time")(lambda p, s: measure(p, frames=1, seconds=(c_double * 1)(s)))


@edge("Images/Tokens of one video", 1 << 24, step=1024)
def video_tokens(place, count):
    measure(place, 1024, 1024, 1024, frames=2 * count // 1024, resized=True)


@edge("Images/Images and pairs", 65536, full=True)
def sights(place, count):
    images = (structs.Image * count)(*[structs.Image(width=32, height=32)] * count)
    message = structs.Message(b"user", b"", None, images, count)
    arguments = message, c_size_t(1), None, None, c_size_t(0), (c_size_t * 1)()
    call("chat_tokenize", bare_model(place, image_min_tokens=1), *arguments)


# ---- Generated pictures. A plan checks all that generating does. ----


def plan_picture(place, prompt="", **options):
    with tare.Diffuser(place.models / "z-image-tiny" / "diffusers") as diffuser:
        diffuser.plan(prompt, **{"width": 16, "height": 16} | options)


def lora(place):
    return place.models / "z-image-tiny" / "loras" / "split.safetensors"


ROW = "Generated pictures/"
edge(ROW + "Pixels", 8192, step=16)(lambda place, side: plan_picture(place, width=side))
edge(ROW + "Steps", 1000)(lambda place, steps: plan_picture(place, steps=steps))
edge(ROW + "Guidance", 1000)(lambda place, factor: plan_picture(place, guidance=factor))
edge(ROW + "Guidance", 1000)(lambda place, factor: plan_picture(place, shift=factor))
edge(ROW + "Guidance", 1000)(lambda p, factor: plan_picture(p, loras=[(lora(p), -factor)]))
edge(ROW + "LoRAs", 32)(lambda place, count: plan_picture(place, loras=[(lora(place), 1)] * count))


@edge(ROW + "Tokens", 512)
def prompt_tokens(place, count):
    with place.model() as model:
        around = len(model.tokenize_chat(""))
    plan_picture(place, "7" * (count - around))


@edge(ROW + "LoRAs", 4096, full=True)
def lora_rank(place, rank):
    from safetensors.numpy import save_file

    layer = "transformer.layers.0.attention.to_q.lora_"
    halves = {"A": (rank, 96), "B": (96, rank)}
    tensors = {f"{layer}{half}.weight": np.zeros(halves[half], np.float32) for half in halves}
    save_file(tensors, place.folder / "lora.safetensors")
    plan_picture(place, loras=[(place.folder / "lora.safetensors", 1)])


# ---- Chat and sampling ----

SINK = ctypes.CFUNCTYPE(ctypes.c_bool, c_void_p, c_void_p, c_size_t)(lambda *_: True)


def render(source, variables="{}"):
    call("template_render", runtime(), source.encode(), variables.encode(), SINK, None)


def count_prompt(place, count, text):
    messages = (structs.Message * count)(*[structs.Message(b"user", text)] * count)
    options = filled(structs.ChatOptions(), chat_template=b"{{ messages | length }}")
    arguments = messages, c_size_t(count), options, None, c_size_t(0), (c_size_t * 1)()
    call("chat_tokenize", bare_model(place), *arguments)


def open_sampler(place, vocabulary_size=8, **fields):
    sampling = filled(structs.Sampling(), top_p=1, repeat_penalty=2, **fields)
    call("sampler_open", runtime(), vocabulary_size, sampling)


def with_dry(place, **options):
    tare.Sampler(place.model(), dry_multiplier=1, **options)


ROW = "Chat and sampling/"
edge(ROW + "Messages", 1 << 20, full=True)(lambda place, count: count_prompt(place, count, b""))
edge(ROW + "A JSON text", 256 * MIB, full=True)(lambda p, size: count_prompt(p, 1, b"a" * size))
edge(ROW + "A JSON text", 256 * MIB, full=True)(lambda _, size: render("", "{}".ljust(size)))
edge(ROW + "Values", 1 << 23, full=True)(lambda _, n: render("", json.dumps({"": [0] * (n - 3)})))
edge(ROW + "Nesting", 128)(lambda _, depth: render("", '{"":' * depth + "0" + "}" * depth))
edge(ROW + "Stop strings", 256)(lambda p, n: p.model().complete([1], max_tokens=1, stop=["x"] * n))
edge(ROW + "One stop", 4 * KIB)(lambda p, n: p.model().complete([1], max_tokens=1, stop=["x" * n]))
edge(ROW + "Likeliest", 256)(lambda place, n: place.model().complete([1], max_tokens=1, logprobs=n))
edge(ROW + "A sampler's", 1 << 24, full=True)(open_sampler)
edge(ROW + "Tokens that pen", 1 << 24, full=True)(lambda p, n: open_sampler(p, penalty_tokens=n))
edge(ROW + "Tokens that DRY", 1 << 24, full=True)(lambda p, n: with_dry(p, dry_penalty_tokens=n))
edge(ROW + "DRY's", 64)(lambda place, count: with_dry(place, dry_sequence_breakers=["a"] * count))
edge(ROW + "One breaker", 40)(lambda p, size: with_dry(p, dry_sequence_breakers=["a" * size]))


@edge(ROW + "Logit biases", 1 << 24, full=True)
def biases(place, count):
    open_sampler(place, biases=(structs.LogitBias * count)(), bias_count=count)


# ---- Grammars and schemas, in a lone sampler, which no plan bounds ----


def constrain(place, grammar=None, **schema):
    sampler = tare.Sampler(place.model(vocabulary_only=True))
    sampler.constrain(**{"grammar": grammar} if grammar else {"json_schema": schema})
    sampler.draw(np.zeros(387))


def chain(depth):
    links = {str(i): {"$ref": f"#/$defs/{i + 1}"} for i in range(1, depth)}
    return {"$ref": "#/$defs/1", "$defs": links | {str(depth): {"type": "null"}}}


ROW = "Grammars and schemas/"
edge(ROW + "The text", 4 * MIB)(lambda place, size: constrain(place, 'root ::= "a"'.ljust(size)))
edge(ROW + "Nesting", 128)(lambda p, n: constrain(p, "root ::= " + "(" * n + '"a"' + ")" * n))
edge(ROW + "Nesting", 128)(lambda place, n: constrain(place, pattern="(" * n + "a" + ")" * n))
edge(ROW + "A count", 10**9)(lambda place, count: constrain(place, f'root ::= "a"{{{count}}}'))
edge(ROW + "Lookaheads", 32)(lambda place, count: constrain(place, pattern="^" + "(?!a)" * count))
edge(ROW + "Depth", 64, "circle")(lambda place, depth: constrain(place, **chain(depth)))
edge(ROW + "Magnitude", 2.0**63 - 1024, r"2\^63", 1024)(lambda place, x: constrain(place, const=x))


@edge(ROW + "Schemas that", 64)
def terms(place, count):
    constrain(place, allOf=[{"minimum": i} for i in range(count)])


@edge(ROW + "Nodes", 524288 - 16, "524288", step=16, full=True)
def edges(place, count):
    """A few go to the rule itself."""
    constrain(place, f'root ::= "{"a" * count}"')


@edge(ROW + "Ways", 65536, full=True)
def places(place, count):
    sampler = tare.Sampler(model := place.model(vocabulary_only=True))
    sampler.constrain(grammar="root ::= " + "|".join(['"ab"'] * count))
    sampler.accept(model.tokenize("a"))


@edge(ROW + "Calls", 512 * 512, "262144 calls")
def calls(place, count):
    """Each last act of `a` makes a call for each caller of `a`."""
    callers = ['a "x"'] * 512 + ['b "x"'] * (count - 512 * 512)
    constrain(
        place, f'root ::= {"|".join(callers)}\na ::= {"|".join("b" * 512)}\nb ::= "b" | "c" b'
    )


@edge(ROW + "Parts that hash", 1024, "1024 of its parts hash alike")
def alike_rules(place, count):
    """They fill the slots after the root's."""
    names = ["root", *colliding(count, slot_of("root") + 1)]
    constrain(place, "\n".join(f'{name} ::= "a"' for name in names))


@edge(ROW + "Steps", 49_500, "too large.* 50000000 steps", step=500, full=True)
def compile_steps(place, thousands):
    """Looking up a token's spelling takes 1,000, and a few go to its edge."""
    constrain(place, "root ::= " + "<|im_start|>" * thousands)


@edge(ROW + "Steps", 49_500, "too ambiguous.* 50000000 steps", step=500, full=True)
def match_steps(place, thousands):
    """Allowing a range takes a step for each 8 tokens."""
    load_vocabulary(place, [f"_{i:x}" for i in range(8001 - 256)])
    sampler = tare.Sampler(tare.Model(place.folder, vocabulary_only=True))
    sampler.constrain(grammar="root ::= " + "|".join(["<[0-8000]>"] * thousands))
    sampler.draw(np.zeros(8001))


@edge(ROW + "A table", 16 * MIB - 100, "16 MiB", step=200, full=True)
def table(place, size):
    """Each open bracket takes 20 bytes in the table of stacks."""
    sampler = tare.Sampler(model := place.model(vocabulary_only=True))
    sampler.constrain(grammar='root ::= "(" root ")" | "a"')
    sampler.accept(model.tokenize("(") * (size // 20))


# ---- Chat templates ----

ROW = "Chat templates/"
edge(ROW + "The template", 4 * MIB, "4 MiB")(lambda _, size: render("a" * size))
edge(ROW + "The output", 256 * MIB, "256 MiB", full=True)(
    lambda _, n: render(f"{{{{ 'a' * {n} }}}}")
)
edge(ROW + "Items", 100000)(lambda _, count: render(f"{{{{ range({count}) | length }}}}"))
edge(ROW + "Precision", 100)(lambda _, digits: render(f"{{{{ '%.{digits}f' % 1e308 }}}}"))


@edge(ROW + "Depth", 98, "400", step=2)
def brackets(_, depth):
    render("{{" + "(" * depth + "1" + ")" * depth + "}}")


@edge(ROW + "Working memory", 1000, "1024 MiB", step=50, full=True)
def working_memory(_, count):
    render("".join(f"{{% set a{i} = 'a' * {MIB} %}}" for i in range(count)))


@edge(ROW + "Steps", 190, "200000000", step=20, full=True)
def steps(_, millions):
    """A search takes a step for each 128 bytes."""
    loops = f"{{% for _ in range({millions}) %}}{{% for _ in range(1000) %}}"
    render("{% set a = 'a' * 128000 %}" + loops + "{{ 'b' in a }}{% endfor %}{% endfor %}")
