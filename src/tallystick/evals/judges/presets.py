"""Ready rubrics, which a judge names with `preset`. Their words are part of a judge's version."""

from __future__ import annotations

PRESETS = {
    "faithfulness": {
        "faithfulness": (
            "Every statement of fact in the reply is supported by the retrieved context: the context says it, or it "
            "plainly follows from what the context says. Go by the context alone, and not by what you know. A "
            "statement that the context contradicts or does not mention fails, even if it is true. So does a changed "
            "name, number, date or condition, and a citation of a passage that does not say what is claimed. "
            "Paraphrase and translation are no fault. Greetings, questions, repeating what the user said, and saying "
            "that the answer is not known need no support."
        )
    },
}
