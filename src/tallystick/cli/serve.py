"""`tallystick serve`."""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from tallystick.cli import output
from tallystick.cli.output import LedgerOption
from tallystick.errors import InputError
from tallystick.extras import missing_extra

PORT = 8750


def serve(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free one.")] = PORT,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="Where others reach it.")] = None,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="A certificate chain, in PEM.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its private key.")] = None,
    oidc_issuer: Annotated[str | None, typer.Option(metavar="URL", help="Your identity provider.")] = None,
    oidc_client: Annotated[
        str | None, typer.Option(metavar="ID", help="Its secret goes in $TALLYSTICK_OIDC_SECRET.")
    ] = None,
    oidc_claim: Annotated[str, typer.Option(metavar="NAME", help="The claim that names a user.")] = "email",
    ledger: LedgerOption = None,
) -> None:
    """Serve the web console, the API, the hook endpoint and the MCP proxy."""
    if not all(map(find_spec, ("starlette", "uvicorn", "authlib"))):
        raise missing_extra("The console", "server")
    from tallystick.cli.actions import with_tools
    from tallystick.cli.telemetry import export_if_asked
    from tallystick.config import find_project
    from tallystick.console import serving
    from tallystick.console.auth.accounts import LINK_SECONDS, Accounts
    from tallystick.console.auth.oidc import Provider
    from tallystick.integrations.guard import Guard

    export_if_asked()
    where = serving.Listening(host, port, url, tls_cert, tls_key)
    if (oidc_issuer is None) != (oidc_client is None):
        raise InputError("--oidc-issuer and --oidc-client go together. Give both.")
    if oidc_issuer is None:
        output.refuse_options(context, "without --oidc-issuer", "--oidc-claim")
    # Taken out, so that no MCP server or tool inherits it.
    secret = os.environ.pop("TALLYSTICK_OIDC_SECRET", None)
    provider = Provider(oidc_issuer, oidc_client, secret, oidc_claim) if oidc_issuer and oidc_client else None
    with with_tools(None, ledger) if find_project(Path()).config.app else Guard(ledger=ledger) as guard:
        accounts = Accounts(guard.registry)

        def announce(address: str) -> None:
            if accounts.has_people():
                how = f"`tallystick users link NAME --url {address}` makes a sign-in link."
            else:
                link = accounts.issue(None, "link", LINK_SECONDS)[0]
                how = f"Sign in with this link. It works once, for 15 minutes:\n{address}/sign-in?link={link}"
            output.show([f"Serving at {address}", how])

        serving.serve(guard, where, announce, provider)
