"""`${NAME}` in a setting stands for an environment variable, so that no secret need be in the file."""

from __future__ import annotations

import os
import re

from tallystick.errors import SetupError

VARIABLE = re.compile(r"\$\{(\w+)\}")


def expanded(text: str, user: str = "A server's settings") -> str:
    try:
        return VARIABLE.sub(lambda found: os.environ[found[1]], text)
    except KeyError as missing:
        raise SetupError(f"{user} use the environment variable {missing}. Set it.") from None
