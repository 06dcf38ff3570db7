"""The promises that only a card can prove: its memory comes back, and it is fast."""

from typing import Any

from gpu_check.running import Failure, Part, Skip, mebibytes, rate

# Others use a card too. The smallest context that has been reported takes 107 MiB.
CARD_SWING_BYTES = 16 << 20

PROMPT, GENERATED = 512, 128
H100_TARGETS = {f"Prompt of {PROMPT}": 11_263, f"Generation of {GENERATED}": 400}


def judge_memory(found: dict[str, Any], part: Part) -> None:
    """`found` is what host.py printed."""
    if "skipped" in found:
        raise Skip(found["skipped"])
    scope = "card" if found["loaded"]["process"] is None else "process"
    before, loaded, after = (found[when][scope] or 0 for when in ("before", "loaded", "after"))
    part.facts = {
        "NVML's figure for the": scope,
        "Before": mebibytes(before),
        "Loaded": mebibytes(loaded),
        "After close": mebibytes(after),
    }
    if found["is_intact"] is not None:
        part.facts["The tensor"] = "intact" if found["is_intact"] else "CHANGED"
        if not found["is_intact"]:
            raise Failure("A tensor that PyTorch made before has changed, or computes wrongly.")
    allowance = CARD_SWING_BYTES if scope == "card" else 0
    if loaded <= before + allowance:
        raise Failure("The figure did not rise with a model loaded, so it proves nothing.")
    if after > before + allowance:
        raise Failure(f"The {scope} holds {mebibytes(after - before)} more than before.")


def judge_speed(results: list[dict[str, Any]], is_h100: bool, part: Part) -> None:
    missed = []
    for (label, target), result in zip(H100_TARGETS.items(), results, strict=True):
        part.facts[label] = rate(result)
        if is_h100:
            part.facts[label] += f", {result['avg_ts'] / target:.0%} of {target:,}"
            if result["avg_ts"] < target:
                missed.append(f"{label}: {result['avg_ts']:.1f} tokens a second, under {target:,}.")
    if missed:
        raise Failure("\n".join(missed))
