"""An older ledger does not know that someone was removed, and must not let them back in."""

import pytest

from tallystick import Guard
from tallystick.console.auth.accounts import Accounts
from tallystick.console.auth.users import Role, User
from tallystick.ledger.upkeep import backup, restore
from tallystick.proxy.tokens import Holder, Tokens

from support.console import serving
from support.rows import lose


@pytest.mark.both_stores
def test_a_restore_brings_no_revoked_token_back(project, tmp_path_factory):
    config = project.write("tallystick.yaml", "policy: []\n")
    file = tmp_path_factory.mktemp("backups") / "ledger.backup"
    with Guard(config) as guard:
        accounts = Accounts(guard.registry)
        for name in ("ann", "bob"):
            accounts.add(User(name, (Role.APPROVER,)))
        ann, bob = (accounts.issue(name, "token", None)[0] for name in ("ann", "bob"))
        agent = Tokens(guard.registry, "bank").issue(Holder("agent"))
        backup.back_up(project.ledger, file, with_key=True)
        accounts.remove("bob")
    lose(project)
    restore.restore(file, project.ledger, "me")

    with serving(project.folder) as console:
        accounts = console.accounts
        tokens = Tokens(console.registry, "bank")
        assert (accounts.holder(bob, "token"), accounts.sign_in(bob), tokens.holder_of(agent)) == (None, None, None)
        refused = console.client().get("/api/actions", headers={"authorization": f"Bearer {ann}"})
        assert (refused.status_code, "users confirm" in refused.text) == (401, True)
        assert console.client("viewer").get("/inbox").status_code == 200
        assert tokens.holder_of(tokens.issue(Holder("new"))).principal == "new"

        accounts.remove("bob")
        assert "ann" in project.cli("users", "confirm").stdout
        assert (accounts.holder(ann, "token").name, accounts.holder(bob, "token")) == ("ann", None)
        assert tokens.holder_of(agent).principal == "agent"
