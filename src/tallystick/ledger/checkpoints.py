"""Signed checkpoints. Kept away from the ledger, one shows if its end is later cut off or its chain rewritten."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from tallystick.documents.text import read_bytes
from tallystick.errors import InputError
from tallystick.ledger.verify import Checkpoint, Verification

PAYLOAD_TYPE = "application/vnd.tallystick.checkpoint+json"
_PEM = serialization.Encoding.PEM


class _Signature(msgspec.Struct):
    sig: bytes


class _Envelope(msgspec.Struct, rename="camel"):
    """A DSSE envelope."""

    payload_type: str
    payload: bytes
    signatures: list[_Signature]

    def signed_bytes(self) -> bytes:
        kind = self.payload_type.encode()
        return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(self.payload), self.payload)


def make_keys(private: Path, public: Path) -> None:
    key = Ed25519PrivateKey.generate()
    secret = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    shared = key.public_key().public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    try:
        if public.exists():
            raise FileExistsError(0, "File exists", str(public))
        with open(private, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(secret)
        public.write_bytes(shared)
    except OSError as error:
        raise InputError(f"cannot write a new key ({error.strerror}). Choose another name.", error.filename) from None


def sign(verified: Verification, key_file: Path) -> bytes:
    try:
        key = serialization.load_pem_private_key(read_bytes(key_file), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise _wrong_key("private", key_file)
    checkpoint = Checkpoint(verified.events, verified.head, datetime.now(UTC).isoformat(timespec="seconds"))
    envelope = _Envelope(PAYLOAD_TYPE, msgspec.json.encode(checkpoint), [])
    envelope.signatures.append(_Signature(key.sign(envelope.signed_bytes())))
    return msgspec.json.encode(envelope) + b"\n"


def read(file: Path, key_file: Path) -> Checkpoint | None:
    """None unless the file is a checkpoint that this key signed."""
    try:
        key = serialization.load_pem_public_key(read_bytes(key_file))
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise _wrong_key("public", key_file)
    try:
        envelope = msgspec.json.decode(read_bytes(file), type=_Envelope)
        key.verify(envelope.signatures[0].sig, envelope.signed_bytes())
        return msgspec.json.decode(envelope.payload, type=Checkpoint) if envelope.payload_type == PAYLOAD_TYPE else None
    except (ValueError, IndexError, InvalidSignature):
        return None


def _wrong_key(half: str, file: Path) -> InputError:
    return InputError(
        f"this is not a plain Ed25519 {half} key in PEM. `tallystick ledger keygen` makes a pair.", str(file)
    )
