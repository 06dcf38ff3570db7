#!/usr/bin/env python3
"""Draws compare.py's speed results as an SVG chart.

bench/chart.py < results.jsonl > docs/performance.svg
"""

import json
import sys
from html import escape
from typing import Any

COLOURS = {"tare": "#1a7f64", "ik": "#8a94a6", "llama.cpp": "#c5cad3"}
NAMES = {"ik": "ik_llama.cpp"}
LABEL_WIDTH, BAR_WIDTH, PANEL_WIDTH, BAR_HEIGHT, GROUP_HEIGHT, TOP = 170, 230, 300, 14, 58, 64

Result = dict[str, Any]


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def print_svg(width: int, height: int, shapes: list[str]) -> None:
    size = f'width="{width}" height="{height}"'
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    print(f'<rect {size} fill="white"/>', *shapes, "</svg>", sep="\n")


def bars(result: Result, left: int, top: int) -> list[str]:
    """Each group has its own scale: it compares runtimes, and not models."""
    speeds = {name: result[name]["tokens_per_second"] for name in COLOURS if name in result}
    shapes = []
    for index, (name, speed) in enumerate(speeds.items()):
        y, width = top + index * (BAR_HEIGHT + 1), BAR_WIDTH * speed / max(speeds.values())
        size = f'width="{width:.0f}" height="{BAR_HEIGHT}"'
        shapes.append(f'<rect x="{left}" y="{y}" {size} fill="{COLOURS[name]}"/>')
        shapes.append(text(left + width + 5, y + 11, f"{speed:.1f}"))
    return shapes


def label(result: Result) -> str:
    return str(result["model"]) + (f" at {result['depth']:,}" if result["depth"] else "")


def main() -> None:
    results = [result for result in map(json.loads, sys.stdin) if "depth" in result]
    rows = list(dict.fromkeys(map(label, results)))
    lefts = {"prompt": LABEL_WIDTH, "generate": LABEL_WIDTH + PANEL_WIDTH}
    shapes = [
        text(left, TOP - 12, f"{title}, tokens a second", 'font-weight="bold"')
        for left, title in zip(lefts.values(), ("Prompt", "Generation"), strict=True)
    ]
    for index, (name, colour) in enumerate(COLOURS.items()):
        x = LABEL_WIDTH + index * 120
        shapes.append(f'<rect x="{x}" y="12" width="12" height="12" fill="{colour}"/>')
        shapes.append(text(x + 17, 22, NAMES.get(name, name)))
    shapes += [text(10, TOP + index * GROUP_HEIGHT + 26, row) for index, row in enumerate(rows)]
    for result in results:
        shapes += bars(
            result, lefts[result["test"]], TOP + rows.index(label(result)) * GROUP_HEIGHT
        )
    print_svg(LABEL_WIDTH + 2 * PANEL_WIDTH, TOP + len(rows) * GROUP_HEIGHT, shapes)


if __name__ == "__main__":
    main()
