from concurrent.futures import ThreadPoolExecutor
from datetime import date

from rec_pipeline.storage.champion import Promotion, current_champion, promote, promotions
from rec_pipeline.storage.store import Store


def candidate(day, name=None):
    return Promotion(bundle=name or f"b{day}", verdict="v", last_day=date(2024, 1, day))


def test_older_events_never_replace_newer_ones(anywhere):
    store = Store(anywhere)
    assert current_champion(store) is None
    for one in (candidate(2), candidate(2), candidate(1), candidate(2, "retuned"), candidate(3)):
        promote(store, one)
    assert [entry.bundle for entry in promotions(store)] == ["b2", "retuned", "b3"]


def test_of_many_writers_the_latest_events_win(anywhere):
    store = Store(anywhere)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda day: promote(store, candidate(day)), [3, 1, 6, 2, 5, 4]))
    days = [entry.last_day for entry in promotions(store)]
    assert days == sorted(set(days))
    assert current_champion(store).bundle == "b6"
