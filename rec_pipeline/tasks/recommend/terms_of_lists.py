"""The terms on which a recommender's lists are scored later, and what its evaluation promised."""

from rec_pipeline.config.outputs import RecommendSettings
from rec_pipeline.evaluation.facts import EvaluationFacts
from rec_pipeline.evaluation.lists import list_metric_names
from rec_pipeline.evaluation.outcomes.facts import TARGETS_OF, K, Terms
from rec_pipeline.storage.artifact import Artifact
from rec_pipeline.storage.champion import policy_of
from rec_pipeline.storage.store import Store
from rec_pipeline.tasks.recommend.facts import SequenceDatasetFacts

_DAYS_WITHOUT_PERIODS = 7


def terms_of(
    store: Store, bundle: Artifact, dataset: str | None, settings: RecommendSettings
) -> Terms | None:
    """Of the bundle's lists for the users of that dataset. A log without times has no afterwards."""
    if not (
        as_of := SequenceDatasetFacts.of(store.open("dataset", dataset or bundle.inputs["dataset"])).last_day
    ):
        return None
    tested = SequenceDatasetFacts.of(store.open("dataset", bundle.inputs["dataset"]))
    periods, kind = tested.periods, settings.lists[0]
    types = periods.target_types if periods else None
    is_comparable = periods and not periods.sessions and settings.k >= K and kind == "for_you"
    return Terms(
        as_of=as_of,
        days=periods.horizon_days if periods else settings.horizon_days or _DAYS_WITHOUT_PERIODS,
        targets=TARGETS_OF.get(kind, "new" if bundle.settings["filter_seen"] else "all"),
        target_events=[tested.event_types[number] for number in types] if types else None,
        promised=_promised(store, bundle) if is_comparable else None,
    )


def _promised(store: Store, bundle: Artifact) -> dict[str, float] | None:
    def subject(one: Artifact) -> tuple[object, ...]:
        return policy_of(one.inputs), one.inputs["dataset"], one.settings["filter_seen"]

    for evaluation in reversed(store.all("evaluation")):
        if evaluation.inputs["checkpoint"] == bundle.inputs["checkpoint"] and subject(evaluation) == subject(
            bundle
        ):
            return {name: EvaluationFacts.of(evaluation).metrics[name] for name in list_metric_names([K])}
    return None
