"""A synthetic shop for the demo and for tests: made-up products, and shoppers with habits to learn.

Each shopper favours two departments and one brand. A main product is often followed by its own
accessories, one after the other.
"""

import csv
import io
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, timedelta

import numpy as np

from rec_pipeline.storage import files

FIRST_DAY = date(2024, 1, 1)
LAST_DAY = date(2024, 4, 30)

_DEPARTMENTS = (
    ("Tent", "Groundsheet", "Sleeping Bag", "Lantern"),
    ("Espresso Machine", "Coffee Grinder", "Milk Jug", "Cup Set"),
    ("Road Bike", "Helmet", "Bike Lock", "Floor Pump"),
    ("Camera", "Zoom Lens", "Tripod", "Camera Bag"),
    ("Guitar", "Amplifier", "Guitar Strap", "Tuner"),
    ("Running Shoes", "Running Socks", "Sports Watch", "Water Bottle"),
    ("Standing Desk", "Office Chair", "Desk Lamp", "Monitor Arm"),
    ("Planter", "Potting Soil", "Watering Can", "Pruning Shears"),
    ("Easel", "Canvas", "Paint Set", "Brush Roll"),
    ("Stand Mixer", "Mixing Bowl", "Loaf Tin", "Cooling Rack"),
)
"""A kit of each department: the main product, then its accessories in the order in which they are bought."""
_KIT = len(_DEPARTMENTS[0])
_BRANDS = (
    "Aldervane",
    "Brimwick",
    "Corvalo",
    "Dunmarrow",
    "Elsworn",
    "Fennory",
    "Glimmet",
    "Harrowby",
    "Islemoor",
    "Junivar",
)


def write_shop(folder_uri: str, users: int = 3000, items: int = 400, seed: int = 0) -> tuple[str, str]:
    """Writes a CSV file of events for each month, and a catalogue. Returns the URIs of both.

    The same arguments give the same bytes at the same URIs, and files that exist are left as they are.
    """
    folder = files.join(files.normalize(folder_uri), f"synthetic-shop-{users}x{items}-{seed}")
    events_uri, items_uri = files.join(folder, "events"), files.join(folder, "items.csv")
    if files.exists(items_uri):  # It is written last.
        return events_uri, items_uri
    random = np.random.default_rng(seed)
    appeal = random.permutation(1 / np.arange(8, items + 8))
    purchases = sorted(
        (second, user, item) for user in range(users) for second, item in _purchases(random, appeal)
    )
    start = datetime.combine(FIRST_DAY, datetime.min.time(), UTC)
    months: dict[str, list[tuple[str, ...]]] = {}
    for second, user, item in purchases:
        time = start + timedelta(seconds=second)
        row = (f"shopper-{user:04}", _item_id(item), str(int(time.timestamp())))
        months.setdefault(f"{time:%Y-%m}", []).append(row)
    for month, rows in months.items():
        _write_csv(files.join(events_uri, f"{month}.csv"), ("user_id", "item_id", "timestamp"), rows)
    _write_csv(items_uri, ("item_id", "title"), ((_item_id(item), _title(item)) for item in range(items)))
    return events_uri, items_uri


def _purchases(random: np.random.Generator, appeal: np.ndarray) -> Iterator[tuple[int, int]]:
    """One shopper's items, each with its second counted from the start of the first day."""
    brands, departments, places = _describe(np.arange(len(appeal)))
    taste = appeal * np.where(places == 0, 4.0, 1.0)
    taste *= np.where(np.isin(departments, random.choice(departments, 2)), 30.0, 1.0)
    taste *= np.where(brands == random.choice(brands), 4.0, 1.0)
    count = min(len(appeal), 4 + random.geometric(1 / 12))
    seconds = random.integers(((LAST_DAY - FIRST_DAY).days + 1) * 86_400, size=count)
    item = None
    for second in np.sort(seconds):
        if (
            item is not None
            and places[item] < _KIT - 1
            and taste[item + 1 : item + 2].any()
            and random.random() < 0.6
        ):
            item += 1
        else:
            cumulative = taste.cumsum()
            item = int(cumulative.searchsorted(random.random() * cumulative[-1], side="right"))
        taste[item] = 0  # Nobody buys a thing twice.
        yield int(second), item


def _describe(items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The brand, the department and the place in its kit of each item."""
    kits, places = np.divmod(items, _KIT)
    brands, departments = np.divmod(kits, len(_DEPARTMENTS))
    return brands, departments, places


def _item_id(item: int) -> str:
    return f"sku-{item:04}"


def _title(item: int) -> str:
    brand, department, place = _describe(np.array(item))
    series, name = divmod(int(brand), len(_BRANDS))
    title = f"{_BRANDS[name]} {_DEPARTMENTS[department][place]}"
    return f"{title} Mk {series + 1}" if series else title


def _write_csv(uri: str, header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    files.create(uri, text.getvalue().encode())
