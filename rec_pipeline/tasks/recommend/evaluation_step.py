"""A recommender's share of the `evaluation` step: which policy is tested, and its figures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from rec_pipeline.config.outputs import EvaluationSettings
from rec_pipeline.config.project import Project
from rec_pipeline.config.tasks import RETRIEVAL
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.errors import InputError
from rec_pipeline.evaluation.baselines import chance, chance_of_sets
from rec_pipeline.evaluation.facts import Slice
from rec_pipeline.evaluation.lists import TargetRanks, list_metric_names, resampled_means
from rec_pipeline.evaluation.metrics import RANKS, list_metrics
from rec_pipeline.lifecycle.item_features import warn_if_seen
from rec_pipeline.lifecycle.task import Pipeline, Tested
from rec_pipeline.serving.rankers import champion_ranker, served_ranker
from rec_pipeline.storage.artifact import Artifact, Recipe, fingerprint
from rec_pipeline.storage.champion import Promotion
from rec_pipeline.storage.draft import Draft
from rec_pipeline.storage.parquet import read_parquet, write_parquet
from rec_pipeline.storage.store import Store
from rec_pipeline.tables.stored import EMBEDDINGS, trained_items
from rec_pipeline.tasks.recommend.blend_step import fit_blend
from rec_pipeline.tasks.recommend.facts import (
    BlendFacts,
    Contribution,
    KindFacts,
    PopularityShares,
    RecommenderEvaluationFacts,
    SequenceDatasetFacts,
)
from rec_pipeline.tasks.recommend.filters import ItemFilters
from rec_pipeline.tasks.recommend.held_out_baskets import judge_together
from rec_pipeline.tasks.recommend.item_columns import digest_of, read_item_columns
from rec_pipeline.tasks.recommend.results import (
    POPULAR_BASELINES,
    SHAPES,
    SHOWN,
    WITHOUT_VALIDATION,
    Ranks,
    rank_column,
    readable_ranks,
    standing,
)
from rec_pipeline.tasks.recommend.sources_step import count_sources
from rec_pipeline.training.facts import Lineage

_AT_TEN = list_metric_names([SHOWN])


def policy_recipe(pipeline: Pipeline, recipe: Recipe, tested: Tested, promoted: Promotion | None) -> Recipe:
    """Adds the rest of the policy: the project's, or that with which the checkpoint was `promoted`."""
    project, store, facts = pipeline.project, pipeline.store, SequenceDatasetFacts.of(tested.dataset)
    inputs = {}
    settings: dict[str, Any] = {"filter_seen": facts.filters_seen(project.recommend.filter_seen)}
    bundle = promoted and store.find("bundle", promoted.bundle)
    if (blend := _blend(pipeline, tested, promoted)) or facts.periods:
        inputs = {"blend": blend.version} if blend else {}
        needed = blend.settings["recommend"]["sources"] if blend else ()
        inputs["sources"] = count_sources(pipeline, tested.dataset, needed).version
    if facts.periods:
        if bundle and bundle.settings["filter_seen"] != settings["filter_seen"]:
            settings["served_filter_seen"] = bundle.settings["filter_seen"]  # The targets stay the project's.
        if not promoted and (shaping := _shaping(project)):
            settings |= shaping
    recipe = recipe.with_more(inputs, settings)
    if not (ranker := served_ranker(project, bundle) if bundle else champion_ranker(project)):
        return recipe
    assert project.recommend.rerank
    weights = Store(project.store_of(project.recommend.rerank.model)).open(
        "checkpoint", ranker.inputs["checkpoint"]
    )
    return with_ranker(recipe, project, tested.dataset, weights, ranker.settings["impressions"])


def _blend(pipeline: Pipeline, tested: Tested, promoted: Promotion | None) -> Artifact | None:
    """None for the network alone under `leave_one_out`, and in place of a blend of the other split."""
    project, periods = pipeline.project, SequenceDatasetFacts.of(tested.dataset).periods
    if promoted:
        blend = pipeline.store.open("blend", promoted.blend) if promoted.blend else None
    elif periods or project.has_counts or not project.data.events:
        blend = fit_blend(pipeline, tested.embeddings)
    else:
        return None
    return blend if blend and bool(periods) != ("by_position" in blend.settings["recommend"]) else None


def _shaping(project: Project) -> dict[str, Any]:
    """The settings whose cost is measured, and a digest of the categories. The gate judges without them."""
    chosen = project.recommend.model_dump(mode="json", include={"diversity", "new_items"}, exclude_none=True)
    found: dict[str, Any] = {"shaping": chosen} if chosen else {}
    if (diversity := project.recommend.diversity) and (columns := read_item_columns(project)) is not None:
        name = ItemFilters(columns, pa.array([], pa.string())).column(diversity.column).name
        found["categories"] = digest_of(columns.select([columns.column_names[0], name]))
    return found


def with_ranker(
    recipe: Recipe, project: Project, dataset: Artifact, checkpoint: Artifact, impressions: dict[str, Any]
) -> Recipe:
    """A ranker is tested with its evaluated weights. Those that it serves have caught up on the test days."""
    rerank = project.recommend.rerank
    assert rerank
    warn_if_seen(rerank.model, Lineage.of(checkpoint).trained_through, dataset)
    inputs = {"ranker": checkpoint.version, "scoring": fingerprint(impressions)}
    return recipe.with_more(inputs, {"rerank": dict(rerank) | {"impressions": impressions}})


