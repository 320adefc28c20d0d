"""Says where a run's calls went, so that a run against a stand-in does not pass for one against the API."""

from __future__ import annotations

import os
import re

from tallystick.evals.calls import Caller
from tallystick.evals.candidates import Called
from tallystick.evals.plan import Plan

_VARIABLE = "ANTHROPIC_BASE_URL"
_ADDRESS = re.compile(r"(\w+://)(?:[^/]*@)?([\w.-]+|\[[\w:.]+\])(:[0-9]+)?(?:[/?#]|$)")


def endpoints_of(plan: Plan) -> dict[str, list[str]]:
    sides = {"candidate": plan.candidate, "baseline": plan.baseline}
    callers = {role: [source.caller] for role, source in sides.items() if isinstance(source, Called)}
    callers["judges"] = [caller for judge in plan.bench.judges for caller in judge.callers]
    found = {role: sorted(set(filter(None, map(_endpoint, own)))) for role, own in callers.items()}
    return {role: addresses for role, addresses in found.items() if addresses}


def _endpoint(caller: Caller) -> str | None:
    """Of code that makes its own calls, only the environment is known."""
    if known := caller.identity.get("endpoint"):
        return _host(known[0])
    return f"{_host(address)} ({_VARIABLE})" if (address := os.environ.get(_VARIABLE)) else None


def _host(address: str) -> str:
    """A gateway's credentials may be in the user, the path or the query."""
    return "".join(match.groups("")) if (match := _ADDRESS.match(address.strip())) else "an address that cannot be read"
