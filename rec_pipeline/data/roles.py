"""The names that people give to the columns of event logs and catalogues."""

import re

from rec_pipeline.data.reading.columns import Role, plain

_ID = "(id|ids|idx|no|nr|nbr|num|number|nummer|key|code|uuid|guid|hash)"
_ID_OF = "(id|cod|code|codigo)(de)?"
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
        f"userid|{_PEOPLE}unique{_ID}",
        f"{_PEOPLE}{_ID}|{_ID_OF}{_PEOPLE}|uid",
        f"{_PEOPLE}|userpseudoid|fullvisitorid|anonymousid|distinctid|domainuserid",
        f"{_PEOPLE}email",
        f"{_PEOPLE}name|session{_ID}?",
    ),
)
ITEM = Role(
    "item",
    (
        "itemid",
        f"(?!postcode){_THINGS}{_ID}|{_ID_OF}{_THINGS}|iid",
        "parentasin",
        "item|product|sku|asin|isbn|stockcode",
        f"{_THINGS}|isbn1[03]|ean|gtin|upc|(app|artist|album|variant)id",
    ),
)
TIMESTAMP = Role(
    "timestamp",
    (
        "timestamp",
        f"(unix|epoch)({_ACTS}?time|timestamp){_UNIT}",
        f"{_ACTS}?{_INSTANT}{_UNIT}|{_ACTS}(time|at){_UNIT}|epoch|zeitstempel|derivedtstamp"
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
        "(net|ordered|purchased|sold|billed|invoiced|total)(quantity|qty)|(quantity|qty)net|netitemssold",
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

ITEM_TITLE = Role("title", (f"({_THINGS}|lineitem)(title|name|description)",))
"""In a log, the names that say whose title it is."""

USER_ENDING = Role(
    "user",
    (
        f"{_PEOPLE}({_ID}|token)",
        f"e?mail(address)?(hash|md5|sha256)?|username|login|(anon|anonymous|pseudo|profile|household|loyalty){_ID}",
        f"(cookie|device|browser|guest|fingerprint){_ID}|cookie|fingerprint",
    ),
)
ITEM_ENDING = Role(
    "item",
    (
        f"(?!postcode|item(id|no|nr|num|number)$){_THINGS}({_ID}|uri)(list|seq)?|item(ids|idlist)",
        "(sku|asin|isbn)s?(list)?|ean|gtin|upc|barcode|itemid",
    ),
)
LAST_RESORT = re.compile(f"session{_ID}?|(app|artist|album)id")
"""Names of users and items that more often stand beside a better column."""
OTHER_PARTY = re.compile(
    "seller|vendor|merchant|supplier|agent|staff|employee|cashier|owner|author|creator|createdby|referr|friend"
    "|follow|recipient|recommend|related|similar|previous|(order|line|cart|basket|quote|parent)item(id|no|nr|num)"
)
"""Words in names that end like a user's or an item's, and are someone or something else's."""
ANY_ID = re.compile(rf"(^| ){_ID}$|(^| )(?!paid|valid|invalid|android|grid|bid|void)\w+ids?$")
"""On a name's words, joined by spaces."""
OTHER_SUBJECT = re.compile(
    "^(id|key|code|no)$|event|messag|insert|request|query|row|line|log|trace|session|visit(?!or)|store|shop|branch|tenant|site"
    "|categor|class|group|type|status|brand|depart|aisle|channel|source|campaign|experiment|varia|coupon|discount"
    "|promo|payment|currency|countr|region|city|state|zip|post|lang|locale|phone|tax|review|rating|comment"
)
"""Words in the names of ids that are neither a user's nor an item's."""
ITEM_KEYS = (rf'(?i){_THINGS}\w*"\s*:\s*\[\s*[^\]\s]', rf'(?i)({_THINGS}_?id|sku)"\s*:\s*["\d]')
"""Match a line of JSON that has a list of items, and one that has an item."""

TIME_WORD = re.compile(r"time|date|stamp|(^| )(t|ts|dt|at|on|epoch|unix)( |$)")
EVENT_TIME = re.compile(f"{_ACTS}|creat|occur|start|plac|sale|sold|bought|watch|listen|client")
LATER_TIME = re.compile(
    r"upd|modif|ship|deliver|fulfil|cancel|refund|approv|paid|clos|complet|process"
    r"|(^| )(etl|load|sync|ingest|end|due)"
)
"""On a name's words: what happens to an event afterwards."""
NO_EVENT_TIME = re.compile(
    "birth|dob$|signup|regist|joined|first|since|previous|releas|publish|launch|expir|estimat|export|version"
)


def item_kind(name: str) -> str | None:
    """What a column of item ids is named after. Columns of the same kind hold the same ids.

    >>> item_kind("properties.product_id"), item_kind("items.id"), item_kind("products.sku")
    ('product', 'product', 'sku')
    """
    found = re.search(f"{_THINGS}{_ID}?(list)?$", plain(name))
    return found and ("product" if found[1] in ("item", "prod") else found[1])


CATALOGUE_ITEM = Role("item", (*ITEM.tiers[:2], "id", *ITEM.tiers[2:]))
TITLE = Role(
    "title",
    (
        "title",
        f"({_THINGS}|line|lineitem)(title|name)|titel|titre|titulo",
        "name|displayname",
        "label|description",
    ),
)
LISTED_USER = Role("user", (*USER.tiers, "ids?|users"))
LISTED_ITEM = Role("item", (*ITEM.tiers, "ids?|items"))
ID_HEADER = re.compile(f"({_PEOPLE}|{_THINGS})ids?")
"""Headers that no id is mistaken for. `POST` or `client` can be either."""
