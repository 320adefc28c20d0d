import pytest

from tallystick.ledger.continuity import gaps


@pytest.mark.parametrize(("language", "words"), [("en", "The ledger has a gap"), ("ja", "台帳に欠落があり")])
def test_every_page_tells_of_an_open_gap_until_it_is_closed(console, language, words):
    ledger = console.registry.ledger
    ledger.commit(lambda transaction: gaps.record_gap(transaction, "It is a copy of /srv/private"))
    client = console.client("approver", language=language)  # A gap ends the sign-ins from before it.
    for page in (client.get(path).text for path in ("/inbox", "/actions")):
        assert (words in page, "close-gap" in page, "/srv/private" in page) == (True, True, False)
    ledger.commit(lambda transaction: gaps.close_gap(transaction, "me", "checked"))
    assert words not in client.get("/inbox").text
