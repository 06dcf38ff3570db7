#!/usr/bin/env python3
"""Draws cycles.py's results as an SVG chart, with a panel for each line.

bench/cycles_chart.py < cycles.jsonl > docs/cycles.svg
"""

import json
import sys

from chart import COLOURS, Result, print_svg, text

LEFT, TOP, PLOT_WIDTH, PLOT_HEIGHT, PANEL_HEIGHT, MARGIN = 80, 62, 660, 90, 150, 50
GREY, RIGHT_ALIGNED = 'fill="#57606a"', 'text-anchor="end"'


def panel(result: Result, top: int, most_mib: float) -> list[str]:
    seconds, bottom = result["samples"][-1][0], top + PLOT_HEIGHT

    def place(sample: list[float]) -> tuple[int, int]:
        across, up = sample[0] / seconds, sample[1] / most_mib
        return round(LEFT + PLOT_WIDTH * across), round(bottom - PLOT_HEIGHT * up)

    corners = [*map(place, result["samples"]), (LEFT + PLOT_WIDTH, bottom)]
    points = " ".join(f"{x},{y}" for x, y in dict.fromkeys(corners))
    title = f"{result['model']} in {result['runtime']}"
    details = f"{result['width']} \N{MULTIPLICATION SIGN} {result['height']}, {seconds:.0f} s"
    shapes = [
        text(LEFT, top - 10, title, 'font-weight="bold"'),
        text(LEFT + PLOT_WIDTH, top - 10, details, f"{GREY} {RIGHT_ALIGNED}"),
        text(LEFT - 8, top + 8, f"{most_mib:,.0f} MiB", f"{GREY} {RIGHT_ALIGNED}"),
        text(LEFT - 8, bottom + 2, "0", f"{GREY} {RIGHT_ALIGNED}"),
        f'<polygon points="{points}" fill="{COLOURS[result["runtime"]]}"/>',
        f'<path d="M{LEFT} {top}V{bottom}h{PLOT_WIDTH}" fill="none" stroke="#57606a"/>',
    ]
    for close in result["after_close"]:
        x, y = place(close)
        shapes.append(f'<circle cx="{x}" cy="{y}" r="3"/>')
        shapes.append(text(x, bottom + 18, f"{close[1]:+,.2f} MiB", 'text-anchor="middle"'))
    return shapes


def main() -> None:
    results = [json.loads(line) for line in sys.stdin]
    shapes = [text(LEFT, 22, "Private memory through load, caption, close; dots mark each close")]
    for index, result in enumerate(results):
        # Panels of one model share a scale.
        most_mib = max(other["peak_mib"] for other in results if other["model"] == result["model"])
        shapes += panel(result, TOP + index * PANEL_HEIGHT, most_mib)
    print_svg(LEFT + PLOT_WIDTH + MARGIN, TOP + len(results) * PANEL_HEIGHT - 26, shapes)


if __name__ == "__main__":
    main()
