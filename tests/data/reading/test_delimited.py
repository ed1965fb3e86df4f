import pytest

from rec_pipeline.data.reading.columns import SchemaError
from rec_pipeline.errors import InputError
from tests.data.logs import HEADER, NINE, SECONDS, read

T = SECONDS
EVENTS = [("u1", "tea", NINE), ("u2", "mug", NINE)]
ROWS = f"u1,tea,{T}\nu2,mug,{T}\n"


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", "::", ", ", " ", "\x01"])
@pytest.mark.parametrize("header", [HEADER, ""])
def test_separators(tmp_path, separator, header):
    result = read(tmp_path, (header + ROWS).replace(",", separator))
    assert (result.events, result.rejects) == (EVENTS, [])


@pytest.mark.parametrize(
    "content",
    [
        f"Orders, March\n\n{HEADER}{ROWS}",
        f"Orders,,\nExported,2024-03-15,\n,,\n{HEADER}{ROWS},,\n,,\n",
        f"# one\n# two\n# three\n# four\n{HEADER}{ROWS}",
        f'"Orders\nof March"\n{HEADER}{ROWS}',
        f"sep=;\n{HEADER}{ROWS}".replace(",", ";"),
        f"Who,What,When\n{HEADER}{ROWS}",
        f" user | item | time\n------+------+-----\n u1 | tea | {T}\n u2 | mug | {T}\n(2 rows)\n",
        f"```csv\n{HEADER}{ROWS}```\n",
        f"{HEADER}u1,tea,{T},\nu2,mug,{T},\n",
        f"user_id,item_id,timestamp,\n{ROWS}",
        f",user_id,item_id,timestamp\n0,u1,tea,{T}\n1,u2,mug,{T}",
        f'"user_id", "item_id", "timestamp"\n"u1", "tea", "{T}"\n"u2", "mug", "{T}"\n',
        f"{HEADER}u1,tea,{T}\n\ufeff{HEADER}u2,mug,{T}\n",
        f"USER_ID:TOKEN\titem_id:token\ttimestamp:float\nu1\ttea\t{T}.0\nu2\tmug\t{T}.0\n",
        f"user;item;time;price\nu1;tea;{T};4,50\nu2;mug;{T};1,000,50\n",
        f"user,item,time,tags\nu1,tea,{T},a|b|c|d|e\nu2,mug,{T},a|b|c|d|e\n",
    ],
)
def test_layouts(tmp_path, content):
    result = read(tmp_path, content)
    assert (result.events, result.rejects) == (EVENTS, [])


@pytest.mark.parametrize(
    ("content", "first_item"),
    [
        (f"user_id   item_id timestamp\nu1        tea     {T}\nu2        mug     {T}  \n", "tea"),
        (f"  u1  tea  {T}\n  u2  mug  {T}\n", "tea"),
        (f"user_id\titem_id\ttimestamp\nu1\t\ttea\t{T}\nu2\t\tmug\t\t{T}\n", "tea"),
        (
            "user  item    time\nu1    a, tea  2024-03-13 09:00\nu2    mug     2024-03-13 09:00\n",
            "a, tea",
        ),
        ("user item             time\n  u1  tea 2024-03-13 09:00\n  u2  mug 2024-03-13 09:00\n", "tea"),
        ("user item       date  time\n  u1  tea 2024-03-13 09:00\n  u2  mug 2024-03-13 09:00\n", "tea"),
    ],
)
def test_aligned_columns(tmp_path, content, first_item):
    result = read(tmp_path, content)
    assert (result.events, result.rejects) == ([("u1", first_item, NINE), EVENTS[1]], [])
    assert read(tmp_path, content, separator=result.summary.detected["separator"][0]).events == result.events


def test_between_tabs_a_bare_quote_is_text(tmp_path):
    items = ['"Never', "tea", 'A putt of 6"', '"Open']
    rows = "".join(f"u\t{item}\t{T}\t\n" for item in items)
    result = read(tmp_path, f'user\titem\ttime\tnote\nu\tmug\t{T}\t"two\nlines"\n{rows}')
    assert (result.items, result.rejects) == (["mug", *items], [])


