"""What kind of log a dataset was built from, and what follows from that for the lists."""

import numpy as np

from rec_pipeline.config.outputs import RecommendSettings
from rec_pipeline.data.sequences import DAY, Sequences
from rec_pipeline.data.shards import Shards
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.tasks.recommend.dataset.held_out import HeldOut
from rec_pipeline.tasks.recommend.facts import PeriodFacts, SequenceDatasetFacts

_USUAL_BASKET_SHARE = 0.25
_SHOWN_TYPES = 10


def log_traits(dataset: Artifact, settings: RecommendSettings) -> dict[str, str]:
    """By name, each trait that the log has: what was seen, and what a run does because of it."""
    facts = SequenceDatasetFacts.of(dataset)
    traits = {"baskets": _baskets(dataset, facts), "event types": _event_types(facts, settings)}
    if periods := facts.periods:
        traits |= _repeats(facts, periods, settings) | _periods(facts, periods)
    return {name: text for name, text in traits.items() if text}


def count_test_users(dataset: Artifact, settings: RecommendSettings) -> int:
    """As the gate counts them: once each, and only with a target that a list could hold."""
    new_only = SequenceDatasetFacts.of(dataset).filters_seen(settings.filter_seen)
    users = (HeldOut.of(table, new_only).histories.users for _, table in Shards(dataset, "test").scan())
    return len(np.unique(np.concatenate(list(users))))


def _baskets(dataset: Artifact, facts: SequenceDatasetFacts) -> str:
    in_baskets, only_dates = 0, True
    for _, table in Shards(dataset, "histories").scan():
        rows = Sequences.from_arrow(table)
        in_baskets += _count_in_baskets(rows, timed=facts.last_day is not None)
        only_dates &= not (rows.times % DAY).any()
    if (share := in_baskets / facts.events) < _USUAL_BASKET_SHARE:
        return ""
    seen = (
        f"{share:.0%} of the events share an order or a {'day' if only_dates else 'time'} with another item."
    )
    if not facts.periods:
        return f"{seen} leave_one_out takes them in the order of the file."
    return f"{seen} The order of a basket's lines is ignored."


def _count_in_baskets(rows: Sequences, timed: bool) -> int:
    orders = rows.columns.get("orders", np.zeros_like(rows.times))
    together = (orders[1:] == orders[:-1]) & (orders[1:] != 0) | timed & (rows.times[1:] == rows.times[:-1])
    together[rows.offsets[1:-1] - 1] = False
    baskets = np.append(0, np.cumsum(~together))
    return int(np.isin(baskets, baskets[1:][together & (rows.items[1:] != rows.items[:-1])]).sum())


def _event_types(facts: SequenceDatasetFacts, settings: RecommendSettings) -> str:
    if len(types := facts.event_types) < 2:
        return ""
    seen = f"It has {', '.join(types[:_SHOWN_TYPES])}{' and more' if types[_SHOWN_TYPES:] else ''}."
    if settings.target_events:
        return f"{seen} Lists predict {' and '.join(settings.target_events)}, and the others inform them."
    setting = "recommend.target_events" if facts.periods else "data.event_types"
    return f"{seen} Lists predict all of them, unless {setting} names some."


def _repeats(
    facts: SequenceDatasetFacts, periods: PeriodFacts, settings: RecommendSettings
) -> dict[str, str]:
    name = "new items" if facts.filters_seen("auto") else "repeats"
    choice = "leave such items out" if facts.filters_seen(settings.filter_seen) else "can hold such items"
    return {
        name: f"{periods.repeat_share:.1%} of the items to predict are ones that the user has had before. "
        f"Lists {choice} (recommend.filter_seen)."
    }


def _periods(facts: SequenceDatasetFacts, periods: PeriodFacts) -> dict[str, str]:
    length, tests = f"{periods.horizon_days} day(s)", len(facts.cuts("test"))
    if periods.sessions:
        return {
            "sessions": "Users hardly ever return. What is tested is the rest of a session, in the last "
            f"{tests * periods.horizon_days} day(s). Ask for lists by posting the session so far to `serve`."
        }
    plan = f"Lists are for the next {length} (recommend.horizon_days), and tested on {tests} such period(s)."
    if periods.short_lived:
        return {"short-lived items": f"Most events are on items first seen under a week before. {plan}"}
    return {"returning users": plan}
