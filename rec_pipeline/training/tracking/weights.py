"""Statistics of the weights, sharded tables included. Nothing here draws a random number."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from rec_pipeline.config.outputs import TrackingSettings
from rec_pipeline.tables.base import Pieces, Tables
from rec_pipeline.training.ranks import gather
from rec_pipeline.training.rates import table_parameter

_SAMPLE_ROWS = 1024


@torch.no_grad()
def weight_figures(
    dense: Mapping[str, Tensor], tables: Tables, settings: TrackingSettings
) -> dict[str, float]:
    """All ranks call this together."""
    table_pieces = {table_parameter(name): pieces for name, pieces in tables.weights().items()}
    everything = {name: Pieces.whole(tensor) for name, tensor in dense.items()} | table_pieces
    chosen = {
        name: pieces for name, pieces in everything.items() if name.startswith(settings.weight_prefixes)
    }
    sums = gather({name: _sums(pieces.held.values()) for name, pieces in chosen.items()})
    figures: dict[str, float] = {}
    for name, pieces in chosen.items():
        holders = sums[:1] if pieces.replicated else sums
        totals, squares, largest = zip(*(holder[name] for holder in holders), strict=True)
        reduced = {
            "norm": sum(squares) ** 0.5,
            "mean": sum(totals) / torch.Size(pieces.shape).numel(),
            "max_abs": max(largest),
        }
        figures |= {
            f"model/{reduction}/{name}": reduced[reduction] for reduction in settings.weight_reductions
        }
    row_norms = {name: _row_norm(pieces) for name, pieces in table_pieces.items() if pieces.held}
    for rank, norms in enumerate(gather(row_norms)):
        figures |= {f"model/row_norm/{name}/rank_{rank}": norm for name, norm in norms.items()}
    return figures


def _sums(pieces: Iterable[Tensor]) -> tuple[float, float, float]:
    """The sum, the sum of squares and the largest magnitude, without a copy of any piece."""
    total = squares = largest = 0.0
    for piece in pieces:
        low, high = torch.aminmax(piece)
        total += float(piece.sum())
        squares += float(piece.norm(dim=-1).square().sum())
        largest = max(largest, -float(low), float(high))
    return total, squares, largest


def _row_norm(pieces: Pieces) -> float:
    """The mean norm of an evenly spaced sample of this rank's rows."""
    samples = [piece[:: -(-len(piece) // _SAMPLE_ROWS)].norm(dim=1) for piece in pieces.held.values()]
    return float(torch.cat(samples).mean())
