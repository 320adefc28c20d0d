"""Both stores take the same subjects and keys, so a ledger can always be moved and no name spoils a commit."""

import asyncio
import secrets

import pytest

from tallystick import InputError
from tallystick.guard.errors import NotPermitted
from tallystick.ledger import Ledger, verify

from support.shop import Shop

pytestmark = pytest.mark.both_stores


@pytest.mark.parametrize("name", ["\0", "a\ud800"], ids=["nul", "surrogate"])
def test_a_name_that_cannot_be_stored_is_simply_not_found(project, name):
    shop = Shop(project)
    shop.refund("T1", 5)
    with pytest.raises(NotPermitted, match="There is no action"):
        shop.guard.approve(name, by="lead")
    ledger = shop.guard.registry.ledger
    assert (list(ledger.events(name)), ledger.commit(lambda transaction: transaction.state(name, int))) == ([], None)


@pytest.mark.parametrize("name", ["a\0b", secrets.token_hex(5000)], ids=["nul", "long"])
@pytest.mark.parametrize("is_subject", [True, False])
def test_it_is_refused_without_failing_the_others_in_its_commit(project, name, is_subject):
    def note(subject, key):
        return lambda transaction: transaction.append(subject, "noted", states={key: 1})

    async def together(ledger):
        works = note("notes", "good"), note(name, "key") if is_subject else note("notes", name)
        return await asyncio.gather(*map(ledger.submit, works), return_exceptions=True)

    with Ledger(project.ledger) as ledger:
        good, bad = asyncio.run(together(ledger))
    assert (good, type(bad), verify(project.ledger).events) == (None, InputError, 1)
