"""`tallystick users`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from tallystick.cli import output
from tallystick.cli.output import JsonOption, LedgerOption
from tallystick.cli.proxy import guard_at
from tallystick.cli.serve import PORT
from tallystick.errors import InputError, suggest

if TYPE_CHECKING:
    from tallystick.console.auth.accounts import Accounts, Credential

app = typer.Typer(help="Say who may use the server, and as what.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="As the policy's approver groups have it.")]


@contextmanager
def _accounts(ledger: str | None, *, may_start: bool = False) -> Iterator[Accounts]:
    from tallystick.console.auth.accounts import Accounts

    with guard_at(None, ledger, create=may_start) as guard:
        yield Accounts(guard.registry)


def token_seconds(expires: str) -> float | None:
    """How long a token lasts, from its --expires. None for good."""
    from tallystick.documents.settings import Place, seconds

    lasts = None if expires == "never" else seconds(expires, Place("--expires"))
    if lasts == 0:
        raise InputError("With --expires 0 the token would never work. Give a time such as 12h, or never.")
    return lasts


def _listed(credential: Credential) -> dict[str, str | None]:
    from datetime import UTC, datetime

    ends = credential.expires
    return {"id": credential.id, "expires": None if ends is None else f"{datetime.fromtimestamp(ends, UTC):%FT%TZ}"}


@app.command()
def add(
    name: NameArgument,
    role: Annotated[
        list[str] | None,
        typer.Option("--role", metavar="ROLE", help="viewer, approver, release-owner or agent. It may be repeated."),
    ] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="The only tenant that they see.")] = None,
    acts_for: Annotated[str | None, typer.Option("--for", metavar="NAME", help="An agent's principal.")] = None,
    oidc: Annotated[str | None, typer.Option(metavar="IDENTITY", help="Their name at your provider.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Change a user who exists.")] = False,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Add a person or an agent."""
    from tallystick.console.auth.users import AGENTS, Role, User

    if unknown := [each for each in role or () if each not in set(Role)]:
        raise InputError(f"There is no role {unknown[0]!r}. {suggest(unknown[0], map(str, Role))}")
    user = User(name, tuple(map(Role, dict.fromkeys(role or ()))), tenant, acts_for, oidc).checked()
    with _accounts(ledger, may_start=True) as accounts:
        accounts.add(user, replace=replace)
    if user.has(AGENTS):
        told = f"It proposes for {user.principal}. `tallystick users token` gives it a token."
    else:
        sees = f"only the tenant {tenant}" if tenant else "the whole ledger, with every tenant"
        told = f"They see {sees}. `tallystick users link` signs them in."
    output.answer(as_json, user, f"{name} is now: {', '.join(user.roles)}. {told}")


@app.command("list")
def list_users(as_json: JsonOption = False, ledger: LedgerOption = None) -> None:
    """List users, with the ids of their tokens."""
    import msgspec

    from tallystick.identity import folded
    from tallystick.ledger import exists

    users, tokens = [], []
    if ledger or exists(output.ledger_path(None)):
        with _accounts(ledger) as accounts:
            users, tokens = accounts.users(), [each for each in accounts.credentials() if each.kind == "token"]
    held = {user: [_listed(each) for each in tokens if each.user == folded(user.name)] for user in users}
    if as_json or not users:
        rows = [msgspec.structs.asdict(user) | {"tokens": own} for user, own in held.items()]
        output.answer(as_json, rows, "No users. `tallystick users add` names one.")
        return
    cells = [
        [
            *(user.name, ", ".join(user.roles), user.tenant or "", user.acts_for or "", user.oidc or ""),
            ", ".join(f"{each['id']} ({(each['expires'] or 'no end')[:10]})" for each in own),
        ]
        for user, own in held.items()
    ]
    output.show([output.in_columns(["Name", "Roles", "Tenant", "For", "OIDC", "Tokens (until)"], cells)])


@app.command()
def token(
    name: NameArgument,
    expires: Annotated[str, typer.Option(metavar="DURATION", help="Such as 12h, or never.")] = "90d",
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Make a token. It is shown only now."""
    lasts = token_seconds(expires)
    with _accounts(ledger) as accounts:
        secret, credential = accounts.issue(name, "token", lasts)
    output.answer(as_json, {"token": secret, **_listed(credential)}, secret)


@app.command()
def link(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="With no named people, leave it out.")] = None,
    url: Annotated[
        str, typer.Option("--url", metavar="URL", help="The server's address.")
    ] = f"http://127.0.0.1:{PORT}",
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """Make a sign-in link that works once, for 15 minutes."""
    from tallystick.console.auth.accounts import LINK_SECONDS
    from tallystick.integrations.claude_code.forwarding import private_url

    with _accounts(ledger) as accounts:
        address = f"{private_url(url)}/sign-in?link={accounts.issue(name, 'link', LINK_SECONDS)[0]}"
    output.answer(as_json, {"link": address}, address)


@app.command()
def revoke(
    name: NameArgument,
    token_id: Annotated[str | None, typer.Option("--token", metavar="ID", help="Only this token.")] = None,
    as_json: JsonOption = False,
    ledger: LedgerOption = None,
) -> None:
    """End a user's tokens, links and sessions at once."""
    with _accounts(ledger) as accounts:
        count = accounts.revoke(name, token_id)
    output.answer(as_json, {"revoked": count}, f"Tokens, links and sessions revoked: {count}.")


@app.command()
def remove(name: NameArgument, as_json: JsonOption = False, ledger: LedgerOption = None) -> None:
    """Remove a user, with all their tokens and sessions. What they approved and has not run asks again."""
    with _accounts(ledger) as accounts:
        accounts.remove(name)
    output.answer(as_json, {"removed": name}, f"Removed {name}.")


@app.command()
def confirm(as_json: JsonOption = False, ledger: LedgerOption = None) -> None:
    """After a restore, let the earlier users and tokens work again. First remove again those that were removed."""
    with _accounts(ledger) as accounts:
        accounts.confirm()
        names = [user.name for user in accounts.users()]
    who = ", ".join(names) or "none"
    output.answer(as_json, {"confirmed": names}, f"Earlier tokens work again, those of proxies too. Users: {who}.")
