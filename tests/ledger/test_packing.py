"""An action's events take little room, come back as they were hashed, and cannot be changed unseen."""

import sqlite3
import uuid
from base64 import b64encode
from contextlib import closing
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallystick import Guard, Preview
from tallystick.errors import LedgerError
from tallystick.ledger import Ledger, verify
from tallystick.ledger.chain import GENESIS, NO_SALT, link, payload_digest
from tallystick.ledger.layout import abbreviations, compression, packing
from tallystick.ledger.snapshot import SELECT_ROWS
from tallystick.ledger.sqlite.store import SqliteStore
from tallystick.ledger.upkeep import erasure, export

from support.rows import edit, stored

both_stores = pytest.mark.both_stores


@pytest.fixture
def guard(project):
    project.write("tallystick.yaml", "policy: [{tool: '*', then: allow}]")
    with Guard(principal="support-bot") as guard:
        yield guard


@pytest.fixture
def refund(guard):
    @guard.tool(key="ticket_id", resource="ticket_id", compensate=lambda action: None)
    def refund(ticket_id: str, cents: int) -> dict:
        return {"ticket_id": ticket_id, "cents": cents}

    return refund


@pytest.mark.medium
def test_a_keyed_write_takes_under_1200_bytes(project, guard):
    @guard.tool(key="ticket_id")
    def refund(ticket_id: str, cents: int) -> dict:
        return {"ticket_id": ticket_id, "cents": cents}

    def size_after(calls):
        for _ in range(calls):
            refund(uuid.uuid4().hex, 500)
        with closing(sqlite3.connect(project.ledger)) as connection:
            return connection.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()[0]

    before = size_after(100)
    assert (size_after(600) - before) / 600 < 1200


def test_the_dictionary_never_changes():
    assert (
        sha256(compression.DICTIONARY.read_bytes()).hexdigest()
        == "c8c22f0d7ce63bdcb828785b61584e5780db6f27024a02f3c8bc3d19a9f5d426"
    )


texts = st.text(st.characters(min_codepoint=32, codec="utf-8"), max_size=30).map(str.encode)
ciphertexts = st.binary(max_size=40).map(b64encode) | texts
sealed = st.builds(
    lambda *parts: b'%b{"sealed":"%b"%b}' % parts,
    st.just(NO_SALT) | st.binary(min_size=16, max_size=16),
    ciphertexts,
    texts,
)
events = st.tuples(
    st.sampled_from(["action/act_1", "action/act_1", "action/act_2", "action/x", "@1", "run/1"]),
    st.sampled_from(["proposed", "executed", "joined", "1", "+1", "返金"]),
    texts | st.just(b"act_1" * 4000),
    st.none() | sealed | st.binary(min_size=1),
)


@given(st.lists(events, max_size=20))
def test_any_events_come_back_as_they_were(drawn):
    chain = []
    head = GENESIS
    for seq, (subject, kind, text, payload) in enumerate(drawn, 1):
        record = b'{"%b":"%b"}' % (text, payload_digest(payload or b"").encode())
        head = link(head, seq, subject, kind, record)
        chain.append((seq, subject, kind, record, payload, head))
    found = []
    for row in packing.pack(chain):
        found += packing.unpack(row, found[-1].hash if found else GENESIS)
    assert found == chain


@given(
    st.lists(texts | st.sampled_from([b'","scope":"', b',"lag":0.0}', abbreviations._DIGESTS % ((b"0f" * 16,) * 3)]))
)
def test_any_state_comes_back_as_it_was(parts):
    value = b'{"id":"act_1","tool":"' + b"".join(parts)
    assert abbreviations.in_full("action/act_1", abbreviations.abbreviated("action/act_1", value)) == value


def test_no_byte_of_a_packed_row_can_change_unseen(project, refund):
    refund("T1", 5)
    with closing(sqlite3.connect(project.ledger)) as connection:
        *_, before, row = connection.execute(f"{SELECT_ROWS} WHERE record = ''")
    assert [each.kind for each in packing.unpack(row)] == ["executed", "tool_result"]
    for at in range(len(row[4])):
        changed = bytearray(row[4])
        changed[at] ^= 1
        assert [each.record for each in packing.unpack((*row[:4], bytes(changed), row[5]), before[5])] == [b"", b""]


EDITS = [
    "UPDATE events SET kind = '+executed+5' WHERE kind = '+4+5'",
    "UPDATE events SET kind = '+4+6' WHERE kind = '+4+5'",
    "UPDATE events SET kind = '+5' WHERE kind = '+4+5'",
    "UPDATE events SET subject = replace(subject, '@', 'action/act_') WHERE kind = '+4+5'",
    "UPDATE events SET subject = subject || '0' WHERE kind = '+4+5'",
    "UPDATE events SET record = '{}' WHERE kind = '+4+5'",
    "UPDATE events SET payload = NULL WHERE kind = '+4+5'",
    "UPDATE events SET seq = seq + 9 WHERE kind = '+4+5'",
    "UPDATE events SET hash = payload WHERE kind = '+1+2+3'",
    "UPDATE states SET value = replace(value, 'EXECUTED', 'VERIFIED')",
    "UPDATE scopes SET scope = 1",
    "UPDATE scopes SET seq = 1",
    "UPDATE scopes SET seq = seq + 1",  # The same action's next row, which could change its place in the scope.
    "INSERT INTO scopes SELECT scope, seq - 1 FROM scopes",
    "DELETE FROM scopes",
]