def summarize(
    draft: Draft, results: pa.Table, tested: Tested, settings: EvaluationSettings
) -> RecommenderEvaluationFacts:
    if not len(results):
        raise InputError("Every test target is a repeat, which recommend.filter_seen=true leaves out.")
    users, items = (read_parquet(tested.dataset, f"{side}.parquet") for side in ("users", "items"))
    known = read_parquet(tested.embeddings, EMBEDDINGS, ["item_id"])["item_id"]
    ranks = readable_ranks(results, users, items, known, trained_items(tested.checkpoint))
    write_parquet(draft, RANKS, ranks.table)
    metrics, choices = list_metric_names(settings.cutoffs), results["choices"].to_numpy()
    means = {name: ranks.of(name).means(metrics) for name in ranks.names}
    data, own, blend = SequenceDatasetFacts.of(tested.dataset), ranks.of(), tested.blend
    listed = results["top_items"].combine_chunks().flatten()
    choosable = items["item_id"].filter(items["popularity"].to_numpy() > 0) if tested.sources else known
    sources = ["model", *(blend.settings["recommend"]["sources"] if blend else ())]

    def sliced(among: Ranks) -> Slice:
        scores = {name: among.of(name).means(metrics) for name in among.names if len(among.table)}
        return Slice(targets=among.count_users(), scores=scores)

    facts = RecommenderEvaluationFacts(
        targets=ranks.count_users(),
        unit=RETRIEVAL.unit,
        metrics=means["model"]
        | _spread(listed, choosable, items)
        | {
            "new_item_share": float(ranks.table["cold_item"].to_numpy().mean()),
            "unreachable_share": float((np.isinf(choices) & np.isinf(own.ranks)).mean()),
        },
        baselines={name: means[name] for name in ranks.baselines},
        sources={name: means[rank_column(name).removesuffix("_rank")] for name in sources},
        intervals={name: intervals(ranks, name, settings) for name in ["model", *ranks.baselines]},
        chance=chance_of_sets(np.add.reduceat(1 / choices, own.starts), own.sizes)
        if data.periods
        else chance(choices),
        slices={name: sliced(ranks.where(among)) for name, among in ranks.slices().items()},
        by_popularity=PopularityShares(
            listed=_by_fifth(numbers_in(listed, items["item_id"]), items),
            targets=_by_fifth(results["target"].to_numpy(), items),
        ),
        periods=len(data.cuts("test")) if data.periods else None,
        blend=BlendFacts.of(blend) if blend else None,
        kinds=_personal_kinds(ranks),
        shaped={name: one.means(_AT_TEN) for name in SHAPES if (one := ranks.in_list(name))},
    )
    if (
        data.periods
        and tested.sources
        and (together := judge_together(tested.dataset, tested.sources, tested.embeddings))
    ):
        facts.kinds["together"] = together
    if facts.blend and "origins" in results.column_names:
        facts.contributions = _contributions(
            results["origins"].to_numpy()[own.ranks <= SHOWN], facts.blend.sources
        )
    if WITHOUT_VALIDATION in means:
        facts.metrics_by_counts = {
            "with_validation": means["model"],
            WITHOUT_VALIDATION: means[WITHOUT_VALIDATION],
        }
    if "other_time" in means:
        other = "as_of" if settings.request_time == "target" else "target"
        facts.request_time = settings.request_time
        facts.metrics_by_request_time = {settings.request_time: means["model"], other: means["other_time"]}
    return facts


def _personal_kinds(ranks: Ranks) -> dict[str, KindFacts]:
    """`buy_again` on the repeats, beside the source of that name, and `new_to_you` on the other targets."""
    repeats, bought, found = ranks.table["repeat"].to_numpy(), ranks.table["bought_before"].to_numpy(), {}
    if bought.any() and (own := ranks.in_list("buy_again")):
        found["buy_again"] = _kind(own, {"buy_again": ranks.of("buy_again")}, bought)
    if not repeats.all() and (own := ranks.in_list("new_to_you")):
        found["new_to_you"] = _kind(
            own, {name: ranks.in_list(f"new_{name}") for name in POPULAR_BASELINES}, ~repeats
        )
    return found


def _kind(own: TargetRanks, baselines: Mapping[str, TargetRanks | None], targets: np.ndarray) -> KindFacts:
    return KindFacts(
        lists=len(own.where(targets).starts),
        metrics=own.where(targets).means(_AT_TEN),
        baselines={name: one.where(targets).means(_AT_TEN) for name, one in baselines.items() if one},
    )


def intervals(ranks: Ranks, name: str, settings: EvaluationSettings) -> dict[str, list[float]]:
    """95% bootstrap intervals over users."""
    own, metrics = ranks.of(name), list_metric_names(settings.cutoffs)
    scores = np.column_stack([own.per_list(metric) for metric in metrics])
    draws = resampled_means(scores, ranks.users[own.starts], settings.resamples)
    return dict(zip(metrics, np.quantile(draws, [0.025, 0.975], axis=0).T.tolist(), strict=True))


def _spread(listed: pa.Array, choosable: pa.ChunkedArray, items: pa.Table) -> dict[str, float]:
    ids = pa.concat_arrays([choosable.combine_chunks().cast(listed.type), listed]).unique()
    popularity = np.append(items["popularity"].to_numpy(), 0)[numbers_in(ids, items["item_id"])]
    return list_metrics(numbers_in(listed, ids), popularity, SHOWN)


def _contributions(origins: np.ndarray, sources: list[str]) -> dict[str, Contribution]:
    hits = max(len(origins), 1)
    return {
        name: Contribution(
            proposed=(origins >> bit & 1).sum() / hits, proposed_alone=(origins == 1 << bit).sum() / hits
        )
        for bit, name in enumerate(sources)
    }


def _by_fifth(numbers: np.ndarray, items: pa.Table) -> list[float]:
    """How these items spread over the fifths of the catalogue, the most popular first."""
    fifths = np.minimum((standing(items)[numbers] * 5 + 1e-9).astype(int), 4)
    return (np.bincount(fifths, minlength=5) / max(len(numbers), 1)).tolist()
