import pytest

from rec_pipeline.data.id_list import read_ids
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
