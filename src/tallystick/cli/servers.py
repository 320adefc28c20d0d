"""`tallystick servers`."""

from __future__ import annotations

from typing import Annotated

import typer

from tallystick.cli import output
from tallystick.cli.output import ByOption, Exit, JsonOption, LedgerOption
from tallystick.cli.proxy import CommandArgument, ConfigOption, NameOption, UrlOption, guard_at
from tallystick.cli.users import token_seconds

app = typer.Typer(help="Review the MCP servers behind the proxy, and make their settings.", no_args_is_help=True)

ServerArgument = Annotated[str, typer.Argument(metavar="SERVER", help="The server's name.")]


@app.command("list")
def list_(config: ConfigOption = None, ledger: LedgerOption = None, as_json: JsonOption = False) -> None:
    """List the pinned servers."""
    from tallystick.proxy.tools.pins import REFUSED, Pins

    with guard_at(config, ledger) as guard:
        pins = Pins(guard.registry)
        rows = [
            {
                "name": name,
                "transport": (accepted := pins.require(name).accepted).address.transport,
                "protocols": sorted(set(accepted.protocols.values()) - {REFUSED}),
                "tools": len(accepted.tools),
                "changes": len(pins.difference(name).changes),
            }
            for name in pins.names()
        ]
    lines = ["{name}  {transport}  {tools} tools  {changes} changes to review".format_map(row) for row in rows]
    output.answer(as_json, rows, "\n".join(lines) or "No proxy has served a server yet.")


@app.command()
def diff(
    server: ServerArgument, config: ConfigOption = None, ledger: LedgerOption = None, as_json: JsonOption = False
) -> None:
    """Show how a server, as a proxy last saw it, differs from its pin. Exits with 1 if it does."""
    from tallystick.proxy.tools.pins import Pins

    with guard_at(config, ledger) as guard:
        found = Pins(guard.registry).difference(server)
    lines = [line for change in found.changes for line in (f"{change.what!r}", *change.diff, "")]
    last = f"To accept exactly this: tallystick servers accept {server} {found.digest}" if lines else "No changes."
    output.answer(as_json, found, "\n".join([*lines, last]))
    raise typer.Exit(Exit.BLOCK if lines else Exit.PASS)


@app.command()
def accept(
    server: ServerArgument,
    digest: Annotated[str, typer.Argument(metavar="DIGEST", help="From `tallystick servers diff`.")],
    by: ByOption = None,
    config: ConfigOption = None,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Accept the changes that `diff` showed, and no others."""
    from tallystick.identity import account
    from tallystick.proxy.tools.pins import Pins

    with guard_at(config, ledger) as guard:
        accepted = Pins(guard.registry).accept(server, digest, by or account())
    output.answer(as_json, accepted, f"Accepted. Reconnect the clients of {server}, so that they list its tools again.")


@app.command()
def starter(
    command: CommandArgument = None,
    name: NameOption = None,
    url: UrlOption = None,
    config: ConfigOption = None,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print settings for tallystick.yaml from what a server claims of its tools."""
    from tallystick.proxy.address import given_address
    from tallystick.proxy.tools import generated
    from tallystick.proxy.upstream import Upstream

    with guard_at(config, ledger, create=True) as guard:
        upstream = Upstream.find(guard.registry, name, given_address(command or (), url))
        tools = generated.claims(upstream)
    output.answer(as_json, {"server": upstream.name, "tools": tools}, generated.starter(upstream.name, tools).rstrip())


@app.command()
def login(
    server: ServerArgument,
    url: UrlOption = None,
    add_scope: Annotated[
        list[str] | None, typer.Option(metavar="SCOPE", help="An OAuth scope to ask for besides the usual ones.")
    ] = None,
    wait: Annotated[str, typer.Option(metavar="DURATION", help="How long to wait for the browser.")] = "5m",
    config: ConfigOption = None,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Sign in to a server with OAuth, in your browser. Its proxies then use and refresh the tokens."""
    import asyncio

    from tallystick.documents.printing import one_line
    from tallystick.documents.settings import Place, seconds
    from tallystick.identity import account
    from tallystick.proxy.address import given_address
    from tallystick.proxy.upstream import Upstream

    patience = seconds(wait, Place("--wait"))
    with guard_at(config, ledger, create=True) as guard:
        upstream = Upstream.find(guard.registry, server, given_address((), url))
        granted = asyncio.run(upstream.sign_in.begin(account(), add_scope or (), patience))
    output.answer(as_json, {"server": server, **granted._asdict()}, one_line(f"{server}: {granted.summary}", 2000))


@app.command()
def logout(
    server: ServerArgument,
    url: UrlOption = None,
    config: ConfigOption = None,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete a server's OAuth tokens, and have their issuer revoke them."""
    import asyncio

    from tallystick.identity import account
    from tallystick.proxy.address import given_address
    from tallystick.proxy.upstream import Upstream

    with guard_at(config, ledger) as guard:
        upstream = Upstream.find(guard.registry, server, given_address((), url))
        is_revoked = asyncio.run(upstream.sign_in.end(account()))
    words = "The tokens are deleted and revoked."
    if not is_revoked:
        words = "The tokens are deleted, but their issuer did not confirm that it revoked them. End the access there."
    output.answer(as_json, {"server": server, "revoked": is_revoked}, f"Signed out of {server}. {words}")


@app.command()
def connector(
    server: ServerArgument,
    url: Annotated[str, typer.Argument(metavar="URL", help="Where Anthropic reaches the proxy.")],
    config: ConfigOption = None,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the Messages API's MCP connector settings for the proxy, and record their digest."""
    from tallystick.proxy.tools import generated
    from tallystick.proxy.upstream import Upstream

    with guard_at(config, ledger, create=True) as guard:
        made = generated.connector(Upstream.find(guard.registry, server), url)
    advice = f"Put a token from `tallystick servers token {server} PRINCIPAL` in place of {generated.TOKEN}."
    request = output.json_bytes(made["request"]).decode()
    output.answer(as_json, made, f"{request}\n{made['digest']}\n{advice}\n{made['note']}")


@app.command()
def token(
    context: typer.Context,
    server: ServerArgument,
    principal: Annotated[str, typer.Argument(metavar="PRINCIPAL", help="For whom its holder acts.")],
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="The principal's tenant.")] = None,
    scope: Annotated[str | None, typer.Option(metavar="NAME", help="The conversation or job.")] = None,
    expires: Annotated[str, typer.Option(metavar="DURATION", help="How long it lasts, or `never`.")] = "90d",
    revoke: Annotated[bool, typer.Option("--revoke", help="Revoke the principal's tokens instead.")] = False,
    config: ConfigOption = None,
    ledger: LedgerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a bearer token for the proxy's HTTP side. It is shown once."""
    from tallystick.guard.context import named
    from tallystick.proxy.address import checked_name
    from tallystick.proxy.tokens import Holder, Tokens

    named(principal=principal, tenant=tenant, scope=scope)
    if revoke:
        output.refuse_options(context, "with --revoke, which ends all the principal's tokens", "--scope", "--expires")
    with guard_at(config, ledger, create=not revoke) as guard:
        tokens = Tokens(guard.registry, checked_name(server))
        if revoke:
            number = tokens.revoke(principal, tenant)
            output.answer(as_json, {"revoked": number}, f"Tokens revoked: {number}")
            return
        lasts = token_seconds(expires)
        until = None if lasts is None else guard.registry.clock.wall() + lasts
        made = tokens.issue(Holder(principal, tenant, scope, until))
    output.answer(as_json, {"token": made, "server": server, "principal": principal, "expires": until}, made)
