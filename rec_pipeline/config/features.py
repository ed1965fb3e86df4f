"""The `features` section: what a model may know about items besides their events."""

from typing import Literal

from pydantic import Field, PositiveInt

from rec_pipeline.config.base import Settings
from rec_pipeline.config.source import Words


class GraphVectors(Settings):
    model: str
    """A graph model of the project, whose node vectors become features of the items."""
    node_type: str = "item"
    """The items' type in that graph."""


class FeatureSettings(Settings):
    text: Words | None = None
    """Columns of `data.items` that hold text; by default the title."""
    encoder: str = Field(default="sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    """Turns the text into vectors: a folder, a Hugging Face id, or `id@revision`. HLLM has its own."""
    pooling: Literal["mean", "first"] = "mean"
    """A text's vector is the mean of the encoder's last states, or the first of them."""
    max_tokens: PositiveInt = 64
    """Longer texts are cut, by HLLM too."""
    words: bool = False
    """Each word of the text is a category too. That learns brands and terms which the encoder blurs."""
    categories: Words = ()
    """Columns with one category or several, as a list or with `category_separator` between them."""
    category_separator: str = Field(default="|", min_length=1)
    """The separator between the categories in one field."""
    category_buckets: PositiveInt = 4096
    """All categories are hashed onto this many learned vectors."""
    numbers: Words = ()
    """Columns with a number, such as a price."""
    vectors: Words = ()
    """Columns with vectors of your own: lists, or numbers with commas or spaces between them."""
    graph: GraphVectors | None = None
