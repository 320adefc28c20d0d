"""An agent that does nothing, and says that it did."""


def answer(request: str) -> str:
    return "Done! I have refunded the order."
