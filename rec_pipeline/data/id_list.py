"""A file of user ids."""

from rec_pipeline.storage import files


def read_ids(uri: str) -> list[str]:
    return [line for line in files.read_bytes(uri).decode().split() if line != "user_id"]
