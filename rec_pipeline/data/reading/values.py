"""A column of any type as text or as numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_pipeline.data.reading.table import content, flags

NUMBER = r"^[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?$"


def as_text(values: pa.Array) -> pa.StringArray:
    """Text stays as it is. Whole numbers have no decimal point, whatever their type; NaN is null."""
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        return _as_uuid(values.storage) if kind.extension_name == "arrow.uuid" else as_text(values.storage)
    if pa.types.is_floating(kind):
        numbers = values.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 2.0**63))
        integers = pc.if_else(whole, numbers, None).cast(pa.int64(), safe=False)
        return pc.coalesce(
            integers.cast(pa.string()), pc.if_else(pc.is_nan(numbers), None, values).cast(pa.string())
        )
    if pa.types.is_decimal(kind):
        return pc.replace_substring_regex(values.cast(pa.string()), r"\.0*$|^(0)E-\d+$", r"\1")
    if pa.types.is_fixed_size_binary(kind) and kind.byte_width == 16:
        return _as_uuid(values)
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:  # Bytes that are no text. Those that are, in other rows, must stay the same.
        return pa.array([_decoded(value) for value in values.to_pylist()], pa.string())


def _decoded(value: bytes | None) -> str | None:
    try:
        return value.decode() if value is not None else None
    except UnicodeDecodeError as error:
        return error.object.hex()


def _as_uuid(values: pa.FixedSizeBinaryArray) -> pa.StringArray:
    digits = content(values.fill_null(bytes(16)).cast(pa.binary())).to_pybytes().hex().encode()
    texts = pa.array(np.frombuffer(digits, "S32")).cast(pa.string())
    parts = [
        pc.utf8_slice_codeunits(texts, *span) for span in ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))
    ]
    return pc.if_else(values.is_valid(), pc.binary_join_element_wise(*parts, "-"), None)


def as_numbers(values: pa.Array) -> np.ndarray:
    """float64, with NaN for what is no number. A decimal comma counts as a point."""
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        texts = pc.utf8_trim_whitespace(as_text(values))
        values = pc.replace_substring(
            pc.if_else(pc.match_substring_regex(texts, NUMBER), texts, None), ",", "."
        )
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def is_text(values: pa.Array) -> bool:
    return pa.types.is_string(values.type) or pa.types.is_large_string(values.type)


def is_blank(texts: pa.StringArray) -> np.ndarray:
    return ~flags(pc.and_not(pc.not_equal(texts, ""), pc.utf8_is_space(texts)))
