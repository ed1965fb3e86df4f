"""The contract tests, for a plug-in to inherit: `source.SourceContract` and `encoder.EncoderContract`.

They need pytest. The other modules here hold their synthetic shops and ranks, and can change.
"""

import pytest

pytest.register_assert_rewrite(f"{__name__}.source", f"{__name__}.encoder")
