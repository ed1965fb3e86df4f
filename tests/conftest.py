import gc
import os
import signal
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.gcs import running_proxy

os.environ.update(
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="true",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    DAGSTER_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    # More processes run than there are cores, so a thread that spins holds up the one it waits for.
    OMP_WAIT_POLICY="PASSIVE",
    OPENBLAS_NUM_THREADS="1",
)
# A shell's background job ignores SIGINT. Dagster copies that to SIGTERM, and no child could then be ended.
signal.signal(signal.SIGINT, signal.default_int_handler)


GROUPS = ("daemon", "slurm", "plane", "shop", "finished", "training", "lab", None)
"""In the order in which they start. The daemon's test mostly waits, so it must not be left to run alone."""


def group_of(item):
    if item.path.name == "test_automation.py":
        return "daemon"
    group = next((name for name in GROUPS if name in item.fixturenames), None)
    return "training" if group == "lab" and item.path.parent.name == "training" else group


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to the same process, so that it is made once."""
    items.sort(key=lambda item: GROUPS.index(group_of(item)))
    for item in items:
        if group := group_of(item):
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    """As the command does: scanning the imported modules takes a quarter of a test that runs Dagster."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def _never_google():
    """A gs:// URI in a test that asked for no bucket goes to a port of ours that accepts nothing."""
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


@pytest.fixture(scope="session")
def _shared_proxy():
    with running_proxy() as proxy:
        yield proxy


@pytest.fixture
def gcs_proxy(_shared_proxy, monkeypatch):
    """The fault proxy in front of the emulator. This process and those it starts use it for gs://."""
    for name, value in _shared_proxy.environment.items():
        monkeypatch.setenv(name, value)
    yield _shared_proxy
    _shared_proxy.reset()


@pytest.fixture
def bucket(gcs_proxy):
    """The gs:// URI of a new, empty bucket."""
    return gcs_proxy.new_bucket()


@pytest.fixture(params=["disk", "gcs"])
def anywhere(request, tmp_path):
    """The URI of a folder that does not exist yet: once on the disk, once in a bucket."""
    root = tmp_path if request.param == "disk" else request.getfixturevalue("bucket")
    return f"{root}/folder"


@pytest.fixture(scope="session")
def real_data():
    """The public data sets, which are not part of the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _own_dagster_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("DAGSTER_HOME", raising=False)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    from rec_pipeline.testing.lab import Lab
    from rec_pipeline.testing.rank_pool import shared_pool

    return Lab(tmp_path_factory.mktemp("lab"), shared_pool(), hooks="tests.hooks")


@pytest.fixture
def fit_small(lab, monkeypatch):
    """Call it to give `rec_pipeline.fit` the grocer's settings and these, and the lab's ranks."""
    import rec_pipeline
    from rec_pipeline.notebook import fitting
    from tests.tasks.recommend.grocer import SETTINGS

    def with_settings(**own):
        def fit(events, items=None, settings=()):
            return fitting.fit(events, items, dict(one.split("=") for one in SETTINGS) | own | dict(settings))

        monkeypatch.setitem(vars(rec_pipeline), "fit", fit)

    monkeypatch.setattr(fitting, "run_relayed", lab.pool)
    return with_settings


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """The folders of a tiny `bert` and a tiny `llama`."""
    from tests.backbones import write_backbone

    return SimpleNamespace(
        **{kind: write_backbone(tmp_path_factory.mktemp(kind), kind) for kind in ("bert", "llama")}
    )


@pytest.fixture(scope="session")
def nights(lab):
    """Three weekly models in one store, each promoted. Tests change only copies of it."""
    from tests.nights import DATES, night

    store = lab.new_store()
    return [night(lab, store, day) for day in DATES]


@pytest.fixture
def nights_store(lab, nights):
    return lab.copy(nights[0].store)


@pytest.fixture
def webhook():
    from tests.webhook import listening_webhook

    with listening_webhook() as hook:
        yield hook
