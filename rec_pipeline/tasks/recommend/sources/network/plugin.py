"""A sequence encoder of the user's own: its options, its version and its stored weights."""

import inspect
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError, create_model

from rec_pipeline.config.base import Settings
from rec_pipeline.config.model import PluginSettings
from rec_pipeline.config.plugins import load_plugin
from rec_pipeline.errors import InputError

log = logging.getLogger(__name__)


def build_encoder(model: PluginSettings) -> Any:
    return load_plugin("encoder", model.encoder)(model, **_options(model))


def installed_version(model: PluginSettings) -> str:
    """It checks the options too, so that a bad one fails before any rank starts."""
    _options(model)
    return str(load_plugin("encoder", model.encoder).version)


@contextmanager
def restoring(model: PluginSettings, version: str | None) -> Iterator[None]:
    """Weights of another version are used if they fit, so that the gate can still test the champion."""
    installed = installed_version(model)
    change = f"The model was trained with version {version} of the encoder {model.encoder!r}, "
    change += f"and version {installed} is installed"
    try:
        yield
    except (KeyError, RuntimeError) as error:
        raise InputError(
            f"{change}, which its weights do not fit: {error}. Install the code that trained it, "
            "or replace it with `rec-pipeline promote`."
        ) from None
    if installed != version:
        log.warning("%s, so its lists may differ from those that were tested.", change)


def _options(model: PluginSettings) -> dict[str, Any]:
    """As the annotations of the encoder's constructor want them. `--set` gives most values as text."""
    _, *parameters = inspect.signature(
        load_plugin("encoder", model.encoder), eval_str=True
    ).parameters.values()
    fields: dict[str, Any] = {
        one.name: (
            Any if one.annotation is one.empty else one.annotation,
            ... if one.default is one.empty else one.default,
        )
        for one in parameters
        if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)
    }
    try:
        return dict(create_model("Options", __base__=Settings, **fields).model_validate(model.options))
    except ValidationError as error:
        first, known = error.errors()[0], ", ".join(fields) or "no options"
        raise InputError(
            f"model.options.{first['loc'][0]}: {first['msg']}. The encoder {model.encoder!r} takes {known}."
        ) from None
