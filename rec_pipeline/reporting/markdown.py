"""A report as Markdown, which any Dagster can show without a way to the store."""

import base64
import re
from typing import Any

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from rec_pipeline.reporting.charts import side_by_side

_CHART = re.compile(r"<svg\b.*?</svg>", re.DOTALL)


def picture(title: str, charts: list[str]) -> str:
    svg = side_by_side(charts)
    return f"![{title}](data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()})"


def as_markdown(page: str) -> str:
    """Sample users lose their ids, since `forget` cannot reach a copy outside the store."""
    # The parser would lower the case of SVG's attributes, so the charts go round it.
    converter = _Converter(_CHART.findall(page))
    main = BeautifulSoup(_CHART.sub("<svg></svg>", page), "html.parser").main
    assert main
    for number, user in enumerate(main.select(".sample h3 bdi"), 1):
        user.replace_with(f"no. {number}")
    # Dagster's dialog opens at its end, so the result is there too.
    result = ": ".join(heading.get_text() for heading in main.select("h1, section[class] > h2"))
    return f"{converter.convert_soup(main).strip()}\n\n## {result}\n\nThe report begins above."


class _Converter(MarkdownConverter):
    def __init__(self, charts: list[str]) -> None:
        super().__init__(heading_style="atx", escape_misc=True, wrap=True, wrap_width=None)
        self._charts = iter(charts)

    def convert_svg(self, *_: Any, **__: Any) -> str:
        return f"{picture('Chart', [next(self._charts)])} "

    def convert_small(self, element: Tag, text: str, parent_tags: set[str]) -> str:
        return f" ({text})" if "td" in parent_tags else text

    def convert_bdi(self, element: Tag, text: str, parent_tags: set[str]) -> str:
        """Users' text stays on its line. A word joiner keeps an address in it from becoming a link."""
        return re.sub(r"(?i)(://|www(?=\\?\.)|@)", "\u2060\\1\u2060", " ".join(text.split()))
