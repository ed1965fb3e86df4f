"""Webhook alerts about failed runs, models that were not promoted, a stale champion, and falls."""

import logging
import os
from datetime import date
from typing import Any, Literal

import requests
from requests.adapters import HTTPAdapter, Retry

from rec_pipeline.config.project import Project
from rec_pipeline.storage.champion import Promotion

log = logging.getLogger(__name__)

_SECONDS = 10
_RETRY = Retry(
    total=2,
    backoff_factor=0.5,
    status_forcelist=(429, 500, 502, 503, 504),
    allowed_methods=None,
    respect_retry_after_header=False,
)


def alert(
    project: Project,
    event: Literal["run_failed", "model_rejected", "promotion_blocked", "champion_stale", "outcome_fell"],
    text: str,
    **details: Any,
) -> bool:
    """Posts to the webhook, if one is set. If that fails, it logs a warning and returns `False`."""
    if not (secret := project.automation.webhook):
        return True
    url = secret.get_secret_value()
    if url.startswith("$") and not (url := os.environ.get(url.strip("${}"), "")):
        log.warning("automation.webhook names %s, which is not set.", secret.get_secret_value())
        return False
    body = {"event": event, "text": f"rec-pipeline: {text}", "store": project.store, **details}
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
            status = session.post(url, json=body, timeout=_SECONDS, allow_redirects=False).status_code
    except (requests.RequestException, ValueError) as error:
        problem = type(error).__name__  # Its message would show the URL, which is often the secret.
    else:
        if status < 300:
            return True
        problem = f"status {status}"
    log.warning("automation.webhook was not told of %s: %s.", event, problem)
    return False


def staleness(champion: Promotion | None, project: Project, today: date) -> str | None:
    """A message if the champion is stale. For a log without times, its age counts from the promotion."""
    if not champion:
        return None
    day = champion.last_day or champion.time.date()
    if (age := (today - day).days) <= project.automation.stale_days:
        return None
    return f"The champion is stale: its data is from {day}, {age:,} days ago."
