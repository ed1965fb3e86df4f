"""Recommending from pandas. Neither Dagster nor TorchRec is imported."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from rec_pipeline.config.outputs import LIST_KINDS, ListKind
from rec_pipeline.config.tasks import RANKING, RETRIEVAL
from rec_pipeline.data.records.vocabulary import Vocabulary
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.errors import RequestError
from rec_pipeline.serving.frames import as_count, as_ids
from rec_pipeline.serving.opening import open_bundle
from rec_pipeline.serving.rules import Rules
from rec_pipeline.serving.spelling import KnownIds
from rec_pipeline.tasks.ranking.reranking import Reranker
from rec_pipeline.tasks.recommend.arguments import (
    Time,
    as_histories,
    as_item_columns,
    as_limits,
    as_settings,
    check_items,
    request_times,
)
from rec_pipeline.tasks.recommend.bundle import Bundle, Limits, Related
from rec_pipeline.tasks.recommend.item_columns import stored_item_columns
from rec_pipeline.tasks.recommend.list_tables import as_table
from rec_pipeline.tasks.recommend.model_evaluation import Evaluation
from rec_pipeline.tasks.recommend.policy import Lists
from rec_pipeline.tasks.recommend.saving import save_model


class Recommender:
    """A trained model, ready to use. `fit` and `Recommender.load` make one."""

    def __init__(
        self,
        bundle: Bundle,
        evaluation: Evaluation | None = None,
        fitted_on: Callable[[], Iterable[tuple[pa.Array, Sequences]]] | None = None,
    ) -> None:
        self._bundle, self._evaluation, self._fitted_on = bundle, evaluation, fitted_on

    @classmethod
    def load(
        cls,
        uri: str | os.PathLike[str],
        device: str = "cpu",
        *,
        allow: Iterable[str | int] | None = None,
        block: Iterable[str | int] = (),
        ranker: str | os.PathLike[str] | None = None,
        candidates: int = 50,
        catalogue: pd.DataFrame | None = None,
        holdout: float = 0,
        diversity: Mapping[str, object] | None = None,
        new_items: Mapping[str, object] | None = None,
    ) -> "Recommender":
        """Reads a bundle or a saved model, from a folder or from `gs://`, and checks its files.

        Only items in `allow`, if it is given, are recommended, and none in `block`. With the bundle of
        a `ranker`, that orders the best `candidates`, and the scores are its own.

        Filters read the bundle's copy of the catalogue, or a fresher `catalogue` with the column `item_id`.
        `holdout`, `diversity` and `new_items` are the settings of those names in `recommend`.
        """
        given = {"block": as_ids(block, "block")} | (
            {} if allow is None else {"allow": as_ids(allow, "allow")}
        )
        rules = Rules(
            allowed_items=None if allow is None else given["allow"].to_pylist(),
            blocked_items=given["block"].to_pylist(),
        )
        place = torch.device(device)
        reranker = (
            Reranker(open_bundle(ranker, RANKING), as_count(candidates, "candidates"), place)
            if ranker
            else None
        )
        artifact = open_bundle(uri, RETRIEVAL)
        settings = as_settings(holdout=holdout, diversity=diversity, new_items=new_items)
        columns = stored_item_columns(artifact) if catalogue is None else as_item_columns(catalogue)
        bundle = Bundle(artifact, place, rules, reranker, settings=settings, columns=columns)
        if catalogue is not None and columns is not None:
            check_items(bundle, columns["item_id"].combine_chunks(), "catalogue")
        for name, ids in given.items():
            check_items(bundle, ids, name, strict=True)
        return cls(bundle)

    def save(self, uri: str | os.PathLike[str]) -> None:
        """To a folder or to `gs://`, for `load`. It holds no user's events, and none of `load`'s rules."""
        save_model(self._bundle.artifact, self.evaluation, os.fspath(uri))

    @cached_property
    def evaluation(self) -> Evaluation | None:
        """None for a bundle that has been taken out of its store, or that the gate never judged."""
        return self._evaluation or Evaluation.find(self._bundle.artifact)

    @property
    def version(self) -> str:
        return self._bundle.artifact.version

    @property
    def items(self) -> pd.DataFrame:
        """`item_id`, `title` and `recent_events` of every item that can be recommended."""
        return self._bundle.items.sort_by([("recent_events", "descending")]).to_pandas()

    def recommend(
        self,
        events: pd.DataFrame | None = None,
        k: int = 10,
        users: Iterable[str | int] | None = None,
        *,
        at: Time | Mapping[str, Time] | pd.Series | None = None,
        kind: ListKind = "for_you",
        filters: Iterable[str] = (),
        exclude: Iterable[str | int] = (),
        reasons: bool = False,
    ) -> pd.DataFrame:
        """The best `k` items for each user, as `user_id`, `item_id`, `rank` (from 1) and `score`.

        `events` has `user_id`, `item_id` and `timestamp` (datetimes or Unix seconds). Under the time split,
        a user's events of equal time are a basket, in which the order plays no part. Under `leave_one_out`,
        or without a `timestamp`, they count in the order of their rows. A blend also reads `event_type` and
        `quantity`, if they are there. The result of `fit` needs no `events`: it then goes by its own.

        The answer is for `users`, by default all in `events`. Those without an event on an item that the
        model knows get the trending items, whose score is their recent number of users.

        `at` is the time of the request, for all users or by user id. By default it is the
        end of the bundle's last day, or the time of the user's last event if that is later.

        `kind` is `for_you`, `buy_again` or `new_to_you`. Each of `filters` is `COLUMN:VALUE` or
        `COLUMN:LOW..HIGH`. `reasons` adds the columns `source` and `because_of`.
        """
        if kind not in LIST_KINDS:
            raise RequestError(f"kind must be one of {', '.join(LIST_KINDS)}, not {kind!r}.")
        k, limits, bundle = as_count(k), as_limits(filters, exclude), self._bundle
        (wanted, histories), shape = self._histories(events, users), bundle.shape(kind, limits, reasons)
        queries = bundle.queries(wanted, histories, request_times(at, wanted), limits)
        return self._frame(((ids, bundle.recommend(ids, query, k, shape)) for ids, query in queries), reasons)

    def rerank(
        self,
        events: pd.DataFrame | None,
        items: Iterable[str | int],
        users: Iterable[str | int] | None = None,
        *,
        filters: Iterable[str] = (),
        exclude: Iterable[str | int] = (),
        reasons: bool = False,
    ) -> pd.DataFrame:
        """These items in each user's order. Those that the model does not know come last."""
        limits, bundle = as_limits(filters, exclude), self._bundle
        known, unknown = bundle.given(as_ids(items, "items").to_pylist(), limits)
        wanted, histories = self._histories(events, users)
        queries = bundle.queries(wanted, histories, limits=limits)
        found = ((ids, bundle.policy.order(query, known, len(unknown), ids)) for ids, query in queries)
        return self._frame(found, reasons, unknown)

    def together(
        self,
        items: Iterable[str | int],
        k: int = 10,
        *,
        filters: Iterable[str] = (),
        exclude: Iterable[str | int] = (),
    ) -> pd.DataFrame:
        """For each known item, as `given_item_id`, those that are bought or seen together with it."""
        return self._related("together", items, as_count(k), as_limits(filters, exclude))

    def similar(
        self,
        items: Iterable[str | int],
        k: int = 10,
        *,
        filters: Iterable[str] = (),
        exclude: Iterable[str | int] = (),
    ) -> pd.DataFrame:
        """For each item that the network knows, as `given_item_id`, those nearest by its vectors."""
        return self._related("similar", items, as_count(k), as_limits(filters, exclude))

    def trending(
        self, k: int = 10, *, filters: Iterable[str] = (), exclude: Iterable[str | int] = ()
    ) -> pd.DataFrame:
        """The items that the most users have had of late, as `item_id`, `rank` and `score`."""
        found = self._bundle.trending(as_count(k), as_limits(filters, exclude))
        return self._frame([(pa.array([""]), found)], False)[["item_id", "rank", "score"]]

    def _related(self, kind: Related, items: Iterable[str | int], k: int, limits: Limits) -> pd.DataFrame:
        ids, bundle = as_ids(items, "items").unique(), self._bundle
        numbers = bundle.numbers_of(ids.to_pylist(), "items")
        known = bundle.relates(kind, numbers)
        frame = self._frame([(ids.filter(known), bundle.related(kind, numbers[known], k, limits))], False)
        return frame[["user_id", "item_id", "rank", "score"]].rename(columns={"user_id": "given_item_id"})

    def _frame(
        self, batches: Iterable[tuple[pa.Array, Lists]], reasons: bool, unknown: Sequence[str] = ()
    ) -> pd.DataFrame:
        ids, holdout = self._bundle.policy.item_ids, bool(self._bundle.policy.holdout)
        ids = pa.concat_arrays([ids, pa.array(unknown, ids.type)])
        tables = (as_table(*batch, ids, holdout=holdout, reasons=reasons) for batch in batches)
        return pa.concat_tables(tables).to_pandas()

    def _histories(
        self, events: pd.DataFrame | None, users: Iterable[str | int] | None
    ) -> tuple[pa.Array, Sequences]:
        return self._own_histories(users) if events is None else as_histories(self._bundle, events, users)

    def _own_histories(self, users: Iterable[str | int] | None) -> tuple[pa.Array, Sequences]:
        ids, known, histories = self._fitted
        if users is None:
            return ids, histories
        known.refuse_misspelt(wanted := as_ids(users, "users").unique(), "users")
        rows = known.exact.numbers(wanted)
        own = histories.take(np.maximum(rows, 0))
        return wanted, own.first(np.where(rows < 0, 0, own.lengths))

    @cached_property
    def _fitted(self) -> tuple[pa.Array, KnownIds, Sequences]:
        if not self._fitted_on:
            raise RequestError("A loaded model holds no histories. Give it the users' `events`.")
        ids, parts = zip(*self._fitted_on(), strict=True)
        return (users := pa.concat_arrays(ids)), KnownIds(Vocabulary(users)), Sequences.concatenate(parts)
