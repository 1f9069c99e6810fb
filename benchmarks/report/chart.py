"""The headline figures as bars, in an SVG picture for light and dark pages."""

from benchmarks.gateways.contenders import OURS, PEER_GATEWAYS
from benchmarks.rows.figures import Result
from benchmarks.rows.paths import USUAL

from .cells import MS, US, number

# Title, row, measure and scale.
_PANELS = [
    ("Small calls a second (more is better)", "small", "rate", 1),
    ("CPU for a small call, µs", "small", "cpu", US),
    ("Median latency of one caller, ms", "latency", "median", MS),
    ("CPU for a 1 MB result, ms", "result-1m", "cpu", MS),
    ("CPU for a list of 500 tools, ms", "list", "cpu", MS),
    ("Memory, MB", "small", "memory", 1),
]
_NAMES = [contender.name for contender in (OURS, *PEER_GATEWAYS) if contender.has(USUAL)]
_LINE = 22
_WIDTH, _HEIGHT = 420, _LINE * (len(_NAMES) + 2)
_LABEL, _BAR = 124, 216
_STYLE = """<style>
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .title { font-weight: 600 }
.page { fill: #fff } .peer { fill: #afb8c1 } .ours { fill: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } .peer { fill: #57606a } .ours { fill: #4493f8 }
}
</style>"""


def _panel(title: str, values: dict[str, float]) -> str:
    parts = [f'<text class="title" y="{_LINE}">{title}</text>']
    for line, (name, value) in enumerate(values.items(), 2):
        y = line * _LINE
        length = max(1, _BAR * value / max(values.values()))
        kind = "ours" if name == OURS.name else "peer"
        parts.append(
            f'<text y="{y}">{name}</text>'
            f'<rect class="{kind}" x="{_LABEL}" y="{y - 12}" width="{length:.1f}" height="15" rx="2"/>'
            f'<text x="{_LABEL + length + 6:.1f}" y="{y}">{number(value)}</text>'
        )
    return "\n".join(parts)


def chart(results: dict[str, Result]) -> str:
    width, height = 2 * _WIDTH, 3 * _HEIGHT + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" role="img">',
        "<title>Trunkline and other gateways, from HTTP to a stdio server</title>",
        _STYLE,
        '<rect class="page" width="100%" height="100%" rx="6"/>',
    ]
    for position, (title, row, measure, scale) in enumerate(_PANELS):
        figures = results[row].figures if row in results else {}
        values = {name: getattr(figures[name], measure) * scale for name in _NAMES if name in figures}
        x, y = 20 + position % 2 * _WIDTH, 8 + position // 2 * _HEIGHT
        parts.append(f'<g transform="translate({x} {y})">\n{_panel(title, values)}\n</g>')
    return "\n".join([*parts, "</svg>\n"])
