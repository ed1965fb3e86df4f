import bz2
import gzip
import io
import lzma
import zipfile

import pyarrow as pa
import pytest

from rec_pipeline.data.reading import text
from rec_pipeline.errors import InputError
from tests.data.logs import HEADER, NINE, SECONDS, read

LOG = f"{HEADER}u1,café,{SECONDS}\nu2,tea,{SECONDS}\n"
EVENTS = [("u1", "café", NINE), ("u2", "tea", NINE)]


def zipped(content, names=("log.csv", "__MACOSX/._log.csv")):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


PACKERS = [gzip.compress, zstd, bz2.compress, lzma.compress, zipped]


@pytest.mark.parametrize("pack", PACKERS)
def test_compression_is_known_by_content(tmp_path, pack):
    assert read(tmp_path, pack(LOG.encode())).events == EVENTS


@pytest.mark.parametrize("pack", [gzip.compress, zstd])
def test_joined_archives_are_read_to_the_end(tmp_path, pack):
    assert read(tmp_path, pack(LOG.encode()) + pack(f"u3,pot,{SECONDS}\n".encode())).items[-1] == "pot"


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize("share", [0.01, 0.5, 0.9999])
def test_a_file_that_is_cut_short_is_refused(tmp_path, pack, share):
    packed = pack((HEADER + "".join(f"u{n},i{n * n},{SECONDS}\n" for n in range(15_000))).encode())
    with pytest.raises(InputError, match="log is damaged or cut short"):
        read(tmp_path, packed[: int(share * len(packed))])


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "latin-1"]
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, end):
    assert read(tmp_path, LOG.replace("\n", end).encode(encoding)).events == EVENTS


def test_one_western_byte_late_in_a_utf8_file(tmp_path):
    rows = f"u1,café,{SECONDS}\n" * 20_000
    result = read(tmp_path, (HEADER + rows).encode() + f"u1,café €,{SECONDS}".encode("cp1252"))
    assert set(result.items) == {"café", "café €"}
    assert "line 20002" in result.warnings


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1251", "чайник"), ("shift_jis", "お茶"), ("gb18030", "茶壶")]
)
def test_other_scripts_need_their_encoding_named(tmp_path, encoding, word):
    content = f"{HEADER}u1,{word},{SECONDS}\n".encode(encoding)
    with pytest.raises(InputError, match=r"data\.source\.encoding"):
        read(tmp_path, content)
    assert read(tmp_path, content, encoding=encoding).items == [word]


def test_a_named_encoding_is_strict(tmp_path):
    with pytest.raises(InputError, match="is not utf-8 text"):
        read(tmp_path, LOG.encode("latin-1"), encoding="utf8")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped(b"", ["[Content_Types].xml", "xl/workbook.xml"]), "workbook"),
        (zipped(b"", ["a.csv", "b.csv"]), "archive of 2 files"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"Obj\x01\x04", "Avro"),
        (bytes(range(256)) * 4, "neither text nor Parquet"),
        (b"PAR1\x15\x04 and no footer", "cut short or not Parquet"),
    ],
)
def test_other_kinds_of_file_are_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


def test_an_endless_line_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 4: longer than the limit"):
        read(tmp_path, gzip.compress(LOG.encode() + b"x" * (text.MAX_LINE + 1), 1))


def test_a_bomb_is_refused_unless_allowed(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "FREE_EXPANSION", 2**20)
    bomb = gzip.compress(LOG.encode() + (b" " * 1000 + b"\n") * 4000)
    with pytest.raises(InputError, match=r"data\.source\.max_expansion"):
        read(tmp_path, bomb)
    assert read(tmp_path, bomb, max_expansion=5000).events == EVENTS
