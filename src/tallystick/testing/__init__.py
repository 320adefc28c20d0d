"""For users' own tests: trials under faults, and a scripted stand-in for the Messages API."""

from tallystick.testing.stand_in import Answer, Request, StandIn, call, error, in_turn, message
from tallystick.testing.trials import Rehearsed, trial

__all__ = ["Answer", "Rehearsed", "Request", "StandIn", "call", "error", "in_turn", "message", "trial"]
