"""The sampler, against a plain computation that sorts every logit."""

import subprocess

import numpy as np
import pytest

DRAWS = 300
OFF = {
    "temperature": 1.0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "repeat": 1.0,
    "presence": 0.0,
    "frequency": 0.0,
    "window": 64,
}
PENALTIES = {"repeat": 1.3, "presence": 0.4, "frequency": 0.2}


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def distribution(logits, s, history, biases):
    logits = logits.astype(np.float64)
    for token, bias in biases:
        logits[token] += bias
    seen = history if s["window"] < 0 else history[len(history) - s["window"] :]
    for token in set(seen):
        logits[token] *= 1 / s["repeat"] if logits[token] > 0 else s["repeat"]
        logits[token] -= seen.count(token) * s["frequency"] + s["presence"]
    kept = np.argsort(-logits, kind="stable")[: s["top_k"] or None]
    if s["top_p"] < 1:
        kept = kept[: np.searchsorted(softmax(logits[kept]).cumsum(), s["top_p"]) + 1]
    kept = kept[np.exp(logits[kept] - logits.max()) >= s["min_p"]]
    result = np.zeros(len(logits))
    result[kept] = softmax(logits[kept] / s["temperature"])
    return result


def first_random(seeds):
    """The first output of SplitMix64, in [0, 1)."""
    z = seeds + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (z ^ (z >> np.uint64(31))) / 2.0**64


def make_logits(shape):
    rng = np.random.default_rng(1)
    return {
        "few": rng.normal(0, 2, 70),
        "spread": rng.normal(0, 3, 9001),
        "flat": rng.normal(-5, 0.1, 5003),
        "tied": rng.integers(-3, 1, 9001),
        "rising": np.linspace(-20, 20, 9001),
    }[shape].astype(np.float32)


@pytest.mark.parametrize("shape", ["few", "spread", "flat", "tied", "rising"])
@pytest.mark.parametrize(
    "changes",
    [
        {"temperature": 0.7},
        {"temperature": 0.8, "top_k": 40, "top_p": 0.951, "min_p": 0.05},
        {"temperature": 50, "top_k": 7},
        {"temperature": 50, "top_k": 3000, "top_p": 0.9},
        {"temperature": 50, "top_p": 0.6},
        {"temperature": 50, "min_p": 0.1},
        {"top_p": 0.0},
        {"top_k": 20, **PENALTIES},
        {"top_k": 20, "window": -1, **PENALTIES},
        {"top_k": 20, "window": 0, **PENALTIES},
    ],
    ids=str,
)
def test_draws_follow_the_distribution(build_dir, shape, changes):
    """Each draw must be the token that its seed's random number selects, up to float rounding."""
    settings, logits = OFF | changes, make_logits(shape)
    likeliest = np.argsort(-logits, kind="stable")[:30].tolist()
    history = np.random.default_rng(2).choice(likeliest, 100).tolist()
    biases = [(likeliest[0], -np.inf), (likeliest[9], 0.5), (likeliest[9], 0.25), (69, -1.0)]
    arguments = [DRAWS, *settings.values(), *history, *(f"{t}={b}" for t, b in biases)]
    done = subprocess.run(
        [build_dir / "tests" / "text_sample", *map(str, arguments)],
        input=logits.tobytes(),
        capture_output=True,
        check=True,
    )
    tokens = np.array(done.stdout.split(), dtype=int)

    expected = distribution(logits, settings, history, biases)
    upper = expected.cumsum()[tokens]
    numbers = first_random(np.arange(DRAWS, dtype=np.uint64))
    assert (expected[tokens] > 0).all()
    assert ((numbers > upper - expected[tokens] - 1e-5) & (numbers < upper + 1e-5)).all()
