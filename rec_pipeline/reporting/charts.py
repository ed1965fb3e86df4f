"""Small charts as SVG, which need no plotting library in Dagster's process."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape

WIDTH, HEIGHT = 440, 240
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 416, 52, 208
_COLOURS = ("#4338ca", "#c2570c", "#7b8494", "#0e8a7d")

Points = Sequence[tuple[float, float]]


def line_chart(
    title: str, lines: Mapping[str, Points], spell: Callable[[float], str] = "step {:,.0f}".format
) -> str:
    """`spell` labels the horizontal axis. A line keeps its colour when an earlier one has no points."""
    xs, ys = zip(*(point for points in lines.values() for point in points), strict=True)
    ticks, first, last = _ticks(min(ys), max(ys)), min(xs), max(xs)

    def across(x: float) -> float:
        return _LEFT + 8 + (_RIGHT - _LEFT - 16) * ((x - first) / (last - first) if last > first else 0.5)

    marks = []
    for colour, points in reversed(list(zip(_COLOURS, lines.values(), strict=False))):
        places = [(across(x), _height(y, ticks)) for x, y in points]
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        marks.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        marks += [
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>'
            for x, y in places
            if len(places) <= 30
        ]
    ends = {first: "start", last: "end"} if last > first else {first: "middle"}
    marks += [_text(across(x), _BOTTOM + 20, spell(x), side) for x, side in ends.items()]
    return _framed(title, lines if len(lines) > 1 else {}, ticks, "{:g}".format, marks)


def share_chart(title: str, groups: Sequence[str], bars: Mapping[str, Sequence[float]]) -> str:
    """For each group, a bar of every series."""
    ticks = _ticks(0, max(share for shares in bars.values() for share in shares))
    room = (_RIGHT - _LEFT) / len(groups)
    width = 0.7 * room / len(bars)
    marks = [_text(_LEFT + (n + 0.5) * room, _BOTTOM + 20, group, "middle") for n, group in enumerate(groups)]
    for series, (colour, shares) in enumerate(zip(_COLOURS, bars.values(), strict=False)):
        for group, share in enumerate(shares):
            x, y = _LEFT + (group + 0.15) * room + series * width, _height(share, ticks)
            marks.append(f'<path d="M{x:.1f},{_BOTTOM}V{y:.1f}h{width - 2:.1f}V{_BOTTOM}" fill="{colour}"/>')
    return _framed(title, bars, ticks, lambda share: f"{share * 100:g}%", marks)


def side_by_side(charts: Sequence[str]) -> str:
    placed = "".join(f'<g transform="translate({n * WIDTH})">{chart}</g>' for n, chart in enumerate(charts))
    size = f'width="{WIDTH * len(charts)}" height="{HEIGHT}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{placed}</svg>'


def _framed(
    title: str,
    series: Mapping[str, Sequence[object]],
    ticks: list[float],
    spell: Callable[[float], str],
    marks: list[str],
) -> str:
    parts = [
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        _text(8, 16, title, bold=True),
        *_legend(series),
    ]
    for tick in ticks:
        y = _height(tick, ticks)
        parts += [
            f'<path d="M{_LEFT},{y:.1f}H{_RIGHT}" stroke="#e4e7ec"/>',
            _text(_LEFT - 6, y + 4, spell(tick), "end"),
        ]
    return (
        f'<svg width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" '
        f'aria-label="{escape(title)}" font-family="sans-serif" font-size="11">{"".join(parts + marks)}</svg>'
    )


def _legend(series: Mapping[str, Sequence[object]]) -> Iterator[str]:
    x = 8.0
    for colour, name in zip(_COLOURS, series, strict=False):
        if series[name]:
            yield f'<rect x="{x}" y="27" width="9" height="9" fill="{colour}"/>{_text(x + 13, 35.5, name)}'
            x += 28 + 6 * len(name)


def _ticks(low: float, high: float) -> list[float]:
    """A few round values that enclose the range."""
    rough = (high - low or abs(high) or 1) / 4
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step)
    return [round(count * step, 12) for count in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _height(value: float, ticks: list[float]) -> float:
    return _BOTTOM - (_BOTTOM - _TOP) * (value - ticks[0]) / (ticks[-1] - ticks[0])


def _text(x: float, y: float, text: str, side: str = "start", bold: bool = False) -> str:
    style = 'fill="#1c2330" font-weight="bold" font-size="12"' if bold else 'fill="#566070"'
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{side}" {style}>{escape(text)}</text>'
