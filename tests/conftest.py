import os
from pathlib import Path

import pytest

os.environ.update(
    NO_GCE_CHECK="true",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    DAGSTER_DISABLE_TELEMETRY="1",
)


@pytest.fixture(scope="session")
def real_data():
    """The public data sets, which are not part of the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder
