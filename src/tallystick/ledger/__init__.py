"""An append-only, hash-chained record of events, and the states that they cause."""

from tallystick.ledger.chain import Event
from tallystick.ledger.ledger import Ledger, exists
from tallystick.ledger.transaction import Transaction
from tallystick.ledger.verify import Verification, verify

__all__ = ["Event", "Ledger", "Transaction", "Verification", "exists", "verify"]
