"""Draws the comparison as bars in SVG."""

from collections.abc import Sequence
from html import escape

from compare import rates_in
from report import cell_text
from rig import Row

WIDTH, MARGIN, BARS_LEFT, LONGEST_BAR = 760, 24, 270, 400
HEADER, LINE, BAR, GAP = 80, 22, 16, 18

# The chart has a background of its own, since a page's theme need not be the one that the browser reports.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.strong { font-weight: 600 } .title { font-size: 16px } .faint { fill: #59636e }
.paper { fill: #fff } .ours { fill: #0969da } .theirs { fill: #9aa4af }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .faint { fill: #9198a1 }
  .paper { fill: #0d1117 } .ours { fill: #4493f8 } .theirs { fill: #656c76 }
}
"""


def draw(rows: Sequence[Row]) -> str:
    """`rows` are those of the scenario `compare`."""
    title = "Commands per second"
    shapes = [
        _text(MARGIN, 34, title, "strong title"),
        _text(
            MARGIN,
            55,
            "All but JetStream sync before each reply. Each group has its own scale.",
            "faint",
        ),
    ]
    top = HEADER
    for row in filter(lambda row: "Keys" in row, rows):
        window, keys, rates = row["In flight"], row["Keys"], rates_in(row)
        shapes.append(_text(MARGIN, top + 13, f"{window:,} in flight", "strong"))
        shapes.append(_text(MARGIN, top + 13 + LINE, "1 key" if keys == 1 else f"{keys:,} keys", "faint"))
        for system, rate in rates.items():
            shapes += _bar(top, system, rate, round(LONGEST_BAR * rate / max(rates.values())))
            top += LINE
        top += GAP
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" viewBox="0 0 {WIDTH} {top}">',
            f"<title>{title}</title>",
            f"<style>{STYLE}</style>",
            f'<rect class="paper" width="{WIDTH}" height="{top}" rx="8"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _bar(top: int, system: str, rate: float, length: int) -> list[str]:
    paint, ink = ("ours", "strong") if system == "Busbar" else ("theirs", "faint")
    return [
        _text(BARS_LEFT - 10, top + 13, system, ink, anchor="end"),
        f'<rect class="{paint}" x="{BARS_LEFT}" y="{top}" width="{length}" height="{BAR}" rx="2"/>',
        _text(BARS_LEFT + length + 8, top + 13, cell_text(rate), ink),
    ]


def _text(x: int, y: int, text: str, style: str, anchor: str = "start") -> str:
    return f'<text class="{style}" x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
