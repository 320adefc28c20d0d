"""Answers a bike-share rider from the help articles. It quotes the best one, where your app would ask a model."""

import csv
import math
import re
import unicodedata
from collections import Counter
from pathlib import Path

import tallystick

with Path(__file__).with_name("articles.csv").open(encoding="utf-8", newline="") as file:
    ARTICLES = list(csv.DictReader(file))


def terms(text: str) -> set[str]:
    """Words, and pairs of characters for Japanese, which has no spaces."""
    text = unicodedata.normalize("NFKC", text).lower()
    return {*re.findall(r"[a-z0-9]+", text), *re.findall(r"(?=([ぁ-鿿]{2}))", text)}


INDEX = {article["id"]: terms(article["text"]) for article in ARTICLES}
FREQUENCY = Counter(term for found in INDEX.values() for term in found)


def answer(question: str) -> tallystick.Reply:
    asked = terms(question)

    def score(article: dict[str, str]) -> float:
        return math.fsum(math.log(len(ARTICLES) / FREQUENCY[term]) for term in asked & INDEX[article["id"]])

    found = sorted(filter(score, ARTICLES), key=score, reverse=True)[:3]
    text = found[0]["text"] if found else "I could not find that."
    return tallystick.Reply(text, context=found)
