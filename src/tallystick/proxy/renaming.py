"""Refuses to serve a server under a name that its rules do not know, as after half of a renaming."""

from __future__ import annotations

from tallystick.guard.policy.policy import Policy
from tallystick.proxy.address import Address, written_name
from tallystick.proxy.tools.pins import Pins


def refuse_renamed(policy: Policy, pins: Pins, name: str, address: Address) -> None:
    """Raises `InputError`. Two names that are both under `servers:` are taken to be meant as two servers."""
    project = policy.project
    servers = project.config.servers
    if name not in servers:
        if (other := written_name(project, address)) is not None and pins.get(name):
            raise project.place["servers"][other].error(
                f"this server is being started as {name!r}, to which its settings and rules do not apply. "
                f"Give --name {other}, or if that is another server, add `{name}: {{}}` under `servers`."
            )
        return
    for old in pins.names():
        if old in servers or (pin := pins.get(old)) is None or pin.accepted.address != address:
            continue
        if rule := policy.rule_lost_in_renaming(old, name, pin.accepted.tools):
            raise project.place["servers"][name].error(
                f"this server was called {old!r}, and {rule.name} still restricts it only by that name. "
                f"Change the rule, or if that is another server, add `{old}: {{}}` under `servers`."
            )
