import pytest

from rec_pipeline.config.data import DataSettings
from rec_pipeline.data.catalogue import catalogue_digest, read_catalogue, read_titles
from rec_pipeline.errors import InputError
from tests.data.logs import write

TITLES = {"item_id": ["007", "2"], "title": ["Café, Le", ""]}


def settings(folder, content, **more):
    return DataSettings(items=write(folder / "items", content), **more)


@pytest.mark.parametrize(
    "content",
    [
        'item_id,asin,title\n007,B1,"Café, Le"\n2,B2,\n',
        "id;name\n007;Café, Le\n2;\n",
        "item_id:token\tmovie_title:token_seq\n007\tCafé, Le\n2\t\n",
        "007::Café, Le::Comedy|Drama\n2::::Comedy|War\n".encode("latin-1"),
        '{"sku": "007", "about": {"title": "Café, Le"}}\n{"sku": 2}\n',
        {"product_id": ["007", "2"], "product_name": ["Café, Le", None]},
    ],
)
def test_every_form_gives_the_same_titles_and_digest(tmp_path, content):
    data = settings(tmp_path, content)
    assert read_titles(data).to_pydict() == TITLES
    assert catalogue_digest(data) == catalogue_digest(settings(tmp_path / "reference", TITLES))


def test_the_digest_changes_with_a_title(tmp_path):
    changed = settings(tmp_path / "changed", TITLES | {"title": ["Café,", " Le"]})
    assert (
        len({catalogue_digest(data) for data in (settings(tmp_path, TITLES), changed, DataSettings())}) == 3
    )


def test_without_a_catalogue_there_are_no_titles():
    assert read_titles(DataSettings()).to_pydict() == {"item_id": [], "title": []}


def test_the_last_row_of_an_item_counts(tmp_path):
    catalogue = read_catalogue(settings(tmp_path, 'id,title\n1,old\n2,"two\nlines"\n1,new\n'))
    assert catalogue.titles.to_pydict() == {"item_id": ["2", "1"], "title": ["two\nlines", "new"]}
    assert "repeat an item" in catalogue.warnings[0]


def test_bad_rows_are_held_to_the_same_share_as_events(tmp_path):
    content = "id,title\n1,a\n,b\n"
    with pytest.raises(InputError, match="line 3: no id in id"):
        read_titles(settings(tmp_path, content))
    assert len(read_catalogue(settings(tmp_path, content, checks={"max_reject_share": 0.5})).rejects) == 1


def test_columns_can_be_named(tmp_path):
    with pytest.raises(InputError, match=r"data\.catalogue\.item_column"):
        read_titles(settings(tmp_path, "code,text\n1,y\n"))
    [warning] = read_catalogue(settings(tmp_path, "id,text\n1,y\n")).warnings
    assert "data.catalogue.title_column" in warning
    data = settings(tmp_path, "code,text\n1,y\n", catalogue={"item_column": "code", "title_column": "text"})
    assert read_titles(data).to_pylist() == [{"item_id": "1", "title": "y"}]


@pytest.mark.parametrize(
    ("name", "count"), [("beauty/items.csv", 12_101), ("ml-100k/u.item", 1682), ("ml-1m/movies.dat", 3883)]
)
def test_public_catalogues(real_data, name, count):
    catalogue = read_catalogue(DataSettings(items=str(real_data / name)))
    assert (len(catalogue.titles), len(catalogue.rejects)) == (count, 0)


def test_of_many_rows_the_commonest_title_counts(tmp_path):
    rows = "1,Mug\n1,Mug \n1,damaged\n1,\n1,\n1,\n2,\n"
    assert read_titles(settings(tmp_path, f"sku,description\n{rows}"))["title"].to_pylist() == ["Mug", ""]


def test_without_a_header_a_category_is_no_title(tmp_path):
    rows = "".join(f"N{n}\t{'news' if n else 'sport'}\tStory {n}\tAbout {n}.\n" for n in range(6))
    assert read_titles(settings(tmp_path, rows)).to_pylist()[1] == {"item_id": "N1", "title": "Story 1"}


def test_the_files_are_read_again_only_once_they_change(tmp_path):
    data = settings(tmp_path, "id,title\n1,Tea\n")
    assert read_catalogue(data) is read_catalogue(data.model_copy())
    assert read_titles(settings(tmp_path, "id,title\n1,Green tea\n"))["title"].to_pylist() == ["Green tea"]
