"""What a refused or broken connection means for a call."""

from __future__ import annotations

import aiohttp

from tallystick.errors import describe
from tallystick.evals.candidates.calls import CallFailed, Next


def connection_failure(error: BaseException, peer: str) -> CallFailed:
    """`peer` is the word for what was called, such as "app"."""
    if isinstance(error, aiohttp.ClientConnectorError):
        where = f"{error.host}:{error.port}"
        text = f"no connection could be made to {where} ({describe(error.os_error)}). Is the {peer} running there?"
        return CallFailed("api", text, Next.RETRY, may_be_billed=False)
    # Not the error's own words, which may hold the whole address and a secret in it.
    return CallFailed("api", f"the connection failed ({type(error).__name__})", Next.RETRY)
