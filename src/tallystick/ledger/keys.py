"""The secret key that is kept outside a ledger, and the keys that it has replaced.

Actions are recognised by digests under the ledger's first key, so that key is needed for as long as the ledger is.
Rotation therefore stores the earlier keys in the ledger, encrypted under the new one. The new file then opens
everything, and the old file no longer opens the ledger, nor anything that is sealed afterwards.
"""

from __future__ import annotations

import os
from hashlib import blake2b
from pathlib import Path

from tallystick.errors import LedgerError
from tallystick.ledger.host.private import write_secret
from tallystick.ledger.snapshot import LedgerSnapshot
from tallystick.ledger.transaction import Transaction, decode_state

KEY_BYTES = 32
KEY_CHECK = "guard/key"
"""The state that holds a digest under the first key, by which that key is known."""
RETIRED_KEYS = "guard/retired_keys"
"""The state that holds the earlier keys, oldest first. It is absent until the first rotation."""
_IF_LOST = "If it is lost for good, see `tallystick ledger replace-key --help`."


class Keyring:
    """A ledger's keys, oldest first. Raises `LedgerError` unless the file holds the one that is in use."""

    def __init__(self, path: Path, check: bytes, retired: bytes | None) -> None:
        self.path = path
        self._check = check
        self._load(retired)

    def follow(self, check: bytes | None, retired: bytes | None) -> None:
        """Takes up a rotation that another process made. The arguments are the two states as they are stored."""
        # Under two keys, two programs would not recognise each other's actions, and each would run them.
        if check != self._check:
            raise LedgerError("The ledger has been given another key, so nothing ran. Restart this program.")
        if retired != self._retired:
            self._load(retired)

    def _load(self, retired: bytes | None) -> None:
        key = read_key(self.path)
        keys = unlocked(key, self._check, retired)
        if keys is None:
            raise LedgerError(
                f"{self.path} is not this ledger's key. Restore the one that was made with the ledger, or by its last "
                "`rotate-key` or `replace-key`. To change to this one, give that one to "
                f"`tallystick ledger rotate-key --old-key FILE`. {_IF_LOST}"
            )
        self.keys = keys
        self._retired = retired


def unlocked(key: bytes, check: bytes, retired: bytes | None) -> list[bytes] | None:
    """All of a ledger's keys, given the two states as they are stored. None if `key` is not the one in use."""
    wrapped = decode_state(RETIRED_KEYS, retired, list[bytes]) if retired else []
    keys = [*wrap(wrapped, key), key]
    return keys if check_of(keys[0]) == decode_state(KEY_CHECK, check, str) else None


def wrap(keys: list[bytes], key: bytes) -> list[bytes]:
    """Encrypts keys under another, or decrypts them. Each is masked with a keyed hash of its position."""
    masks = (blake2b(b"%d" % at, key=key, person=b"retire", digest_size=KEY_BYTES).digest() for at in range(len(keys)))
    return [
        (int.from_bytes(each) ^ int.from_bytes(mask)).to_bytes(KEY_BYTES)
        for each, mask in zip(keys, masks, strict=True)
    ]


def hasher_for(key: bytes) -> blake2b:
    return blake2b(key=key, person=b"digest", digest_size=16)


def check_of(key: bytes) -> str:
    hasher = hasher_for(key)
    hasher.update(b'["check"]')
    return hasher.hexdigest()


def read_key(path: Path) -> bytes:
    try:
        key = bytes.fromhex(path.read_text(encoding="ascii"))
    except (OSError, ValueError) as error:
        raise LedgerError(
            f"The ledger's key cannot be read ({error}). Restore {path}, or copy it from a host that has it. {_IF_LOST}"
        ) from None
    if len(key) != KEY_BYTES:
        raise LedgerError(f"{path} is not a key of {KEY_BYTES * 2} hexadecimal digits. Restore it.")
    return key


def write_key(path: Path, key: bytes) -> None:
    try:
        write_secret(path, key.hex() + "\n")
    except OSError as error:
        raise LedgerError(f"The ledger's key cannot be written ({error}). Check {path.parent}.") from None


def read_or_make_key(path: Path) -> bytes:
    if not os.path.exists(path):  # noqa: PTH110 - never raises
        write_key(path, os.urandom(KEY_BYTES))
    return read_key(path)


def adopt_key(transaction: Transaction, path: Path) -> Keyring:
    """Gives a ledger its first key, if it has none. Processes that start together then agree on one."""
    if transaction.state(KEY_CHECK, str) is None:
        transaction.append("ledger", "key_made", states={KEY_CHECK: check_of(read_or_make_key(path))})
    check, retired = (
        transaction.changes.get(name, transaction.snapshot.state(name)) for name in (KEY_CHECK, RETIRED_KEYS)
    )
    assert check is not None
    return Keyring(path, check, retired)


def keyring_in(snapshot: LedgerSnapshot, path: Path) -> Keyring | None:
    """None for a ledger that no guard has used."""
    stored = dict(snapshot.states_at([KEY_CHECK, RETIRED_KEYS]))
    return Keyring(path, stored[KEY_CHECK], stored.get(RETIRED_KEYS)) if stored else None
