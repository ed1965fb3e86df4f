"""Opens a file with the reader for its format, which its content decides and not its name."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rec_pipeline.config.source import TableSettings
from rec_pipeline.data.reading.delimited import DelimitedTable
from rec_pipeline.data.reading.json_lines import JsonTable, looks_like_json
from rec_pipeline.data.reading.parquet import ParquetTable
from rec_pipeline.data.reading.table import Table
from rec_pipeline.data.reading.text import TextFile
from rec_pipeline.errors import InputError
from rec_pipeline.storage import files


@contextmanager
def open_table(
    uri: str, settings: TableSettings, section: str, known: Callable[[str], bool]
) -> Iterator[Table]:
    """`section` is where the user finds `settings`; `known` tells the names that make a row a header."""
    with ExitStack() as stack:
        try:
            path = stack.enter_context(files.local_copy(uri))
            with path.open("rb") as file:
                start = file.read(5)
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(f"{uri} cannot be opened: {error.strerror or 'it is gone'}.") from None
        is_parquet = start[:4] in (b"PAR1", b"PARE") and not start[4:].isalnum()
        if settings.format == "parquet" or (settings.format is None and is_parquet):
            yield ParquetTable(path, uri, section)
        else:
            yield _text_table(path, uri, settings, section, known)


def _text_table(
    path: Path, uri: str, settings: TableSettings, section: str, known: Callable[[str], bool]
) -> Table:
    text = TextFile(path, uri, settings, section)
    if settings.format == "jsonl" or (settings.format is None and looks_like_json(text.head)):
        return JsonTable(text, uri, section, settings)
    return DelimitedTable(text, uri, section, settings, known)
