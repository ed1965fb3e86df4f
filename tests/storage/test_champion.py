from concurrent.futures import ThreadPoolExecutor
from datetime import date

from rec_pipeline.storage.champion import Promotion, PromotionLog, current_champion, promote
from rec_pipeline.storage.store import Store


def candidate(day, checkpoint=None, bundle=None):
    checkpoint = checkpoint or f"c{day}"
    return Promotion(
        bundle=bundle or checkpoint, checkpoint=checkpoint, verdict="v", last_day=date(2024, 1, day)
    )


def test_who_may_replace_the_champion(anywhere):
    store = Store(anywhere)
    assert current_champion(store) is None
    assert promote(store, candidate(2), None) is promote(store, candidate(2), None) is None
    assert "later events" in promote(store, candidate(1), "c2")
    assert "not been compared" in promote(store, candidate(3), None)
    assert promote(store, candidate(2, "retuned"), "c2") is None
    assert "has been replaced" in promote(store, candidate(2), "retuned")
    assert promote(store, candidate(2, "retuned", "new titles"), "c2") is None
    assert [entry.bundle for entry in PromotionLog.read(store).entries] == ["c2", "retuned", "new titles"]


def test_the_same_weights_with_another_blend_or_ranker_must_face_the_champion(tmp_path):
    store = Store(str(tmp_path))
    promote(store, champion := candidate(1), None)
    for change in ({"blend": "trees"}, {"ranker": "r1"}):
        other = champion.model_copy(update=change | {"bundle": f"with {change}"})
        assert "not been compared" in promote(store, other, None)
        assert promote(store, other, champion.policy) is None
        champion = other
    assert "not been compared" in promote(store, candidate(2), champion.checkpoint)


def test_of_many_writers_who_beat_one_champion_exactly_one_replaces_it(anywhere):
    store = Store(anywhere)
    promote(store, candidate(1), None)
    with ThreadPoolExecutor(6) as pool:
        obstacles = list(pool.map(lambda day: promote(store, candidate(day), "c1"), range(2, 8)))
    assert obstacles.count(None) == 1
    assert [entry.bundle for entry in PromotionLog.read(store).entries] == [
        "c1",
        f"c{2 + obstacles.index(None)}",
    ]
