import pytest

from rec_pipeline.data.id_list import read_ids
from rec_pipeline.data.roles import LISTED_ITEM
from rec_pipeline.errors import InputError
from tests.data.logs import write


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("007\nNA\n\n007\n", ["007", "NA"]),
        ("alice\r\n12\r\n13", ["alice", "12", "13"]),
        ("Ann Lee\nBo Chan\n", ["Ann Lee", "Bo Chan"]),
        ("\ufeffUser ID\n007\n", ["007"]),
        ("user_id\nauth|1\nauth|2\n", ["auth|1", "auth|2"]),
        ("asked,customer_id\n2024-03-13,007\n", ["007"]),
        ('{"user": {"id": 7}}\n', ["7"]),
        ({"anything": [7.0, None]}, ["7"]),
        ("user_id\n", []),
        ("", []),
        ("client\nM\nD\n", ["client", "M", "D"]),
        ("ann.user\nid\n", ["ann.user", "id"]),
        ("client,asked\nbo,yes\n", ["client", "bo"]),
        ("asked,client\nyes,bo\n", ["client", "bo"]),
        ("address1,user_id\nhere,bo\n", ["bo"]),
        ("ann\nbo\nuser_id,deleted_at\n7,2024-03-13\n", ["ann", "bo", "7"]),
        ("user_id\nann\nuser_id;deleted_at\nbo;2024-03-13\n", ["ann", "bo"]),
        ("user_id\nann\nCustomer ID\nbo\n", ["ann", "bo"]),
        ('ann;;\n"Lee, Bo";;\n;;\n', ["ann", "Lee, Bo"]),
        ('{"users": [1, 2]}\n{"users": []}\n', ["1", "2"]),
    ],
)
def test_forms(tmp_path, content, ids):
    assert read_ids(write(tmp_path / "ids", content)) == ids


@pytest.mark.parametrize("content", ["u1,u2,u3\n", "u1\nu2\nu3,u4\n", "customer_id,visitor_id\nc,v\n"])
def test_a_list_that_may_be_misread_is_refused(tmp_path, content):
    with pytest.raises(InputError, match=r"data\.exclude_users"):
        read_ids(write(tmp_path / "ids", content))


def test_a_missing_list_is_refused(tmp_path):
    with pytest.raises(InputError, match="There is no file"):
        read_ids(str(tmp_path / "ids"))


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("ann\n\nbo,cy\n", 3),
        ("ann,2024-03-12\nuser_id,deleted_at\n7,2024-03-13\n", 1),
        ("user_id,deleted_at\n7,2024-03-13\nann\n", 3),
        ("user_id,email\n7,a@example.com\n,b@example.com\n", 3),
        ("user_id,deleted_at\n7,2024-03-13\ndeleted_at,user_id\n2024-03-13,8\n", 3),
        ("c17,member\nc18,guest\n", 1),
        ("ann@example.com,client\nbo@example.com,staff\n", 1),
        ("ann,member\nbo,guest\ncy,member\n", 1),
        ("user|ann\nuser|bo\n", 1),
        ("7 2024-03-13 09:00\n", 1),
        ('["ann"]\n', 1),
        ("ann\n\x1b[32mbo\x1b[0m\n", 2),
        ('{"user_id": 7}\n{"customer": 8}\n', 2),
        ('{"users": [7]}\n{"other": 8}\n', 2),
        ({"user_id": [7.0, 2.0**60]}, 2),
        ({"user_id": ["ann", None], "email": ["a", "b"]}, 2),
    ],
)
def test_a_line_that_is_not_taken_is_named(tmp_path, content, line):
    with pytest.raises(InputError, match=f"ids, line {line}:"):
        read_ids(write(tmp_path / "ids", content))


def test_an_item_that_looks_like_a_header_is_taken(tmp_path):
    assert read_ids(write(tmp_path / "ids", "POST\nM\nD\n"), "block", LISTED_ITEM) == ["POST", "M", "D"]


def test_every_request_in_a_folder_is_read(tmp_path):
    names = [".19", "_18.txt", "_old/20", "license-21", "request-17.done"]
    for name in names:
        write(tmp_path / name, f"{name}\n")
    for name in (".DS_Store", "README.md", "_SUCCESS"):
        write(tmp_path / name, "no, ids")
    assert read_ids(str(tmp_path)) == names
