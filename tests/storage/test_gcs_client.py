"""Faults and credentials. Google's side is always the loopback proxy or a mock."""

import random
import socket
from unittest import mock

import aiohttp
import google.auth
import pytest
from google.auth.credentials import Credentials
from google.auth.exceptions import DefaultCredentialsError, RefreshError, TransportError

from rec_pipeline.errors import InputError, PipelineError
from rec_pipeline.storage import files, gcs, gcs_client
from rec_pipeline.storage.artifact import Recipe
from rec_pipeline.storage.store import Store

CONTENT = random.Random(0).randbytes(60_000)
LARGE = CONTENT * 90  # Above the 5 MiB from which gcsfs uploads in chunks.
FAULTS = [401, 429, 502, 503, "drop", "lose_answer"]
CUTS = ["cut", "cut_unannounced"]
RECIPE = Recipe(kind="table", code_version=1)


@pytest.fixture(autouse=True)
def _quiet_new_client(caplog):
    gcs_client._connect.cache_clear()
    yield
    gcs_client._connect.cache_clear()
    assert not caplog.get_records("call")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("REC_PIPELINE_GCS_PATIENCE", "0.1")


@pytest.fixture
def stored(bucket):
    files.create(f"{bucket}/log/file", CONTENT)
    return f"{bucket}/log/file"


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(gcs, "UPLOAD_CHUNK", 2 << 20)


def write_two_files(draft):
    draft.write("first", b"small")
    draft.write("second", LARGE)
    return {}


def read_in_a_stream(uri):
    with files.open_read(uri) as file:
        return file.read()


@pytest.mark.parametrize("kind", FAULTS + CUTS)
def test_reads_outlast_passing_faults(stored, bucket, gcs_proxy, kind):
    reads = [
        (lambda: files.read_bytes(stored), CONTENT),
        (lambda: files.read_range(stored, 10, 5000), CONTENT[10:5000]),
        (lambda: read_in_a_stream(stored), CONTENT),
        (lambda: files.list_names(bucket), ["log"]),
    ]
    for read, expected in reads:
        fault = gcs_proxy.inject(kind)
        assert read() == expected
        assert fault.hits == 1


@pytest.mark.parametrize("kind", CUTS)
@pytest.mark.parametrize("start", [None, 1000])
def test_a_cut_download_goes_on_where_it_broke_off(bucket, gcs_proxy, monkeypatch, kind, start):
    """Without patience, too: a download that gets further has not failed."""
    monkeypatch.setenv("REC_PIPELINE_GCS_PATIENCE", "0.001")
    files.create(uri := f"{bucket}/large", LARGE)
    gcs_proxy.inject(kind, times=3, path="alt=media")
    assert (files.read_range(uri, start, 10**9) if start else files.read_bytes(uri)) == LARGE[start:]
    offsets = [int(span.removeprefix("bytes=").partition("-")[0]) for span in gcs_proxy.ranges[1:]]
    assert len(offsets) == 3 and len(LARGE) / 4 < offsets[0] < offsets[1] < offsets[2]


def test_a_cut_download_of_an_object_that_is_then_replaced_starts_again(stored, gcs_proxy, monkeypatch):
    forward, new = gcs_proxy.forward, CONTENT[::-1]

    def replace_after_first_download(*request):
        monkeypatch.setattr(gcs_proxy, "forward", forward)
        answer = forward(*request)
        bucket = stored.split("/")[2]
        forward("POST", f"/upload/storage/v1/b/{bucket}/o?uploadType=media&name=log%2Ffile", {}, new)
        return answer

    monkeypatch.setattr(gcs_proxy, "forward", replace_after_first_download)
    gcs_proxy.inject("cut_unannounced")
    assert files.read_range(stored, 10, 50_000) == new[10:50_000]


def test_a_changed_byte_is_noticed(stored, gcs_proxy):
    fault = gcs_proxy.inject("flip", times=3)
    assert files.read_bytes(stored) == CONTENT
    assert fault.hits == 3


def test_an_object_that_always_arrives_damaged_is_given_up(stored, gcs_proxy, impatient):
    gcs_proxy.inject("flip", times=None)
    with pytest.raises(PipelineError, match="damaged"):
        files.read_bytes(stored)


def test_a_request_without_an_answer_is_repeated(bucket, gcs_proxy, monkeypatch):
    monkeypatch.setattr(gcs_client, "TIMEOUT", aiohttp.ClientTimeout(sock_read=0.3))
    fault = gcs_proxy.inject("stall")
    assert files.list_names(bucket) == []
    assert fault.hits == 1


@pytest.mark.parametrize("kind", FAULTS)
def test_an_artifact_is_published_whichever_write_fails(bucket, gcs_proxy, small_chunks, kind):
    # The small file, the start and the three chunks of the large one, and the manifest: each fails once.
    faults = [gcs_proxy.inject(kind, method="POST", after=passed) for passed in range(6)]
    store = Store(bucket)
    artifact = store.produce(RECIPE, write_two_files)
    assert [fault.hits for fault in faults] == [1] * 6
    assert store.published == [artifact] == Store(bucket).all("table")
    assert (artifact.read("first"), artifact.read("second")) == (b"small", LARGE)


@pytest.mark.parametrize("kind", ["lose_answer", *CUTS])
def test_a_writer_whose_answer_was_lost_knows_its_own_object(bucket, gcs_proxy, kind):
    gcs_proxy.inject(kind, method="POST")
    assert files.create(f"{bucket}/pointer", b"ours")
    assert [method for method, _ in gcs_proxy.requests].count("POST") == 2


