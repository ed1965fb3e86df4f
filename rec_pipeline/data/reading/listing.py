"""Which files a path, a folder or a glob stands for, and what their folders' names say."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from rec_pipeline.errors import InputError
from rec_pipeline.storage import files
from rec_pipeline.storage.files import FileInfo

_MARKER = re.compile(r"(^|/)(\.[^/]*|_[^/=]*|~\$[^/]*|Thumbs\.db|desktop\.ini)(/|$)|(\.crc|\$folder\$|/)$")
_NO_TABLE = re.compile(
    r"(^|/)(readme|licen[cs]e)[^/]*$|(^|/)(manifest|schema|metadata)(\.json)?$"
    r"|\.(md|html?|pdf|png|jpe?g|ya?ml|py|sh|sql|ipynb|md5|sha256|tmp|gstmp|part|inprogress|bak|lock|done)$",
    re.IGNORECASE,
)
_RECBOLE = re.compile(r"(\.(?:inter|item|user|kg|link|net))(\.gz|\.zst)?$")


@dataclass(frozen=True)
class Listing:
    files: list[FileInfo]
    """In the order of their names, with numbers by value: part-2 comes before part-10."""
    warnings: list[str]


def list_tables(uri: str, setting: str, recbole_suffix: str = "", others: Sequence[str] = ()) -> Listing:
    """The tables at `uri`, which the user gave as `setting`.

    In a folder or glob, markers and hidden files are passed over, as are the files and folders in `others`.
    Of the files of a RecBole data set, only those with `recbole_suffix` count.
    """
    root = files.normalize(uri)
    found = files.list_files(uri)
    if not found:
        raise InputError(f"There is no file at {uri} ({setting}).")
    if [file.uri for file in found] == [root]:
        return Listing(found, [])
    base = root if found[0].uri.startswith(f"{root}/") else re.split(r"[*?\[]", root)[0].rpartition("/")[0]
    elsewhere = tuple(
        f"{other}/" for other in map(files.normalize, others) if not f"{base}/".startswith(f"{other}/")
    )
    is_recbole = any((atomic := _RECBOLE.search(file.uri)) and atomic[1] == recbole_suffix for file in found)
    tables, skipped = [], []
    for file in found:
        name = file.uri.removeprefix(f"{base}/")
        if name.startswith("_delta_log/"):
            raise InputError(
                f"{uri} is a Delta table, whose folder also keeps deleted rows. Export it to plain Parquet, "
                f"or give {setting} a glob such as {base}/**/part-*.parquet to read every file all the same."
            )
        if _MARKER.search(name) or f"{file.uri}/".startswith(elsewhere):
            continue
        atomic = _RECBOLE.search(name) if is_recbole else None
        if not file.size or _NO_TABLE.search(name) or (atomic and atomic[1] != recbole_suffix):
            skipped.append(name)
        else:
            tables.append(file)
    note = f"{', '.join(skipped[:5])}{f' and {len(skipped) - 5:,} more' if len(skipped) > 5 else ''}"
    if not tables:
        raise InputError(
            f"{uri} ({setting}) holds no table, only hidden, empty or other files. {note}".strip()
        )
    warnings = [f"Passed over as empty or not data: {note}."] if skipped else []
    return Listing(sorted(tables, key=_natural_order), warnings)


def _natural_order(file: FileInfo) -> str:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), file.uri)


def hive_columns(uri: str) -> dict[str, str | None]:
    """The columns that folders like `dt=2024-03-01` give to every row below them."""
    pairs = (folder.partition("=") for folder in uri.split("/")[:-1])
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }
