import gc
import weakref

from rec_pipeline.lifecycle.promotion import roll_back
from rec_pipeline.tasks.registry import load_champion, open_pipeline
from tests.command import wait_for


def test_the_old_model_is_freed_after_a_reload(lab, nights, nights_store, request):
    """Without Python's own collections, which a server with few allocations may wait hours for."""
    project = lab.project(nights_store, "serve.poll_seconds=0.02")
    reloader = load_champion(project)
    assert reloader.service.for_user("shopper-0002", 20).personalized
    old = [weakref.ref(one) for one in (reloader.service.bundle, reloader.service.bundle.network.retriever)]
    request.addfinalizer(gc.enable)
    gc.disable()
    with reloader.following():
        roll_back(open_pipeline(project, nights_store, lab.pool))
        wait_for(lambda: not any(one() for one in old), 60)
    assert reloader.service.artifact.version == nights[1].bundle.version
