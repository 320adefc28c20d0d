"""Keeps a token that was revoked, or a user who was removed, from coming back with an older ledger.

A gap may have swallowed the revocation, and nothing can tell which. So each credential notes the newest gap that was
known when it was issued, and works only until a newer one is found. An operator who has gone through the users and
tokens confirms them all at once.
"""

from __future__ import annotations

from tallystick.ledger.continuity.gaps import NEWEST_GAP
from tallystick.ledger.ledger import Ledger
from tallystick.ledger.transaction import Transaction

_CONFIRMED = "ledger/access_confirmed"
HOW_TO_CONFIRM = (
    "Tokens and sign-ins from before the gap do not work, since one may have been revoked in it. "
    "Revoke again what was revoked, then run `tallystick users confirm`."
)


def newest_gap(transaction: Transaction) -> float:
    """What a new credential notes. It is 0 for a ledger that has never had a gap."""
    return transaction.state(NEWEST_GAP, float) or 0


def is_in_doubt(ledger: Ledger, issued_after_gap: float) -> bool:
    """Whether a credential may have been revoked in a gap that the ledger has recorded."""
    newest = next(ledger.states(NEWEST_GAP, float), 0)
    return newest > issued_after_gap and newest > next(ledger.states(_CONFIRMED, float), 0)


def confirm(transaction: Transaction, by: str) -> None:
    """Records that the users and tokens are as they should be, which lets them work again."""
    transaction.append("ledger", "access_confirmed", {"by": by}, states={_CONFIRMED: newest_gap(transaction)})
