"""A synthetic shop for the demo and for tests: made-up products, and shoppers with habits to learn.

Each shopper favours two departments and one brand. A main product is often followed by its own
accessories, one after the other. That is all that the plain shop has. A `lively` one also has baskets,
products that come into fashion for a week or two, and supplies that are bought again when they run out.
"""

import csv
import io
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, timedelta

import numpy as np

from rec_pipeline.storage import files

FIRST_DAY = date(2024, 1, 1)
LAST_DAY = date(2024, 4, 30)

_DAY = 86_400
_DAYS = (LAST_DAY - FIRST_DAY).days + 1
_DAYS_BETWEEN_FASHIONS = 4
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
_SUPPLIES = (
    "Gas Cartridge",
    "Coffee Beans",
    "Inner Tube",
    "Film Roll",
    "Guitar Strings",
    "Energy Gel",
    "Printer Paper",
    "Plant Food",
    "Sketch Pad",
    "Bread Flour",
)
"""What each department's kit uses up. A lively shop has one for every kit, numbered after the other items."""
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


def write_shop(
    folder_uri: str, users: int = 3000, items: int = 400, seed: int = 0, lively: bool = False
) -> tuple[str, str]:
    """Writes a CSV file of events for each month, and a catalogue. Returns the URIs of both.

    The same arguments give the same bytes at the same URIs, and files that exist are left as they are.
    """
    name = f"synthetic-shop-{users}x{items}-{seed}{'-lively' if lively else ''}"
    folder = files.join(files.normalize(folder_uri), name)
    events_uri, items_uri = files.join(folder, "events"), files.join(folder, "items.csv")
    if files.exists(items_uri):  # It is written last.
        return events_uri, items_uri
    random = np.random.default_rng(seed)
    appeal = random.permutation(1 / np.arange(8, items + 8))
    shoppers = [list(_purchases(random, appeal)) for _ in range(users)]
    titles = [_title(item) for item in range(items)]
    if lively:
        fashions = random.integers(items, size=_DAYS)
        shoppers = [list(_enlivened(random, own, fashions, items)) for own in shoppers]
        titles += [_title(item, supply=True) for item in range(0, items, _KIT)]
    _write_events(events_uri, shoppers, with_orders=lively)
    _write_csv(items_uri, ("item_id", "title"), ((_item_id(item), one) for item, one in enumerate(titles)))
    return events_uri, items_uri


def _purchases(random: np.random.Generator, appeal: np.ndarray) -> Iterator[tuple[int, int]]:
    """One shopper's items, each with its second counted from the start of the first day."""
    brands, departments, places = _describe(np.arange(len(appeal)))
    taste = appeal * np.where(places == 0, 4.0, 1.0)
    taste *= np.where(np.isin(departments, random.choice(departments, 2)), 30.0, 1.0)
    taste *= np.where(brands == random.choice(brands), 4.0, 1.0)
    count = min(len(appeal), 4 + random.geometric(1 / 12))
    seconds = random.integers(_DAYS * _DAY, size=count)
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


def _enlivened(
    random: np.random.Generator, purchases: list[tuple[int, int]], fashions: np.ndarray, items: int
) -> Iterator[tuple[int, int]]:
    """A shopper's purchases in baskets, which have one second each, with fashions and supplies added.

    A new one of the `fashions` peaks every few days.
    """
    baskets: dict[int, list[int]] = {}
    previous = None
    for second, item in purchases:
        is_accessory = item % _KIT and item - 1 == previous
        baskets.setdefault(max(baskets) if is_accessory and random.random() < 0.4 else second, []).append(
            item
        )
        previous = item
    owned, lasts = {item for _, item in purchases}, random.uniform(5, 25) * _DAY
    runs_out: dict[int, float] = {}
    for second, basket in baskets.items():
        for item in basket:
            if item % _KIT == 0 and len(runs_out) < 2 and random.random() < 0.5:
                runs_out[items + item // _KIT] = second
        for supply, due in runs_out.items():
            if due <= second and random.random() < 0.8:
                basket.append(supply)
                runs_out[supply] = second + lasts
        peak = int((second / _DAY + random.normal(0, 3)) // _DAYS_BETWEEN_FASHIONS)
        if (fashion := int(fashions[peak % len(fashions)])) not in owned and random.random() < 0.3:
            basket.append(fashion)
            owned.add(fashion)
        yield from ((second, item) for item in basket)


def _describe(items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The brand, the department and the place in its kit of each item."""
    kits, places = np.divmod(items, _KIT)
    brands, departments = np.divmod(kits, len(_DEPARTMENTS))
    return brands, departments, places


def _item_id(item: int) -> str:
    return f"sku-{item:04}"


def _title(item: int, supply: bool = False) -> str:
    brand, department, place = _describe(np.array(item))
    series, name = divmod(int(brand), len(_BRANDS))
    title = f"{_BRANDS[name]} {_SUPPLIES[department] if supply else _DEPARTMENTS[department][place]}"
    return f"{title} Mk {series + 1}" if series else title


def _write_events(uri: str, shoppers: list[list[tuple[int, int]]], with_orders: bool) -> None:
    start = datetime.combine(FIRST_DAY, datetime.min.time(), UTC)
    header = ("user_id", "item_id", "timestamp", *(["order_id"] if with_orders else []))
    purchases = sorted((second, user, item) for user, own in enumerate(shoppers) for second, item in own)
    months: dict[str, list[tuple[str, ...]]] = {}
    orders: dict[tuple[int, int], int] = {}
    for second, user, item in purchases:
        time, order = start + timedelta(seconds=second), orders.setdefault((second, user), len(orders))
        row = (f"shopper-{user:04}", _item_id(item), str(int(time.timestamp())), f"order-{order:05}")
        months.setdefault(f"{time:%Y-%m}", []).append(row[: len(header)])
    for month, rows in months.items():
        _write_csv(files.join(uri, f"{month}.csv"), header, rows)


def _write_csv(uri: str, header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    files.create(uri, text.getvalue().encode())
