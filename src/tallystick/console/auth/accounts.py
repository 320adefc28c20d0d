"""Users and their secrets, in the ledger. A secret is shown once, and only its keyed digest is stored."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from typing import Literal

import msgspec

from tallystick.console.auth.users import AGENTS, APPROVERS, PEOPLE, Role, User
from tallystick.errors import InputError, suggest
from tallystick.guard.actions.approvals import withdraw_votes
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.registry import Registry
from tallystick.identity import account, folded
from tallystick.ledger import Transaction
from tallystick.ledger.continuity import access

Kind = Literal["token", "link", "session"]

LINK_SECONDS, SESSION_SECONDS = 15 * 60.0, 12 * 3600.0
_SUBJECT, _USERS, _CREDENTIALS = "console/users", "console/user/", "console/credential/"


class Credential(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    kind: Kind
    user: str | None
    """None for the account that runs the server."""
    expires: float | None = None
    parent: str | None = None
    """Of a session: the token that opened it, with which it ends."""
    lag: float = 0
    """By how much `expires`, which is the wall clock's time, is ahead of the ledger's steady time."""
    after_gap: float = 0
    """The newest gap in the ledger when it was issued."""


class Accounts:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._ledger = registry.ledger
        self._vault = registry.vault
        self._clock = registry.clock

    def users(self) -> list[User]:
        return list(self._ledger.states(_USERS, User))

    def has_people(self) -> bool:
        return any(each.has(PEOPLE) for each in self.users())

    def credentials(self) -> list[Credential]:
        return [each for each in self._ledger.states(_CREDENTIALS, Credential) if self._is_live(each)]

    def add(self, user: User, *, replace: bool = False) -> None:
        user.checked()

        def work(txn: ActionTransaction) -> None:
            transaction = txn.raw
            others = transaction.states(_USERS, User)
            earlier = others.pop(_user_key(user.name), None)
            if earlier and not replace:
                raise InputError(f"There is already a user {earlier.name!r}. Add --replace to change it.")
            if earlier and earlier.has(AGENTS) != user.has(AGENTS):
                raise InputError("An agent's tokens must never become a person's, nor the reverse. Use another name.")
            if user.oidc and any((each.oidc or "").lower() == user.oidc.lower() for each in others.values()):
                raise InputError(f"Another user already signs in as {user.oidc!r}. Remove that user first.")
            # The server's own account signs in only while no person is named.
            states = _ended(transaction, lambda each: each.user is None and user.has(PEOPLE))
            if earlier and earlier.oidc != user.oidc:  # Only the provider opens a session that has no parent.
                own = folded(user.name), "session", None
                states |= _ended(transaction, lambda each: (each.user, each.kind, each.parent) == own)
            states[_user_key(user.name)] = user
            transaction.append(_SUBJECT, "user_set", {"user": user.name, "by": account()}, states=states)
            if earlier and earlier.has(APPROVERS) and not user.has(APPROVERS):
                withdraw_votes(txn, user.name)

        self._registry.commit(work).run()

    def remove(self, name: str) -> None:
        """Also takes back their approvals of what has not run yet."""

        def work(txn: ActionTransaction) -> None:
            transaction = txn.raw
            user = _require(transaction, name)
            states = _ended(transaction, lambda each: each.user == folded(name)) | {_user_key(name): None}
            transaction.append(_SUBJECT, "user_removed", {"user": user.name, "by": account()}, states=states)
            withdraw_votes(txn, user.name)

        self._registry.commit(work).run()

    def issue(self, name: str | None, kind: Kind, seconds: float | None) -> tuple[str, Credential]:
        """A new secret, for a user or else for the server's own account."""
        expires = None if seconds is None else self._clock.wall() + seconds
        return self._ledger.commit(lambda transaction: self._issue(transaction, name, kind, expires))

    def revoke(self, name: str, credential_id: str | None = None) -> int:
        """One of a user's credentials with the sessions that it opened, or all of them. Returns how many."""

        def work(transaction: Transaction) -> int:
            user = _require(transaction, name)
            gone = _ended(
                transaction, lambda each: each.user == folded(name) and credential_id in (None, each.id, each.parent)
            )
            if credential_id is not None and not gone:
                raise InputError(f"{user.name} has no token {credential_id!r}. `tallystick users list` shows the ids.")
            transaction.append(_SUBJECT, "credentials_revoked", {"user": user.name, "by": account()}, states=gone)
            return len(gone)

        return self._ledger.commit(work)

    def holder(self, secret: str, kind: Kind) -> User | None:
        credential = next(self._ledger.states(self._key(secret), Credential), None)
        if credential is None or credential.kind != kind or not self._is_live(credential):
            return None
        if self.is_in_doubt(credential.after_gap):
            return None
        if credential.user is None:
            return User(account(), (Role.APPROVER, Role.RELEASE_OWNER), is_account=True)
        return next(self._ledger.states(_user_key(credential.user), User), None)

    def sign_in(self, secret: str) -> str | None:
        """A session for a link, which is spent, or for a person's token."""
        key = self._key(secret)
        stored = next(self._ledger.states(key, Credential), None)
        if stored is None or self.is_in_doubt(stored.after_gap):
            return None

        def work(transaction: Transaction) -> str | None:
            given = transaction.state(key, Credential)
            if given is None or given.kind == "session" or not self._is_live(given):
                return None
            if given.user is not None and _require(transaction, given.user).has(AGENTS):
                return None
            expires = self._clock.wall() + SESSION_SECONDS
            if given.kind == "link":
                transaction.append(_SUBJECT, "link_spent", {"id": given.id}, states={key: None})
            elif given.expires is not None:
                expires = min(expires, given.expires, given.expires - given.lag + self._clock.lag())
            return self._issue(transaction, given.user, "session", expires, given.id)[0]

        return self._ledger.commit(work)

    def is_in_doubt(self, after_gap: float = 0) -> bool:
        """Whether access that dates from then may have been taken away in a gap, recorded or only just noticed."""
        gap = self._ledger.gap()
        if gap is not None and not gap.is_recorded:
            return True
        return access.is_in_doubt(self._ledger, after_gap)

    def confirm(self) -> None:
        """Lets the users and tokens from before a gap work again, those of proxies too."""
        self._ledger.commit(lambda transaction: access.confirm(transaction, account()))

    def sign_out(self, session: str) -> None:
        states = {self._key(session): None}
        self._ledger.commit(lambda transaction: transaction.append(_SUBJECT, "signed_out", states=states))

    def _issue(
        self, transaction: Transaction, name: str | None, kind: Kind, expires: float | None, parent: str | None = None
    ) -> tuple[str, Credential]:
        if name is None and any(each.has(PEOPLE) for each in transaction.states(_USERS, User).values()):
            raise InputError("This ledger has named users. Name the one who signs in.")
        if name is not None and _require(transaction, name).has(AGENTS) and kind != "token":
            raise InputError(f"{name} is an agent, which never signs in. `tallystick users token` gives it a token.")
        secret = f"ts{kind[0]}_{secrets.token_urlsafe(32)}"
        credential = Credential(
            id=secrets.token_hex(4),
            kind=kind,
            user=name and folded(name),
            expires=expires,
            parent=parent,
            lag=self._clock.lag(),
            after_gap=access.newest_gap(transaction),
        )
        states = _ended(transaction, self._is_surely_over) | {self._key(secret): credential}
        transaction.append(_SUBJECT, f"{kind}_issued", {"user": name or account(), "id": credential.id}, states=states)
        return secret, credential

    def _is_live(self, credential: Credential) -> bool:
        expires = credential.expires
        return expires is None or not self._clock.has_passed(expires - credential.lag, credential.lag)

    def _is_surely_over(self, credential: Credential) -> bool:
        """Only then is it removed, so that one that a wrong clock shuts out works again when the clock is right."""
        return credential.expires is not None and self._clock() >= credential.expires - credential.lag

    def _key(self, secret: str) -> str:
        return _CREDENTIALS + self._vault.digest_bytes(b"credential " + secret.encode(errors="replace"))


def _user_key(name: str) -> str:
    # States are looked up by prefix, and no name holds a line break, so that "ann" never finds "anna".
    return f"{_USERS}{folded(name)}\n"


def _require(transaction: Transaction, name: str) -> User:
    if (user := transaction.state(_user_key(name), User)) is None:
        known = [each.name for each in transaction.states(_USERS, User).values()]
        raise InputError(f"There is no user {name!r}. {suggest(name, known)}")
    return user


def _ended(transaction: Transaction, is_over: Callable[[Credential], bool]) -> dict[str, object]:
    return {key: None for key, each in transaction.states(_CREDENTIALS, Credential).items() if is_over(each)}
