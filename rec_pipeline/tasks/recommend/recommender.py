"""Recommending from pandas. Neither Dagster nor TorchRec is imported."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pydantic import ValidationError

from rec_pipeline.config.features import FeatureSettings
from rec_pipeline.config.outputs import LIST_KINDS, ListKind, RecommendSettings
from rec_pipeline.config.tasks import RANKING, RETRIEVAL
from rec_pipeline.data.id_numbers import numbers_in
from rec_pipeline.data.records.vocabulary import Vocabulary
from rec_pipeline.data.sequences import Sequences
from rec_pipeline.errors import RequestError
from rec_pipeline.serving.frames import as_count, as_ids, as_microseconds
from rec_pipeline.serving.opening import open_bundle
from rec_pipeline.serving.rules import Rules
from rec_pipeline.serving.spelling import KnownIds
from rec_pipeline.tasks.ranking.reranking import Reranker
from rec_pipeline.tasks.recommend.bundle import Bundle, Limits, Related
from rec_pipeline.tasks.recommend.dataset.encoding import basket_order
from rec_pipeline.tasks.recommend.item_columns import as_cells, stored_item_columns
from rec_pipeline.tasks.recommend.list_tables import as_table
from rec_pipeline.tasks.recommend.model_evaluation import Evaluation
from rec_pipeline.tasks.recommend.policy import Lists
from rec_pipeline.tasks.recommend.saving import save_model

Time = datetime | float | str
"""A number is Unix seconds."""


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
        settings = _settings(holdout=holdout, diversity=diversity, new_items=new_items)
        columns = stored_item_columns(artifact) if catalogue is None else _item_columns(catalogue)
        bundle = Bundle(artifact, place, rules, reranker, settings=settings, columns=columns)
        if catalogue is not None and columns is not None:
            _check_items(bundle, columns["item_id"].combine_chunks(), "catalogue")
        for name, ids in given.items():
            _check_items(bundle, ids, name, strict=True)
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
        k, limits, bundle = as_count(k), _limits(filters, exclude), self._bundle
        (wanted, histories), shape = self._histories(events, users), bundle.shape(kind, limits, reasons)
        queries = bundle.queries(wanted, histories, _request_times(at, wanted), limits)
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
        limits, bundle = _limits(filters, exclude), self._bundle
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
        return self._related("together", items, as_count(k), _limits(filters, exclude))

    def similar(
        self,
        items: Iterable[str | int],
        k: int = 10,
        *,
        filters: Iterable[str] = (),
        exclude: Iterable[str | int] = (),
    ) -> pd.DataFrame:
        """For each item that the network knows, as `given_item_id`, those nearest by its vectors."""
        return self._related("similar", items, as_count(k), _limits(filters, exclude))

    def trending(
        self, k: int = 10, *, filters: Iterable[str] = (), exclude: Iterable[str | int] = ()
    ) -> pd.DataFrame:
        """The items that the most users have had of late, as `item_id`, `rank` and `score`."""
        found = self._bundle.trending(as_count(k), _limits(filters, exclude))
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
        if events is None:
            return self._own_histories(users)
        user_ids, item_ids, times = _columns(events, self._bundle.as_of)
        wanted = (user_ids if users is None else as_ids(users, "users")).unique()
        _check_items(self._bundle, item_ids, "item_id")
        if users is not None:
            KnownIds(Vocabulary(user_ids.unique())).refuse_misspelt(wanted, "users")
        rows = numbers_in(user_ids, wanted)
        in_baskets = self._bundle.has_baskets and "timestamp" in events
        ties = basket_order(user_ids, item_ids, times) if in_baskets else np.zeros_like(times)
        order = np.lexsort((ties, times, rows))[(rows < 0).sum() :]
        histories = Sequences(
            users=np.arange(len(wanted)),
            offsets=rows[order].searchsorted(np.arange(len(wanted) + 1)),
            items=numbers_in(item_ids, self._bundle.items["item_id"])[order],
            times=times[order],
            columns={
                name: values[order] for name, values in _extras(events, self._bundle.event_types).items()
            },
        )
        return wanted, histories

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


def _settings(**given: object) -> RecommendSettings:
    try:
        return RecommendSettings.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        raise RequestError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}.") from None


def _limits(filters: Iterable[str], exclude: Iterable[str | int]) -> Limits:
    given = (
        (filters,)
        if isinstance(filters, str | Mapping) or not isinstance(filters, Iterable)
        else tuple(filters)
    )
    if not all(isinstance(one, str) for one in given):
        raise RequestError('filters must be texts, such as ["category:tea", "price:..5"].')
    return Limits(tuple(map(str, given)), as_ids(exclude, "exclude").to_pylist())


def _item_columns(catalogue: pd.DataFrame) -> pa.Table:
    """As `read_item_columns` gives them. Of an item's rows, the last counts."""
    if (
        not isinstance(catalogue, pd.DataFrame)
        or "item_id" not in catalogue
        or not catalogue.columns.is_unique
    ):
        raise RequestError("catalogue must be a pandas DataFrame with distinct columns, item_id among them.")
    rows = catalogue.drop_duplicates("item_id", keep="last")
    columns = {"item_id": as_ids(rows["item_id"], "item_id")}
    for name, values in rows.drop(columns="item_id").items():
        try:
            cells = pa.array(values, from_pandas=True)
        except pa.ArrowException:  # Numbers among texts.
            cells = pa.array(values.astype("string"))
        cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        columns[str(name)] = as_cells(cells, FeatureSettings().category_separator)[0]
    return pa.table(columns)


