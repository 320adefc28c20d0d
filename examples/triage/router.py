"""Two versions of a keyword router for support tickets."""

import re
import unicodedata

KEYWORDS = {
    "returns": "return|refund|exchange|send back|money back|replacement|返品|返金|交換|返送",
    "shipping": "parcel|package|ship|tracking|courier|arrive|deliver|dispatch|荷物|配達|発送|配送",
    "billing": "charge|invoice|card|pay|receipt|fee|coupon|bill|請求|領収書|カード|支払|クーポン",
    "account": "password|sign in|log ?in|account|email|verification|two-factor|profile|locked|unsubscribe|username"
    "|パスワード|ログイン|退会|メールアドレス|認証",
}


def route(ticket: str) -> str:
    """Looks for a keyword anywhere in the ticket."""
    return _first_team(ticket, "{}")


def route_by_word(ticket: str) -> str:
    """Matches only where a word starts. It looks like a tidy change, but Japanese has no spaces between words."""
    return _first_team(ticket, r"\b(?:{})")


def _first_team(ticket: str, pattern: str) -> str:
    text = unicodedata.normalize("NFKC", ticket).lower()
    return next((team for team, words in KEYWORDS.items() if re.search(pattern.format(words), text)), "product")
