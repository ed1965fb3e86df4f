"""Generated requests, valid and not, get no server error, and only answers that /openapi.json describes."""

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from rec_pipeline.config.loading import load_project
from rec_pipeline.serving.api import create_app
from rec_pipeline.storage.artifact import FORMAT
from rec_pipeline.tasks.registry import load_champion
from tests.stores.released import released_folder

CHECKS = [
    schemathesis.checks.not_a_server_error,
    schemathesis.checks.status_code_conformance,
    schemathesis.checks.content_type_conformance,
    schemathesis.checks.response_schema_conformance,
]
KNOWN = {"user_id": "shopper-0002", "item_id": "sku-0003", "node_id": "001"}
"""Random ids alone would never get past the lookup."""


@pytest.mark.parametrize("model", ["retriever", "ranker", "graph"])
def test_generated_requests(model):
    project = load_project(overrides=[f"store={released_folder(FORMAT, model)}", "serve.max_k=50"])
    schema = schemathesis.openapi.from_asgi(
        "/openapi.json", create_app(load_champion(project), project.serve)
    )
    statuses = set()

    @settings(
        max_examples=12, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
    )
    @given(st.data(), st.booleans())
    def check(operation, mode, data, known):
        case = data.draw(operation.as_strategy(mode))
        for part in (case.path_parameters, case.body) if known else ():
            if isinstance(part, dict):
                part.update({name: KNOWN[name] for name in KNOWN.keys() & part.keys()})
        statuses.add(case.call_and_validate(checks=CHECKS).status_code)

    for operation in (result.ok() for result in schema.get_all_operations()):
        check(operation, GenerationMode.POSITIVE)
        if operation.query or operation.body:
            check(operation, GenerationMode.NEGATIVE)
    assert {200, 422} <= statuses
