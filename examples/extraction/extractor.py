"""Reads an order out of an email to a stationer, by patterns. It stands in for a model."""

import calendar
import re
import unicodedata

MONTHS = list(calendar.month_name)


def extract(email: str) -> dict:
    text = unicodedata.normalize("NFKC", email)
    order = re.search(r"PO-\d+", text)
    address = re.search(r"[a-z.]+@[a-z.]+[a-z]", text)
    items = re.findall(r"(\d+) (?:x |of )?([A-Z]\d\d)|([A-Z]\d\d)\D{1,2}(\d+)[個冊本箱]", text)
    return {
        "order": order and order[0],
        "deliver_by": _date(text),
        "contact": {"email": address and address[0]},
        "items": [{"sku": sku or sku_ja, "quantity": int(count or count_ja)} for count, sku, sku_ja, count_ja in items],
    }


def _date(text: str) -> str | None:
    if found := re.search(r"(\d+)月(\d+)日", text):
        return f"{int(found[1]):02}-{int(found[2]):02}"
    if found := re.search(rf"(\d+) ({'|'.join(MONTHS[1:])})", text):
        return f"{MONTHS.index(found[2]):02}-{int(found[1]):02}"
    return None