def _check_items(bundle: Bundle, ids: pa.Array, name: str, strict: bool = False) -> None:
    """Refuses ids that cannot be meant as they are, and warns of others that match nothing at all."""
    ids, known = ids.unique(), bundle.items["item_id"]
    bundle.known.refuse_misspelt(ids, name, strict)
    if not len(ids) or (bundle.known.exact.numbers(ids) >= 0).any():
        return
    message = f"No id in {name} is known: it has {ids[0].as_py()!r}, and the model {known[0].as_py()!r}."
    numbers = pc.all(pc.ascii_is_decimal(ids)).as_py() and not pc.any(pc.ascii_is_decimal(known)).as_py()
    if numbers or name == "allow":
        raise RequestError(message)
    warnings.warn(message, stacklevel=3)


def _request_times(at: Time | Mapping[str, Time] | pd.Series | None, users: pa.Array) -> np.ndarray | None:
    if at is None:
        return None
    if not isinstance(at, Mapping | pd.Series):
        return as_microseconds(pd.Series([at]), "at").repeat(len(users))
    times = pd.Series(at)
    if ((rows := numbers_in(users, as_ids(times.index, "at"))) < 0).any():
        raise RequestError(f"at has no time for the user {users[rows.argmin()].as_py()!r}.")
    return as_microseconds(times, "at")[rows]


def _extras(events: pd.DataFrame, types: list[str]) -> dict[str, np.ndarray]:
    found = {}
    if "event_type" in events:
        found["types"] = pd.Index(types).get_indexer(
            pd.Index(events["event_type"].astype("string").str.strip().str.lower())
        )
    if "quantity" in events:
        found["quantities"] = pd.to_numeric(events["quantity"], errors="coerce").to_numpy(
            np.float32, na_value=np.nan
        )
    return found


def _columns(events: pd.DataFrame, untimed: int) -> tuple[pa.Array, pa.Array, np.ndarray]:
    if not isinstance(events, pd.DataFrame):
        raise RequestError(f"events must be a pandas DataFrame, not a {type(events).__name__}.")
    if events.empty:
        return pa.array([], pa.string()), pa.array([], pa.string()), np.zeros(0, dtype=np.int64)
    names = list(events.columns)
    # Other columns without a timestamp suggest a time under another name, whose order would be lost.
    for name in ("user_id", "item_id", "timestamp")[: max(len(names), 2)]:
        if names.count(name) != 1:
            raise RequestError(f"events needs one column {name}, and has: {', '.join(map(str, names))}.")
    times = as_microseconds(events["timestamp"]) if "timestamp" in names else np.full(len(events), untimed)
    return as_ids(events["user_id"], "user_id"), as_ids(events["item_id"], "item_id"), times
