"""Stands in for your own agent: any function that takes the prompt and returns text, sync or async."""

import math
import re
from decimal import Decimal


def answer(prompt: str) -> str:
    numbers = re.findall(r"\d+(?:\.\d+)?", prompt.replace(",", ""))
    return str(math.prod(map(Decimal, numbers)))
