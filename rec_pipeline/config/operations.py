"""The sections about running night after night: `gate`, `automation`, `retention` and `serve`."""

from typing import Literal

from croniter import croniter
from pydantic import ByteSize, Field, NonNegativeInt, PositiveFloat, PositiveInt, SecretStr, field_validator

from rec_pipeline.config.base import Settings, TimeZone

Slice = Literal["short_histories", "tail_items", "new_items", "cold_items", "repeats", "new_to_user"]


class GateSettings(Settings):
    metric: str = "ndcg@10"
    """The test metric on which a model is compared with the champion, the baselines and the floors."""
    tolerance: float = Field(default=0.05, ge=0, le=1)
    """A model may fall short of the champion by this share of the champion's score."""
    confidence: float = Field(default=0.8, ge=0.5, lt=1)
    """The share of the paired bootstrap's resamples in which it must be within the tolerance."""
    min_users: PositiveInt = 50
    """With fewer test users, impressions or edges there is no verdict, and the champion stays."""
    baseline_tolerance: float = Field(default=0.1, ge=0, le=1)
    """A model that clearly falls short of the best baseline by more than this share is turned away."""
    must_beat: tuple[Literal["popular", "recent_popular", "buy_again", "ease"], ...] = ()
    """Losing to one of these baselines by any margin turns a model away."""
    min_coverage: float | None = Field(default=None, gt=0, le=1)
    """The least share of its items that a model's top-10 lists must cover."""
    min_on_slices: dict[Slice, PositiveFloat] = Field(default={})
    """The least value of the metric on a slice of the test users: `{tail_items: 0.01}`."""


class AutomationSettings(Settings):
    cron: str | None = None
    """When to retrain, such as `0 3 * * *`. Setting it switches the schedule on."""
    timezone: TimeZone = "UTC"
    """The zone of `cron`, such as `Europe/Berlin`. As-of dates are UTC days in any case."""
    watch: bool = False
    """Switches on the sensor that retrains when source files arrive or change."""
    watch_days: PositiveInt = 3
    """How many of the latest days with events that sensor retrains, if their events change."""
    watch_seconds: PositiveInt = 300
    """Seconds between two evaluations of a sensor."""
    webhook: SecretStr | None = None
    """A URL, or `$VARIABLE` holding one, to tell of failed runs, rejected models, staleness and falls."""
    stale_days: PositiveInt = 3
    """The champion is stale when its last event is more than this many days old."""
    max_fall: float = Field(default=0.25, ge=0, le=1)
    """Published lists have fallen if their NDCG@10 is clearly more than this share below the expected."""

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str | None) -> str | None:
        if cron is not None and (len(cron.split()) not in (1, 5) or not croniter.is_valid(cron, strict=True)):
            raise ValueError(f"{cron!r} is not a cron expression of five fields, such as '0 3 * * *'")
        return cron

    @field_validator("webhook")
    @classmethod
    def _is_url(cls, url: SecretStr | None) -> SecretStr | None:
        # Ranks get their settings as JSON, in which a secret is all stars.
        if url and not url.get_secret_value().startswith(("http://", "https://", "$", "***")):
            raise ValueError("it must start with https://, http:// or $")
        return url


class RetentionSettings(Settings):
    keep_days: NonNegativeInt = 30
    """`gc` keeps all that was made in the last so many days."""
    rollbacks: NonNegativeInt = 3
    """It also keeps what this many rollbacks in a row would need."""


class ExactSearch(Settings):
    kind: Literal["exact"] = "exact"
    """Every request scores the whole catalogue."""


class FaissSearch(Settings):
    kind: Literal["faiss"]
    """An inverted-file index, for large catalogues."""
    probe_share: float = Field(default=0.1, gt=0, le=1)
    """The share of the index's clusters that a request searches. More is slower and misses less."""


class ServeSettings(Settings):
    search: ExactSearch | FaissSearch = Field(default=ExactSearch(), discriminator="kind")
    """How the best items are found, unless the model was evaluated with FAISS (`recommend.search`)."""
    max_k: PositiveInt = 1000
    """The longest list that a request can ask for."""
    max_request_size: ByteSize = Field(default=ByteSize(2**20), gt=0)
    """The largest body that a request can have."""
    poll_seconds: PositiveFloat = 5
    """Seconds between two checks for a new champion or changed lists of ids."""
