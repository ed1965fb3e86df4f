"""Four public logs with true dates, and the cuts at which lists are judged on them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pandas as pd

from benchmarks.period import Cut


@dataclass(frozen=True)
class DatedLog:
    file: str
    columns: dict[str, str]
    """The file's name for each of ours."""
    time_format: str | None
    """None for Unix seconds."""
    latest: Cut
    keep: Callable[[pd.DataFrame], pd.DataFrame] = lambda rows: rows

    def read(self, data: Path) -> pd.DataFrame:
        """The events in the file's order, with ids as text. `data` is the folder of the public data sets."""
        rows = self.keep(pd.read_csv(data / self.file, dtype=str))
        events = pd.DataFrame({ours: rows[theirs] for ours, theirs in self.columns.items()})
        if self.time_format:
            return events.assign(timestamp=pd.to_datetime(events["timestamp"], format=self.time_format))
        return events.assign(timestamp=pd.to_datetime(events["timestamp"].astype("int64"), unit="s"))

    def cuts(self, count: int, skip: int = 0) -> list[Cut]:
        """`count` cuts a period apart, latest first, that begin `skip` periods before the log's latest."""
        return [self.latest.earlier(periods) for periods in range(skip, skip + count)]


def customers_purchases(invoices: pd.DataFrame) -> pd.DataFrame:
    """Leaves out guests and returns. The export wrote the customers' numbers as floats."""
    sold = invoices.dropna(subset="CustomerID").loc[lambda lines: pd.to_numeric(lines["Quantity"]) > 0]
    return sold.assign(CustomerID=sold["CustomerID"].str.removesuffix(".0"))


LOGS = {
    "online-retail": DatedLog(
        "online-retail/invoices.csv.gz",
        {"user_id": "CustomerID", "item_id": "StockCode", "timestamp": "InvoiceDate"},
        "ISO8601",
        Cut(date(2011, 12, 1), days=7, new_only=False),
        keep=customers_purchases,
    ),
    "ta-feng": DatedLog(
        "ta-feng/ta_feng.csv.zip",
        {"user_id": "CUSTOMER_ID", "item_id": "PRODUCT_ID", "timestamp": "TRANSACTION_DT"},
        "%m/%d/%Y",
        Cut(date(2001, 2, 20), days=7, new_only=False),
    ),
    "deskdrop": DatedLog(
        "deskdrop/users_interactions.csv.zip",
        {"user_id": "personId", "item_id": "contentId", "timestamp": "timestamp", "event_type": "eventType"},
        None,
        Cut(date(2016, 8, 10), days=7, new_only=True),
    ),
    "beauty": DatedLog(
        "beauty/dated_events.csv",
        {"user_id": "user_id", "item_id": "item_id", "timestamp": "timestamp"},
        None,
        Cut(date(2014, 6, 30), days=14, new_only=True),
    ),
}
