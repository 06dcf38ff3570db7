"""Each row of docs/limits.md is tried just under and just over, here or in a test named here."""

import re
import sys
from pathlib import Path

import pytest
from limits import (  # noqa: F401
    of_calls,
    of_connections,
    of_diffusers,
    of_files,
    of_gpus,
    of_media,
    of_programs,
)
from limits.edges import EDGES, Place

ROOT = Path(__file__).parents[2]

# These edges are out of Python's reach. Each is a file in tests, and a test in it.
TRIED_ELSEWHERE = {
    "GPUs/Pipelines": ("backend/vulkan/tool_placement.c", "a_device_holds_1024_pipelines"),
    "Runtimes, sessions and steps/Processors": (
        "base/test_system_linux.c",
        "processors_past_8192_are_passed_over",
    ),
    "Runtimes, sessions and steps/Sequences": (
        "compat/test_decode.c",
        "the_last_sequence_reaches_the_last_position",
    ),
    "Grammars and schemas/Memory": (
        "engine/test_constraint.c",
        "a_grammar_past_the_plan_is_refused_and_there_are_two_ways_to_more_room",
    ),
}


def stated_rows():
    for section in (ROOT / "docs" / "limits.md").read_text().split("\n## ")[1:]:
        heading, *lines = section.splitlines()
        yield from (f"{heading}/{line[2:]}" for line in [x for x in lines if x[:1] == "|"][2:])


def test_every_stated_limit_is_accounted_for():
    rows, known = list(stated_rows()), {edge.row for edge in EDGES} | TRIED_ELSEWHERE.keys()
    assert [row for row in rows if not row.startswith(tuple(known))] == []
    assert [start for start in known if sum(row.startswith(start) for row in rows) != 1] == []
    for file, name in TRIED_ELSEWHERE.values():
        assert re.search(rf"(TEST|unit_test)\(\s*{name}\)", (ROOT / "tests" / file).read_text()), (
            name
        )


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize(
    "edge",
    [
        pytest.param(e, id=f"{e.row}: {e.limit}", marks=[pytest.mark.full] * e.is_full)
        for e in EDGES
    ],
)
def test_the_limit_is_taken_and_a_step_more_is_refused(edge, tmp_path, models, tare, request):
    driver = edge.driver and request.getfixturevalue("driver_named")(edge.driver)
    edge.check_capped(Place(tmp_path, models, tare, request.getfixturevalue("build_dir"), driver))
    for path in tmp_path.iterdir():  # some are large, and pytest keeps them
        if not path.is_dir():
            path.unlink()
