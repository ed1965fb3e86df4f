"""Small line charts as SVG, which need no plotting library in Dagster's process."""

from collections.abc import Mapping, Sequence
from html import escape

_WIDTH, _HEIGHT = 340, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 320, 32, 164

Points = Sequence[tuple[float, float]]


def line_charts(curves: Mapping[str, Points], along: str) -> str:
    """One chart for each title, side by side. `along` names the horizontal axis."""
    charts = "".join(
        f'<g transform="translate({number * _WIDTH})">{_chart(title, points, along)}</g>'
        for number, (title, points) in enumerate(curves.items())
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH * len(curves)}" height="{_HEIGHT}" '
        f'font-family="sans-serif" font-size="11">'
        f'<rect width="100%" height="100%" fill="white"/>{charts}</svg>'
    )


def _chart(title: str, points: Points, along: str) -> str:
    last = max(x for x, _ in points)
    low, high = min(y for _, y in points), max(y for _, y in points)
    places = [
        (_LEFT + (_RIGHT - _LEFT) * x / last, _BOTTOM - (_BOTTOM - _TOP) * (y - low) / (high - low or 1))
        for x, y in points
    ]
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
    labels = [
        (_LEFT, _TOP - 14, "start", title),
        (_LEFT - 6, _TOP + 4, "end", f"{high:.4g}"),
        (_LEFT - 6, _BOTTOM + 4, "end", f"{low:.4g}"),
        (_LEFT, _BOTTOM + 20, "start", "0"),
        (_RIGHT, _BOTTOM + 20, "end", f"{along} {last:,.0f}"),
    ]
    return (
        f'<path d="M{_LEFT},{_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="#bbb"/>'
        f'<polyline points="{line}" fill="none" stroke="#4f43dd" stroke-width="2"/>'
        f'<circle cx="{places[-1][0]:.1f}" cy="{places[-1][1]:.1f}" r="3" fill="#4f43dd"/>'
    ) + "".join(
        f'<text x="{x}" y="{y}" text-anchor="{side}">{escape(text)}</text>' for x, y, side, text in labels
    )
