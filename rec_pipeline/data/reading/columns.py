from rec_pipeline.errors import InputError


class SchemaError(InputError):
    """A file lacks a column that is needed, or has several that could be it."""
