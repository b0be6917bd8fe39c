"""Draws the speed-ups of a table that yardstick.py has printed, as an SVG picture.

TABLE is a file with that output, or a Markdown page with such a table, like docs/benchmarks.md.
"""

import argparse
import math
import statistics
from html import escape
from itertools import takewhile
from pathlib import Path

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 140, 64, 62, 21
GAIN, LOSS, INK, FAINT, GRID = "#0072b2", "#d55e00", "#1f2328", "#59636e", "#e1e4e8"


def read_table(text: str) -> dict[str, float]:
    """The speed-ups of the first table that has the yardstick's columns, the greatest first."""
    lines = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    for at, header in enumerate(lines):
        if header[:1] == ["Workload"] and "Speed-up" in header:
            column = header.index("Speed-up")
            found = [(row[0], float(row[column])) for row in takewhile(bool, lines[at + 2 :])]
            return dict(sorted(found, key=lambda it: -it[1]))
    return {}


def label(x: float, y: float, words: str, anchor: str = "start", fill: str = INK) -> str:
    place = f'x="{x:.1f}" y="{y}" text-anchor="{anchor}"'
    return f'<text {place} fill="{fill}">{escape(words)}</text>'


def draw(speedups: dict[str, float], hardware: str) -> str:
    """Bars start at 1 on a logarithmic scale, so a loss points left as far as a like gain right."""
    low = min(0.9, *speedups.values())
    high = max(2.0, *speedups.values())
    bottom = TOP + ROW * len(speedups)

    def x(ratio: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * math.log(ratio / low) / math.log(high / low)

    mean = statistics.geometric_mean(speedups.values())
    title = f"Speed-up of {len(speedups)} whole programs: {mean:.2f}x at the geometric mean"
    parts = [
        f"<title>{title}</title>",
        # A page with a dark theme would otherwise hide the text.
        '<rect width="100%" height="100%" fill="white"/>',
        f'<g font-size="16" font-weight="bold">{label(12, 24, title)}</g>',
        label(12, 44, hardware, fill=FAINT),
    ]
    for power in range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1):
        tick = 2.0**power
        stroke = GRID if power else INK
        parts.append(f'<path d="M{x(tick):.1f} {TOP - 4}V{bottom}" stroke="{stroke}"/>')
        parts.append(label(x(tick), bottom + 16, f"{tick:g}x", "middle", FAINT))
    for row, (name, speedup) in enumerate(speedups.items()):
        y = TOP + ROW * row
        start, end = sorted((x(1), x(speedup)))
        size = f'width="{end - start:.1f}" height="13"'
        colour = LOSS if speedup < 1 else GAIN
        parts += [
            label(LEFT - 8, y + 13, name, "end"),
            f'<rect x="{start:.1f}" y="{y + 2}" {size} fill="{colour}"/>',
            label(end + 5, y + 13, f"{speedup:.2f}x"),
        ]
    frame = f'width="{WIDTH}" height="{bottom + 26}" viewBox="0 0 {WIDTH} {bottom + 26}"'
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {font}>'
    return "\n".join((opening, *parts, "</svg>\n"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, metavar="TABLE")
    parser.add_argument("picture", type=Path, metavar="PICTURE")
    parser.add_argument("hardware", metavar="HARDWARE", help="the line below the title")
    args = parser.parse_args()
    speedups = read_table(args.table.read_text())
    if not speedups:
        parser.error(f"{args.table} has no table of workloads; save the output of yardstick.py")
    args.picture.write_text(draw(speedups, args.hardware))


if __name__ == "__main__":
    main()
