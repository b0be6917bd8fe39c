"""An estimate in a few lines, as text and as HTML for a notebook."""

from __future__ import annotations

import linecache
import os
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any

_ROWS = 8
# As on the page of `estimate --html`: calls that would move, and calls that stay.
_COLOURS = {"gpu": "#0b7a75", "cpu": "#c2570c"}
_GREY = "#8a949e"


@dataclass
class Row:
    """A time, its part of the whole, and what it went to."""

    seconds: float
    share: float
    name: str
    colour: str = _GREY
    code: str = ""


@dataclass
class View:
    """What is shown. Every string is plain text, since names come from the program."""

    headline: str
    tables: dict[str, list[Row]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def text(self) -> str:
        """For a terminal."""
        lines = textwrap.wrap(self.headline, 100)
        for title, rows in self.tables.items():
            lines += ["", f"{title}:"]
            for row in rows:
                times = f"{_time(row.seconds):>9} {row.share:4.0%}"
                lines.append(f"{times}  {row.name}  {row.code}".rstrip())
        for note in self.notes:
            lines += ["", *textwrap.wrap(note, 100)]
        return "\n".join("".join(it if it.isprintable() else "?" for it in line) for line in lines)

    def html(self) -> str:
        """A fragment with no script and no style sheet, which suits light and dark themes."""
        parts = [f"<p><strong>{escape(self.headline)}</strong></p>"]
        for title, rows in self.tables.items():
            heading = f'<tr><th colspan="4" style="text-align:left">{escape(title)}</th></tr>'
            table = f"<thead>{heading}</thead><tbody>{''.join(map(_html_row, rows))}</tbody>"
            parts.append(f'<table style="margin:0 0 1em;table-layout:auto">{table}</table>')
        parts += [f'<p style="opacity:.75">{escape(note)}</p>' for note in self.notes]
        # MathJax would typeset a name that has dollar signs.
        return f'<div class="gpu-offload tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def of_estimate(estimate: Mapping[str, Any]) -> View:
    """The verdict, the breakdown and the costliest lines."""
    wall_s = estimate["wall_s"] or 1

    def notable(name: str) -> list[Any]:
        return [it for it in estimate[name][:_ROWS] if it["seconds"] >= wall_s / 200]

    parts = [
        Row(it["seconds"], it["seconds"] / wall_s, it["name"], _COLOURS.get(it["kind"], _GREY))
        for it in notable("breakdown")
    ]
    rest_s = estimate["wall_s"] - sum(row.seconds for row in parts)
    if rest_s >= wall_s / 200:
        parts.append(Row(rest_s, rest_s / wall_s, "smaller parts"))
    sites = [_site(it, wall_s) for it in notable("call_sites")]
    tables = {"Where the time went": parts, "The lines whose calls cost most": sites}
    others = [f"With {it['name']}: {it['speedup']:.2f}x." for it in estimate["gpus"][1:]]
    return View(
        " ".join([estimate["reason"], *others]),
        {title: rows for title, rows in tables.items() if rows},
        [*estimate["notes"], *estimate["advice"]],
    )


def _site(site: Mapping[str, Any], wall_s: float) -> Row:
    file, line, function = site["file"], site["line"], site["function"]
    # A trace has only the file's name. IPython keeps each cell's source here, with no time.
    cells = (it for it, entry in [*linecache.cache.items()] if entry[1:2] == (None,))
    cell = next((it for it in cells if os.path.basename(it) == file), None)
    place = f"line {line}" if cell else f"{file}:{line}" if line else file
    name = place if function in ("", "<module>") else f"{place}, in {function}"
    code = linecache.getline(cell, line).strip() if cell and line else ""
    return Row(site["seconds"], site["seconds"] / wall_s, name, code=code)


def _html_row(row: Row) -> str:
    width = 8 * min(row.share, 1)
    bar = f'<div style="width:{width:.2f}em;height:.8em;background-color:{row.colour}"></div>'
    code = f" <code>{escape(row.code)}</code>" if row.code else ""
    return (
        f'<tr><td style="text-align:right;white-space:nowrap">{_time(row.seconds)}</td>'
        f'<td style="text-align:right">{row.share:.0%}</td><td style="width:8em">{bar}</td>'
        f'<td style="text-align:left;overflow-wrap:anywhere">{escape(row.name)}{code}</td></tr>'
    )


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.2f} s"