@both_stores
def test_an_edit_of_any_column_fails_verification(project, refund):
    refund("T1", 5)
    tables = ("events", "states", "scopes")
    edit(project.ledger, ";".join(f"CREATE TABLE kept_{each} AS SELECT * FROM {each}" for each in tables))
    put_back = ";".join(f"DELETE FROM {each}; INSERT INTO {each} SELECT * FROM kept_{each}" for each in tables)
    for statement in EDITS:
        edit(project.ledger, f"{put_back}; {statement}")
        assert not verify(project.ledger).ok, statement
    edit(project.ledger, put_back)
    assert verify(project.ledger).ok


@pytest.mark.parametrize("field", ["record", "payload"])
def test_an_edit_that_is_packed_again_breaks_the_chain(project, refund, field):
    refund("T1", 5)
    with closing(sqlite3.connect(project.ledger)) as connection, connection:
        first, *others = packing.unpack(connection.execute(f"{SELECT_ROWS} WHERE kind = '+1+2+3'").fetchone())
        forged = getattr(first, field).replace(b"support-bot", b"someone").replace(b'"size":', b'"size":1')
        [row] = packing.pack([first._replace(**{field: forged}), *others])
        connection.execute("UPDATE events SET payload = ? WHERE seq = ?", (row[4], row[0]))
    assert "was changed" in verify(project.ledger).problems[0]


@both_stores
def test_a_damaged_row_is_an_error_for_its_reader(project, guard, refund):
    refund("T1", 5)
    edit(project.ledger, "UPDATE events SET payload = hash WHERE kind = '+4+5'")
    with pytest.raises(LedgerError, match="not as it was written"):
        refund("T1", 5)
    with pytest.raises(LedgerError, match="not as it was written"):
        list(export.export(guard.registry.ledger, payloads=False))


@both_stores
def test_erasing_one_payload_of_a_row_keeps_the_others(project, guard):
    @guard.tool(preview=lambda action: Preview("A summary"))
    def pay(cents: int) -> None: ...

    pay(5)
    subject = f"action/{guard.actions()[0].id}"
    with Ledger(project.ledger) as ledger:
        with ledger.store.read() as snapshot:
            proposed, previewed = snapshot.rows_of([subject], ["proposed", "previewed"])
        ciphertext = packing.a2b_base64(proposed.payload.split(b'"')[3])
        assert ciphertext in stored(project.ledger)
        ledger.commit(lambda transaction: transaction.erase([proposed.seq], "request"))
        guard.close()
        ledger.store.purge()
        assert ciphertext not in stored(project.ledger)
        assert [each.seq for each in ledger.events(subject) if each.is_erased] == [proposed.seq]
        assert next(ledger.events(subject, kind="previewed")).seq == previewed.seq
        assert erasure.erase_subjects(ledger, [subject]) == (2, [])
    assert verify(project.ledger).ok


@pytest.mark.medium
def test_undoing_a_scope_does_no_more_work_among_many_actions(project, guard, refund, monkeypatch):
    """It counts the steps of SQLite's virtual machine, which grow with each row that any query passes."""
    steps = []

    def counted(store, connect=SqliteStore._connect):
        connection = connect(store)
        connection.set_progress_handler(lambda: steps.append(None), 1)
        return connection

    def steps_of_an_undo(scope):
        with guard.context(scope=scope):
            refund(f"{scope}-1", 5)
            refund(f"{scope}-2", 5)
        with monkeypatch.context() as patch:
            patch.setattr(SqliteStore, "_connect", counted)
            guard.registry.ledger.store.close()
            steps.clear()
            assert len(guard.undo(scope=scope).unconfirmed) == 2
            guard.registry.ledger.store.close()
        return len(steps)

    steps_of_an_undo("first")
    among_few = steps_of_an_undo("second")
    for number in range(200):
        refund(f"T{number}", 5)
    assert steps_of_an_undo("third") < among_few + 200


@pytest.mark.only_on("postgresql")
def test_a_database_finds_a_scope_by_its_indexes(project, guard, refund):
    refund("T1", 5)
    with guard.registry.ledger.store.read() as snapshot:
        plans = []
        snapshot.stream = lambda query, values: plans.extend(snapshot.query(f"EXPLAIN {query}", values)) or ()
        snapshot.actions_in_scope("chat")
        snapshot.actions_since(1, ["dispatched"])
    scans = [line for (line,) in plans if "Scan" in line]
    assert len(scans) == len([line for (line,) in plans if "Index Cond" in line]) >= 5


@pytest.mark.only_on("postgresql")
def test_verifying_a_database_does_not_scan_the_events_for_each_action(guard, refund):
    for number in range(5):
        refund(f"T{number}", 5)
    scans = "SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 'events'"
    store = guard.registry.ledger.store
    with store.read() as snapshot:
        [(before,)] = snapshot.query(scans, ())
        assert store.all_damage(snapshot) == []
        assert list(snapshot.query(scans, ())) == [(before + 1,)]


@both_stores
def test_scopes_that_share_a_number_stay_apart(guard, refund):
    for scope in ("plumless", "buckeroo"):  # Their CRC-32 is the same.
        with guard.context(scope=scope):
            refund(scope, 5)
    assert [each.scope for each in guard.actions(scope="plumless")] == ["plumless"]
