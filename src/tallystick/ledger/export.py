"""The whole ledger as JSON Lines, with each record's bytes unchanged so that the chain can be followed elsewhere."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from tallystick.ledger.chain import SALT_BYTES
from tallystick.ledger.ledger import Ledger


def export(ledger: Ledger, *, payloads: bool) -> Iterator[bytes]:
    with ledger.store.read() as snapshot:
        for row in snapshot.all_rows():
            line = {**row._asdict(), "record": msgspec.Raw(row.record), "hash": row.hash.hex()}
            del line["payload"]
            if payloads and row.payload is not None:
                line |= {"salt": row.payload[:SALT_BYTES].hex(), "payload": msgspec.Raw(row.payload[SALT_BYTES:])}
            yield msgspec.json.encode(line) + b"\n"
