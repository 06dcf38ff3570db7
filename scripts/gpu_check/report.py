"""The report, in Markdown."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from gpu_check.running import Part, Row


@dataclass
class Section:
    """One device, or the machine as a whole."""

    title: str
    facts: Row
    parts: list[Part] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def passed(sections: list[Section]) -> bool:
    results = {part.result for section in sections for part in section.parts}
    return results <= {"passed", "skipped"}


def verdict(sections: list[Section]) -> str:
    results = [part.result for section in sections for part in section.parts]
    counts = f"{results.count('passed')} passed, {results.count('FAILED')} failed"
    if "skipped" in results:
        counts += f", {results.count('skipped')} skipped"
    if "not run" in results:
        counts += f", {results.count('not run')} not reached"
    return f"{'PASSED' if passed(sections) else 'FAILED'}: {counts}"


def _table(rows: list[Row]) -> str:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, ["---"] * len(columns)]
    lines += [[row.get(key, "").replace("|", "\\|") for key in columns] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _row(part: Part) -> Row:
    return {
        "Check": part.name,
        "Result": part.result,
        "Seconds": f"{part.seconds:.0f}",
    } | part.facts


def _paragraphs(section: Section) -> Iterator[str]:
    yield f"## {section.title}"
    yield "\n".join(f"- {label}: {text}" for label, text in section.facts.items())
    for table, group in groupby(section.parts, lambda part: part.table):
        parts = list(group)
        yield f"### {table}"
        yield _table([_row(part) for part in parts])
        for part in parts:
            if part.result == "FAILED":
                yield f"Failed: {part.name}"
                yield f"```\n{part.complaint}\n```"
    skipped = [
        f"{p.table}, {p.name}: {p.complaint}." for p in section.parts if p.result == "skipped"
    ]
    if skipped := skipped + section.skipped:
        yield "### Skipped"
        yield "\n".join(f"- {line}" for line in skipped)


def render(sections: list[Section]) -> str:
    body = [paragraph for section in sections for paragraph in _paragraphs(section)]
    return "\n\n".join(["# tare's GPU check", f"**{verdict(sections)}**", *body]) + "\n"
