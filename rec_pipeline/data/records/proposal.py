"""A first declaration of impressions or edges, from the start of their first file. `init` writes it down."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from rec_pipeline.config.data import DataSettings
from rec_pipeline.config.project import Project
from rec_pipeline.config.split import GivenSplit
from rec_pipeline.data.event_columns import event_names
from rec_pipeline.data.event_file import SECTION
from rec_pipeline.data.reading.columns import plain
from rec_pipeline.data.reading.opening import open_table
from rec_pipeline.data.reading.table import Table
from rec_pipeline.data.records.reader import RecordReader
from rec_pipeline.data.roles import TIMESTAMP
from rec_pipeline.data.time_columns import ends_with_time

LABEL = re.compile(
    r"(is|has|did|was)?(label|target|y|click|like|purchase|buy|bought|conver(t|sion)|order|cart|addtocart|share"
    r"|repl(y|ied)|retweet|follow|comment|install|save|engage|finish|complete|skip|hide|report)(e?d)?\d*|label.+"
)


def propose_split(project: Project) -> Project:
    """Proposes the `given` split if the rows have no times."""
    if "split" in project.model_fields_set:
        return project
    with first_table(project.data) as table:
        source = project.data.source
        timed = source.timestamp_column or (
            TIMESTAMP.candidates(table) if table.named else ends_with_time(table)
        )
    return project if timed and source.order == "time" else project.model_copy(update={"split": GivenSplit()})


@contextmanager
def first_table(data: DataSettings) -> Iterator[Table]:
    first, of_events = RecordReader(data, GivenSplit()).find().files[0], event_names(data.source)

    def known(word: str) -> bool:
        return not data.source.names and (of_events(word) or bool(LABEL.fullmatch(plain(word))))

    with open_table(first.uri, data.source, SECTION, known) as table:
        yield table
