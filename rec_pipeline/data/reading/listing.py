"""Which files a path, a folder or a glob stands for, and what their folders' names say."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from fsspec.utils import glob_translate

from rec_pipeline.errors import InputError
from rec_pipeline.storage import files
from rec_pipeline.storage.files import FileInfo

_MARKER = re.compile(r"(^|/)(\.[^/]*|_[^/=]*|~\$[^/]*|Thumbs\.db|desktop\.ini)(/|$)|(\.crc|\$folder\$|/)$")
_NO_TABLE = re.compile(
    r"(^|/)(readme|licen[cs]e)[^/]*$|(^|/)(manifest|schema|metadata)(\.json)?$"
    r"|\.(md|html?|pdf|png|jpe?g|ya?ml|py|sh|sql|ipynb|md5|sha256|tmp|gstmp|part|inprogress|bak|lock|done)$",
    re.IGNORECASE,
)
_LITTER = re.compile(
    r"(^|/)(\.DS_Store|Thumbs\.db|desktop\.ini|\.git/.*|_SUCCESS|_(common_)?metadata|_committed_\d+)$|\.crc$"
)
"""What operating systems, Git and Spark leave in folders."""
_README = re.compile(r"(^|/)readme(\.md|\.txt)?$", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?\[]")
_RECBOLE = re.compile(r"(\.(?:inter|item|user|kg|link|net))(\.gz|\.zst)?$")


@dataclass(frozen=True)
class Listing:
    files: list[FileInfo]
    """In the order of their names, with numbers by value: part-2 comes before part-10."""
    warnings: list[str]


def list_tables(uri: str, setting: str, recbole_suffix: str = "", others: Sequence[str] = ()) -> Listing:
    """The tables at `uri`, which the user gave as `setting`.

    In a folder or glob, markers and hidden files are passed over, as are the files, folders and globs in
    `others`. Of the files of a RecBole data set, only those with `recbole_suffix` count.
    """
    found, base = _find(uri, setting)
    if base is None:
        return Listing(found, [])
    elsewhere = _files_of(others, found, base)
    is_recbole = any((atomic := _RECBOLE.search(file.uri)) and atomic[1] == recbole_suffix for file in found)
    tables, skipped = [], []
    for file in found:
        name = file.uri.removeprefix(f"{base}/")
        if _MARKER.search(name) or file.uri in elsewhere:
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


def list_id_files(uri: str, setting: str) -> Listing:
    """A request can have any name, so this leaves out only empty files, a README and `_LITTER`."""
    found, base = _find(uri, setting)
    if base is None:
        return Listing(found, [])
    kept = [file for file in found if file.size and not _LITTER.search(file.uri.removeprefix(base))]
    notes = [file.uri for file in kept if _README.search(file.uri)]
    return Listing(
        sorted((file for file in kept if file.uri not in notes), key=_natural_order),
        [f"{note} was passed over as no list of ids ({setting})." for note in notes],
    )


def would_list(source: str, uri: str) -> bool:
    """Whether a file written at `uri` would be among the tables of `source`."""
    source, uri = _real(source), _real(uri)
    name = uri.removeprefix(source) if uri.startswith(f"{source}/") else uri.rpartition("/")[2]
    return uri == source or (bool(_pattern(source).match(uri)) and not _MARKER.search(name))


def _find(uri: str, setting: str) -> tuple[list[FileInfo], str | None]:
    """All files at `uri`, and the folder that they lie below; `None` if it names one file."""
    root, found = files.normalize(uri), files.list_files(uri)
    if not found:
        raise InputError(f"There is no file at {uri} ({setting}).")
    if [file.uri for file in found] == [root]:
        return found, None
    base = root if found[0].uri.startswith(f"{root}/") else _WILDCARD.split(root)[0].rpartition("/")[0]
    if any(file.uri.startswith(f"{base}/_delta_log/") for file in found):
        raise InputError(
            f"{uri} is a Delta table, whose folder also keeps deleted rows. Export it to plain Parquet, "
            f"or give {setting} a glob such as {base}/**/part-*.parquet to read every file all the same."
        )
    return found, base


def _files_of(others: Sequence[str], found: list[FileInfo], base: str) -> set[str]:
    """Those of `found` that belong to `others`, less any of these that takes in the whole source."""
    real_base, theirs = _real(base or "/"), set[str]()
    for other in others:
        named, real = _pattern(files.normalize(other)), _pattern(_real(other))
        own = {
            file.uri
            for file in found
            if named.match(file.uri) or real.match(real_base + file.uri.removeprefix(base))
        }
        if not real.match(real_base) and not (_WILDCARD.search(other) and len(own) == len(found)):
            theirs |= own
    return theirs


def _pattern(source: str) -> re.Pattern[str]:
    """Matches the URIs that a file, a folder or a glob stands for."""
    glob = re.sub(r"\*\*+", "**", re.sub(r"(?<=[^/*])\*\*+", "*", source))
    glob = re.sub(r"\*\*(?=[^/])", "**/*", glob)
    return re.compile(f"{re.escape(source)}(/|$)|{glob_translate(glob)}|{glob_translate(f'{glob}/**')}")


def _real(uri: str) -> str:
    uri = files.normalize(uri)
    return os.path.realpath(uri) if files.is_local(uri) else uri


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
