"""The names that people give to the columns of event logs and catalogues."""

import re

from rec_pipeline.data.reading.columns import Role

_ID = "(id|ids|idx|no|nr|num|number|nummer|key|code|uuid|guid|hash)"
_PEOPLE = (
    "(user|usr|customer|cust|client|visitor|member|account|shopper|buyer|consumer|reviewer|player|listener|viewer"
    "|subscriber|person|student|learner|kunden?|benutzer|nutzer|utilisateur|usuario|cliente)"
)
_THINGS = (
    "(item|product|prod|article|sku|movie|film|book|game|song|track|video|content|listing|business|recipe|course"
    "|anime|news|post|goods|artikel|produkt|produit|producto|articulo)s?"
)
_ACTS = (
    "(event|action|interaction|activity|click|view|purchase|order|transaction|invoice|review|rating|visit"
    "|play|log)"
)
_UNIT = "(utc|gmt|local|unix|epoch|s|sec|secs|seconds|ms|msec|millis|us|usec|micros|ns|nanos)?"
_CURRENCY = "((in)?(usd|eur|gbp))?"
_INSTANT = "(timestamp|datetime|ts|tstamp)"

USER = Role(
    "user",
    (
        "userid",
        f"{_PEOPLE}{_ID}|id{_PEOPLE}|uid",
        f"{_PEOPLE}|userpseudoid|fullvisitorid|anonymousid|distinctid",
        f"{_PEOPLE}(name|email)|session{_ID}?",
    ),
)
ITEM = Role(
    "item",
    (
        "itemid",
        f"{_THINGS}{_ID}|id{_THINGS}|iid",
        "item|product|sku|asin|isbn|stockcode",
        f"{_THINGS}|parentasin|isbn1[03]|ean|gtin|upc|(app|artist|album|variant)id",
    ),
)
TIMESTAMP = Role(
    "timestamp",
    (
        "timestamp",
        f"(unix|epoch)({_ACTS}?time|timestamp){_UNIT}",
        f"{_ACTS}?{_INSTANT}{_UNIT}|{_ACTS}(time|at){_UNIT}|epoch|zeitstempel"
        "|(occurred|happened|clicked|viewed|purchased|ordered|rated|played|watched)(at|on)",
        f"time{_UNIT}|created(at|on|time)?{_UNIT}|when|zeit|zeitpunkt",
        f"{_ACTS}?date{_UNIT}|(creation|created)date|tdat|(bestell|kauf)?datum|fecha",
        f"dt|ds|day|(received|sent|logged|inserted)at|(client|server|collector|request)({_INSTANT}|time)",
    ),
)
CLOCK = Role("clock", (f"{_ACTS}?time{_UNIT}|timeofday|clock|uhrzeit|zeit|heure|hora",))
TYPE = Role(
    "type", ("(event|action|interaction|activity|behaviou?r)(type|name)", "event|action|behaviou?r", "type")
)
RATING = Role("rating", ("ratings?", "(book|movie|user|item|product|star)rating|stars|overall", "score"))
QUANTITY = Role(
    "quantity",
    (
        "quantity|qty",
        f"({_THINGS}|order|line|sales?|purchase)(quantity|qty)|(quantity|qty|units)(ordered|sold|purchased)",
        "units|menge|anzahl|quantite|cantidad",
    ),
)
VALUE = Role(
    "value",
    (
        f"(unit)?price{_CURRENCY}",
        f"({_THINGS}|sales?|selling|purchase)price{_CURRENCY}|(einzel)?preis|prix|precio",
        f"({_THINGS}|line|sales?|purchase)?(amount|revenue){_CURRENCY}|linetotal|betrag|umsatz",
        f"(event|purchase)?value{_CURRENCY}",
    ),
)
ORDER = Role(
    "order",
    (
        f"order{_ID}|idorder",
        f"(invoice|basket|receipt|bestell|rechnungs|beleg){_ID}",
        f"(transaction|txn|purchase|checkout){_ID}",
        "invoice|basket|receipt",
    ),
)

CATALOGUE_ITEM = Role("item", (*ITEM.tiers[:2], "id", *ITEM.tiers[2:]))
TITLE = Role(
    "title", ("title", f"{_THINGS}(title|name)|titel|titre|titulo", "name|displayname", "label|description")
)
LISTED_USER = Role("user", (*USER.tiers, "ids?|users"))
LISTED_ITEM = Role("item", (*ITEM.tiers, "ids?|items"))
ID_HEADER = re.compile(f"({_PEOPLE}|{_THINGS})ids?")
"""Headers that no id is mistaken for. `POST` or `client` can be either."""