@pytest.mark.parametrize(
    ("kind", "cause"),
    [(429, "status 429"), (503, "status 503"), ("drop", "connection breaks"), ("cut", "cut off")],
)
def test_a_lasting_fault_names_the_uri(stored, gcs_proxy, impatient, kind, cause):
    fault = gcs_proxy.inject(kind, times=None)
    for read in (files.read_bytes, files.list_files, files.exists, read_in_a_stream):
        with pytest.raises(PipelineError, match=f"{stored}: .*{cause}") as raised:
            read(stored)
        assert raised.value.exit_status == 1
    assert fault.hits >= 4


def test_a_service_that_is_down(impatient, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", host := f"127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(PipelineError, match=f"gs://bucket/file: no connection can be made to {host}"):
            files.read_bytes("gs://bucket/file")


@pytest.mark.parametrize("path", ["first", "upload_id", "manifest.json"])
def test_a_lasting_fault_in_a_write_publishes_nothing(bucket, gcs_proxy, impatient, small_chunks, path):
    gcs_proxy.inject(503, times=None, method="POST", path=path)
    with pytest.raises(PipelineError, match=f"Cannot write {bucket}/table/.*status 503") as raised:
        Store(bucket).produce(RECIPE, write_two_files)
    assert "upload_id" not in str(raised.value)
    assert Store(bucket).all("table") == []
    gcs_proxy.reset()
    assert Store(bucket).produce(RECIPE, write_two_files).read("second") == LARGE


def test_a_manifest_that_arrived_unanswered_keeps_its_files(bucket, gcs_proxy, impatient, small_chunks):
    gcs_proxy.inject("lose_answer", times=None, method="POST", path="manifest.json")
    with pytest.raises(PipelineError):
        Store(bucket).produce(RECIPE, write_two_files)
    assert Store(bucket).open("table", RECIPE.version).read("second") == LARGE


@pytest.mark.parametrize(("status", "cause"), [(401, "credentials were refused"), (403, "access is denied")])
@pytest.mark.parametrize(
    ("method", "use"),
    [
        ("GET", files.exists),
        ("GET", files.list_files),
        ("GET", files.read_bytes),
        ("POST", lambda uri: files.create(uri, b"x")),
        ("DELETE", files.remove),
    ],
)
def test_lasting_denial_of_access_is_bad_input(bucket, gcs_proxy, impatient, status, cause, method, use):
    fault = gcs_proxy.inject(status, times=None, method=method)
    with pytest.raises(InputError, match=f"{bucket}/file: .*{cause}"):
        use(f"{bucket}/file")
    assert (fault.hits > 1) == (status == 401)


def test_the_patience_must_be_a_number(bucket, monkeypatch):
    monkeypatch.setenv("REC_PIPELINE_GCS_PATIENCE", "long")
    with pytest.raises(InputError, match="REC_PIPELINE_GCS_PATIENCE"):
        files.exists(bucket)


class FakeCredentials(Credentials):
    def __init__(self, *failures):
        super().__init__()
        self.failures, self.refreshes = list(failures), 0

    def refresh(self, request):
        if self.failures:
            raise self.failures.pop()
        self.refreshes += 1
        self.token = f"secret-{self.refreshes}"


@pytest.fixture
def default_credentials(monkeypatch):
    monkeypatch.setattr(google.auth, "default", mock.Mock())
    return google.auth.default


@pytest.fixture
def as_in_production(gcs_proxy, default_credentials, monkeypatch):
    """Our code sees no emulator and signs in; gcsfs reads the variable itself, and goes to the proxy."""
    monkeypatch.setattr(gcs_client, "_emulator", lambda: "")


def test_the_emulator_is_used_anonymously(bucket, gcs_proxy, default_credentials):
    assert files.create(f"{bucket}/file", b"x")
    assert not default_credentials.called and not gcs_proxy.authorizations


def test_default_credentials_are_sent(bucket, gcs_proxy, as_in_production, default_credentials):
    hiccups = TransportError("no route"), RefreshError("busy", retryable=True)
    default_credentials.return_value = FakeCredentials(*hiccups), "project"
    assert files.create(f"{bucket}/file", b"x")
    assert gcs_proxy.authorizations == {"Bearer secret-1"}


def test_a_token_that_is_refused_is_replaced(bucket, gcs_proxy, as_in_production, default_credentials):
    default_credentials.return_value = FakeCredentials(), "project"
    gcs_proxy.inject(401, method="POST")
    assert files.create(f"{bucket}/file", b"x") and files.read_bytes(f"{bucket}/file") == b"x"
    assert gcs_proxy.authorizations == {"Bearer secret-1", "Bearer secret-2"}


@pytest.mark.parametrize(
    "outcome",
    [
        DefaultCredentialsError('File {"private_key": "secret"} was not found.'),
        PermissionError(13, "Permission denied", "secret.json"),
        [(FakeCredentials(RefreshError("invalid_grant: secret")), "project")],
    ],
)
def test_unusable_credentials_name_the_fix(bucket, gcs_proxy, as_in_production, default_credentials, outcome):
    default_credentials.side_effect = outcome
    with pytest.raises(InputError, match=f"{bucket}/file: .*gcloud auth application-default login") as raised:
        files.read_bytes(f"{bucket}/file")
    assert "secret" not in str(raised.value)
    assert gcs_proxy.requests == []
