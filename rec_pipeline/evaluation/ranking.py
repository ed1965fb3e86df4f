"""Exact ranking of a whole catalogue, in fp32 and in memory that does not grow with it."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from rec_pipeline.data.sequences import Sequences
from rec_pipeline.errors import DivergedError
from rec_pipeline.evaluation.lists import Ranking
from rec_pipeline.evaluation.products import largest, product

TILE_ITEMS = 32_768
_TILE_NUMBERS = 2**21
"""Wide vectors make a tile shorter: reading one from a sharded table takes several copies of it."""
_BLOCK_SCORES = {"cpu": 2**21, "cuda": 2**27}


@torch.no_grad()
def rank_catalogue(
    queries: Tensor,
    vectors: Callable[[Tensor], Tensor],
    size: int,
    *,
    barred: Sequences | None = None,
    withheld: np.ndarray | None = None,
    k: int = 0,
    targets: np.ndarray | None = None,
) -> Ranking:
    """Scores items `0..size` by their dot product with each of `queries`, `[users, width]`.

    `vectors` gives the items' vectors, `barred` the items that each user must not get, `withheld`
    (bool `[size]`) those that nobody gets, and `targets` the item to rank for each user, or -1.
    Ties count against the target.
    """
    users, device = len(queries), queries.device
    barred_users, barred_items = _pairs(barred)
    reachable = np.zeros(users, dtype=bool) if targets is None else targets >= 0
    if targets is not None:
        reachable[barred_users[barred_items == targets[barred_users]]] = False
        wanted = torch.tensor(np.maximum(targets, 0), dtype=torch.int64, device=device)
        thresholds = _tie_thresholds(queries, vectors(wanted))
    ranks = torch.zeros(users, dtype=torch.float64, device=device)
    best_scores = queries.new_full((users, k), -torch.inf)
    best_items = torch.full((users, k), -1, device=device)

    step = min(TILE_ITEMS, max(_TILE_NUMBERS // queries.shape[1], 1))
    for first in range(0, size, step):
        tile = vectors(torch.arange(first, min(first + step, size), device=device))
        here = (barred_items >= first) & (barred_items < first + len(tile))
        hidden = (
            None if withheld is None else torch.from_numpy(withheld[first : first + len(tile)]).to(device)
        )
        for rows, scores in _score_blocks(queries, tile, barred_users[here], barred_items[here] - first):
            if hidden is not None:
                scores.masked_fill_(hidden, -torch.inf)
            if k:
                values, columns = largest(scores, k)
                best_scores[rows], order = torch.cat([best_scores[rows], values], 1).topk(k)
                best_items[rows] = torch.cat([best_items[rows], columns + first], 1).gather(1, order)
            if targets is not None:
                ranks[rows] += scores.ge_(thresholds[rows]).sum(1)

    return Ranking(
        np.where(reachable, ranks.clamp_min(1).cpu().numpy(), np.inf),
        best_items.masked_fill(best_scores == -torch.inf, -1).cpu().numpy(),
        best_scores.cpu().numpy(),
    )


def _pairs(barred: Sequences | None) -> tuple[np.ndarray, np.ndarray]:
    if barred is None:
        return np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64)
    return np.repeat(np.arange(len(barred)), barred.lengths), barred.items.astype(np.int64)


def _tie_thresholds(queries: Tensor, targets: Tensor) -> Tensor:
    """`[users, 1]`: each target's score, less what another order of summing could change in it.

    Equal vectors then tie wherever they lie in a matrix product, and the target always counts itself.
    """
    terms = queries * targets
    rounding = terms.abs().sum(1) * queries.shape[1] ** 0.5 * torch.finfo(torch.float32).eps
    return (terms.sum(1) - rounding).unsqueeze(1)


def _score_blocks(
    queries: Tensor, tile: Tensor, barred_users: np.ndarray, barred_columns: np.ndarray
) -> Iterator[tuple[slice, Tensor]]:
    """The scores of a few users at a time. `barred_users` ascends."""
    if len(queries) and not (queries.norm(dim=1).max() * tile.norm(dim=1).max()).isfinite():
        raise DivergedError("The model's scores are not finite (NaN or infinite), so nothing can be ranked.")
    size = _BLOCK_SCORES[queries.device.type] // len(tile)
    cells = torch.from_numpy(barred_users % size * len(tile) + barred_columns).to(queries.device)
    for start in range(0, len(queries), size):
        scores = product(queries[start : start + size], tile)
        low, high = barred_users.searchsorted([start, start + size])
        scores.view(-1).index_fill_(0, cells[low:high], -torch.inf)
        yield slice(start, start + size), scores
