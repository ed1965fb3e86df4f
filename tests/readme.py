"""The code that the README and the docs show, for the tests that run it."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(language, page="README.md"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands():
    return [shlex.split(line, comments=True) for block in blocks("sh") for line in block.splitlines()]


def arguments(name, places=None):
    """Of `rec-pipeline NAME`, with other `places` for its buckets."""
    [words] = [words[1:] for words in commands() if words[:2] == ["rec-pipeline", name]]
    return [places[word] if word.startswith("gs://") else word for word in words]