@pytest.mark.parametrize(
    ("name", "cells", "items"),
    [
        ("item_id", ["N1 N22 N3", "N4 N5 N6"], "N1/N22/N3/N4/N5/N6"),
        ("item_id", ["101|102", "103"], "101/102/103"),
        ("item_id", ["tea; mug", "tea", "mug"], "tea/mug/tea/mug"),
        ("products", ["green tea,mug", "pot,cup"], "green tea/mug/pot/cup"),
        ("item_id", ["['007', 'b']", "[3]"], "007/b/3"),
        ("item_id", ["green tea", "tea", "green"], "green tea/tea/green"),
        ("item_id", ["12|34", "12|35"], "12|34/12|35"),
        ("item_id", ["1,234", "234", "1"], "1,234/234/1"),
        ("item_id", ["auth|123", "auth|45"], "auth|123/auth|45"),
    ],
)
def test_several_ids_in_a_cell(tmp_path, name, cells, items):
    content = f"user_id\t{name}\tts\n" + "".join(f"u\t{cell}\t{T}\n" for cell in cells)
    assert read(tmp_path, content).items == items.split("/")
    assert read(tmp_path, content, item_separator=False).items == cells


def test_cells_beside_the_items_are_split_with_them(tmp_path):
    result = read(tmp_path, f"user,item,ts,price\nu,a+b,{T}+{T + 1},1+2\nu,c,{T},3\n", item_separator="+")
    assert (result.items, result.values) == (["a", "b", "c"], [1, 2, 3])
    assert [(time - NINE).seconds for time in result.times] == [0, 1, 0]


def test_title_rows_are_not_passed_over_silently(tmp_path):
    assert "header in line 3" in read(tmp_path, f"Orders\n\n{HEADER}{ROWS}").warnings
    assert read(tmp_path, f"Orders\n\n{HEADER}{ROWS}", skip_rows=2).warnings == ""


def test_every_part_of_the_layout_can_be_set(tmp_path):
    content = f"user_id§item_id§timestamp\n{T}§tea§u1\n{T}§mug§u2\n"
    result = read(tmp_path, content, separator="§", skip_rows=1, header=False, names="time,item,user")
    assert result.events == EVENTS
    assert read(tmp_path, f'{HEADER}u1,"tea",{T}\n', quoted=False).items == ['"tea"']
    with pytest.raises(InputError, match=r"names has 2 names, .* 3 columns"):
        read(tmp_path, ROWS, names="a,b")


def test_a_file_without_a_header_loses_no_row_to_titles(tmp_path):
    result = read(tmp_path, f"u0,pot\n{ROWS}")
    assert result.events == EVENTS
    assert result.rejects == [(1, "2 fields where 3 are expected")]
    assert "no header" in result.warnings


def test_columns_without_a_header_go_by_number(tmp_path):
    content = f"tea,u1,x,y,{T}\nmug,u2,x,y,{T}\n"
    with pytest.raises(SchemaError, match="go by number"):
        read(tmp_path, content)
    assert read(tmp_path, content, user_column=2, item_column=1, timestamp_column=5).events == EVENTS


def test_triples_with_numeric_ends_are_no_events(tmp_path):
    with pytest.raises(SchemaError):
        read(tmp_path, "00260881\t_hypernym\t00260622\n01332730\t_also_see\t03122748\n")


@pytest.mark.parametrize(
    ("cell", "item"),
    [
        ('"a, b"', "a, b"),
        (' "a, b"', "a, b"),
        ('"a ""b"""', 'a "b"'),
        ('"a \\"b\\", c"', 'a "b", c'),
        ('5" nail', '5" nail'),
        ('"Heroes" and more', '"Heroes" and more'),
        ('"C:\\"', "C:\\"),
    ],
)
def test_quotes(tmp_path, cell, item):
    assert read(tmp_path, f"{HEADER}u1,{cell},{T}\n{ROWS}").items == [item, "tea", "mug"]


def test_a_chain_of_open_quotes_is_searched_once(tmp_path):
    result = read(tmp_path, HEADER + ROWS + 'a","b\n' * 50_000)
    assert (result.events, len(result.rejects)) == (EVENTS, 50_000)


def test_columns_have_a_limit(tmp_path):
    with pytest.raises(InputError, match="limit of 20,000 columns"):
        read(tmp_path, "a," * 1_000_000)


def test_bad_rows_have_their_lines_and_cost_no_others(tmp_path):
    content = (
        "Title\n"
        "user_id,item_id,timestamp,note\n"
        f'u1,a,{T},"two\nlines"\n'
        f'u1,"b,{T},open quote\n'
        f"u1,c,{T},\n"
        "\n"
        f"u1,d,{T},one,too many\n"
        f',e,{T},"no user"\n'
        "u1,f,soon,\n"
        f'u1,"g\nh",{T},\n'
        f"u1,i,{T},\n"
        'u1,j,"17'
    )
    result = read(tmp_path, content)
    assert result.items == ["a", "c", "e", "i"]
    assert sorted(result.rejects) == [
        (5, "a quote is not closed"),
        (8, "5 fields where 4 are expected"),
        (10, "the value in column timestamp is no plausible time as seconds (data.source.timestamp_format)"),
        (11, "the id in item_id holds a line break"),
        (14, "a quote is not closed"),
    ]
