"""Finding a pretrained language model, and telling one state of it from another. No torch is imported."""

import hashlib
import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage.artifact import fingerprint

_FILES = ("*.json", "*.safetensors", "*.txt", "*.model")
"""Settings, weights and tokenizers. Pickled weights and code are never fetched or read."""


class Backbone(BaseModel):
    name: str
    """A folder, or a Hugging Face id."""
    revision: str
    """The hub's commit, or a digest of the folder's files."""
    config: dict[str, Any]
    """Its `config.json`, from which the network can be built without the hub."""

    @classmethod
    def find(cls, given: str, setting: str) -> Self:
        """Downloads a hub model, unless it is in Hugging Face's cache."""
        if Path(given).is_dir():
            name, folder, revision = given, Path(given), _digest(Path(given))
        else:
            name, _, wanted = given.partition("@")
            folder = _download(name, wanted or None, setting)
            revision = folder.name
        try:
            config = json.loads((folder / "config.json").read_bytes())
        except (OSError, ValueError):
            config = None
        if not isinstance(config, dict) or "model_type" not in config:
            raise InputError(f"{given} ({setting}) has no config.json that names a model_type.")
        if not any(folder.glob("*.safetensors")):
            raise InputError(
                f"{given} ({setting}) has no weights as safetensors, and pickles are not loaded."
            )
        if config.get("is_encoder_decoder"):
            raise InputError(f"{given} ({setting}) has an encoder and a decoder. Name a model of one stack.")
        return cls(name=name, revision=revision, config=config)

    def folder(self) -> Path:
        """On this machine."""
        return (
            Path(self.name) if Path(self.name).is_dir() else _download(self.name, self.revision, "a backbone")
        )


def _download(name: str, revision: str | None, setting: str) -> Path:
    from huggingface_hub import errors, snapshot_download, utils

    try:
        with utils.disable_progress_bars():
            found = snapshot_download(
                name, revision=revision, allow_patterns=list(_FILES), ignore_patterns="*/*"
            )
    except (errors.HFValidationError, errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise InputError(
            f"{name} ({setting}) is neither a folder nor a model{' and revision' * bool(revision)} that "
            "Hugging Face offers. A private or gated one needs HF_TOKEN."
        ) from None
    except OSError as error:
        cause = str(error).partition("\n")[0]
        raise PipelineError(
            f"{name} ({setting}) is not a folder and could not be downloaded: {cause}"
        ) from None
    return Path(found)


def _digest(folder: Path) -> str:
    digests = {}
    for path in (path for pattern in _FILES for path in folder.glob(pattern) if path.is_file()):
        with path.open("rb") as file:
            digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return fingerprint(digests)
