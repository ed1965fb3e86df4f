"""A retrieval model: item vectors, a sequence encoder over them, and a loss."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import normalize

from rec_pipeline.config.model import Cosine, ModelSettings
from rec_pipeline.tables.base import Lookup, TableSpec
from rec_pipeline.tables.stored import ITEM_TABLE
from rec_pipeline.tasks.retrieval.losses import Contest, softmax_loss
from rec_pipeline.tasks.retrieval.packing import Packed
from rec_pipeline.tasks.retrieval.sasrec import SASRec
from rec_pipeline.training.batch import Batch

ENCODERS = {"sasrec": SASRec}
"""By `model.kind`. An encoder has `blocks`, and is called as `SASRec` is."""


@dataclass
class NextItems(Batch):
    """Histories whose every event predicts the next. Items are numbered as in the step's lookup."""

    packed: Packed
    log_q: float
    """See `Contest.log_q`."""
    inputs: Tensor
    """int64 `[slots]`."""
    targets: Tensor
    """int64 `[slots]`, -1 at padding."""
    candidates: Tensor
    """int64 `[m]`: what the targets compete with."""
    clashes: Tensor
    """int64 `[slots]`: see `Contest.clashes`."""


def item_table(settings: ModelSettings, rows: int) -> TableSpec:
    """The one table, which serves both the input and the output."""
    return TableSpec(ITEM_TABLE, rows, settings.width, deviation=0.02)


def item_vectors(settings: ModelSettings, rows: Tensor) -> Tensor:
    """What the table's rows stand for, both in a history and as candidates."""
    return normalize(rows) if isinstance(settings.similarity, Cosine) else rows


class RetrievalModel(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.encoder = ENCODERS[settings.kind](settings)

    def queries(self, items: Tensor, packed: Packed, only: Tensor | None = None) -> Tensor:
        """An item's score is the dot product of its vector and the query."""
        states, similarity = self.encoder(items, packed, only), self.settings.similarity
        if isinstance(similarity, Cosine):
            return states * (similarity.scale / states.norm(dim=1, keepdim=True).clamp_min(1e-12))
        return states

    def forward(self, batch: NextItems, lookup: Lookup) -> tuple[Tensor, Contest]:
        items = item_vectors(self.settings, lookup.rows[ITEM_TABLE])
        contest = Contest(
            queries=self.queries(items.index_select(0, batch.inputs), batch.packed),
            targets=items.index_select(0, batch.targets.clamp_min(0)),
            candidates=items.index_select(0, batch.candidates),
            clashes=batch.clashes,
            real=batch.targets >= 0,
            log_q=batch.log_q,
        )
        return softmax_loss(contest), contest
