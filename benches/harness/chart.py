"""Draws CPU per request as an SVG bar chart, one panel for each kind of work."""

import math
from collections.abc import Sequence
from html import escape

from .results import Result, median

PANEL_WIDTH = 400
LABEL_WIDTH = 80
BAR_WIDTH = 230
ROW = 24
MARGIN = 20
HEADING = 56
OUR_COLOUR = "#0b6bcb"
PEER_COLOUR = "#9aa5b1"
INK = "#1f2933"


def draw(results: Sequence[Result]) -> str:
    panels = [(result.title, best_of_each(result)) for result in results]
    most_bars = max((len(bars) for _, bars in panels), default=0)
    panel_height = ROW * (2 + most_bars)
    width = 2 * (PANEL_WIDTH + MARGIN)
    height = HEADING + panel_height * math.ceil(len(panels) / 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        f' font-family="sans-serif" font-size="13" fill="{INK}" role="img">',
        "<title>CPU per request</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        text(MARGIN, 30, "CPU per request: shorter is better. Only ace-proxy checks a token.", 'font-size="16"'),
    ]
    for index, (title, bars) in enumerate(panels):
        x = MARGIN + index % 2 * PANEL_WIDTH
        y = HEADING + index // 2 * panel_height
        parts += panel(x, y, title, bars)
    return "\n".join([*parts, "</svg>", ""])


def best_of_each(result: Result) -> dict[str, float]:
    """Each product's CPU per request: the better one, if it ran with both upstream protocols."""
    best: dict[str, float] = {}
    for name, turns in result.turns.items():
        product = name.removesuffix("-h1").removesuffix("-h2")
        cpu = median(turns, "cpu_us")
        best[product] = min(cpu, best.get(product, cpu))
    return best


def panel(x: int, y: int, title: str, bars: dict[str, float]) -> list[str]:
    parts = [text(x, y + 12, title, 'font-weight="bold"')]
    for row, (name, cpu) in enumerate(bars.items(), start=1):
        top = y + row * ROW
        length = BAR_WIDTH * cpu / max(bars.values())
        colour = OUR_COLOUR if name == "ace-proxy" else PEER_COLOUR
        parts += [
            text(x, top + 13, name),
            f'<rect x="{x + LABEL_WIDTH}" y="{top}" width="{length:.1f}" height="{ROW - 7}" fill="{colour}"/>',
            text(x + LABEL_WIDTH + length + 6, top + 13, f"{cpu:,.0f} µs"),
        ]
    return parts


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'
