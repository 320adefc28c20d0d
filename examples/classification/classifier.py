"""Sorts the messages that a restaurant gets, by keywords. It stands in for a model."""

import re
import unicodedata

KEYWORDS = {
    "cancel": "cancel|can't make|cannot come|won't be coming|no longer|called off"
    "|キャンセル|取り?消|行けな|行けませ|伺えませ|不要|中止",
    "change": "change|move|instead|add one|reschedule|switch|later|push|変更|変え|ずらし|増え|追加|遅らせ",
    "book": "book|reserv|table|space for|予約|空いて|伺いたい|席を取",
}


def classify(message: str) -> str:
    text = unicodedata.normalize("NFKC", message).lower()
    for intent, words in KEYWORDS.items():
        if re.search(words, text):
            return intent
    return "question"
