import pytest

from tests.tasks.recommend.grocer import Run, events


@pytest.fixture(scope="session")
def grocer(lab):
    """All six sources and their blend, with repeats. Tests change only copies of its store."""
    return Run(lab, events())


@pytest.fixture(scope="session")
def new_only(grocer):
    return grocer.varied("recommend.filter_seen=true")
