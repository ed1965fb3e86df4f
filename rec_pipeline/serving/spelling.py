"""Detects ids that were mangled on their way to the model, such as `007` read as `7`, among unknown ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.table import flags, matches
from rec_pipeline.data.records.vocabulary import Vocabulary
from rec_pipeline.errors import RequestError

_PADDED = r"^\s|\s$|^0\d+$|^\d+\.0+$"
_CHANGES = {r"^0\d+$|^\d+\.0+$": r"^\d+$", r"^\s|\s$": ".", r"\p{Lu}": r"\p{Ll}", r"\p{Ll}": r"\p{Lu}"}
"""If a known id matches a key, another spelling of it can match the value."""


class KnownIds:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.exact, self._loose = vocabulary, Vocabulary(pc.utf8_lower(_bare(vocabulary.ids)))
        possible = (theirs for ours, theirs in _CHANGES.items() if matches(vocabulary.ids, ours).any())
        self._suspect = "|".join([_PADDED, *possible])
        """Only an id that matches this can be misspelt, which spares most requests the look-ups."""

    def refuse_misspelt(self, ids: pa.Array, name: str, strict: bool = False) -> None:
        """Raises if an unknown id differs from a known one only in leading zeros, `.0`, spaces or case.

        `7` and `007` can be two items, so such ids count as new when outnumbered by ids that kept their
        zeros or case. With `strict`, one counts as new only if the known spelling is given too.
        """
        ids = ids.unique().drop_null()
        if not matches(ids, self._suspect).any():
            return
        known = self.exact.numbers(ids) >= 0
        if known.all():
            return
        bare = _bare(ids)
        rows = np.where(known, -1, self._loose.numbers(pc.utf8_lower(bare)))
        if not (rows >= 0).any():
            return
        given, meant = ids.filter(rows >= 0), self.exact.ids.take(rows[rows >= 0])
        only_case = flags(pc.equal(pc.utf8_lower(given), pc.utf8_lower(meant)))
        if strict:
            wrong = ~flags(pc.is_in(meant, ids))
        else:
            intact = known & flags(pc.not_equal(ids, bare))
            wrong = np.where(
                only_case, only_case.sum() > max(known.sum(), 1), (~only_case).sum() > intact.sum()
            )
        if wrong.any():
            first = int(wrong.argmax())
            raise RequestError(
                f"{name} has {given[first].as_py()[:100]!r}, which is known only as "
                f"{meant[first].as_py()[:100]!r}. Read ids as text, spelt as in the log."
            )


def _bare(ids: pa.Array) -> pa.Array:
    """Strips the spaces around an id, and a whole number's leading zeros and `.0`."""
    return pc.replace_substring_regex(pc.utf8_trim_whitespace(ids), r"^0*(\d+)(\.0+)?$", r"\1")
