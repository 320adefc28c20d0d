"""A deploy or an edit never makes a rule stop matching in silence."""

import enum
import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

import pydantic
import pytest

from tallystick import Denied, Guard, GuardError

from support.shop import Shop

HOUR = 3600


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Target:
    host: str
    port: int = 22


class Owner(pydantic.BaseModel):
    name: str
    share: Decimal = Decimal(1)


def decision(project, *rules):
    project.write("tallystick.yaml", json.dumps({"policy": list(rules)}) + "\n# end\n")
    with Guard() as guard:

        @guard.tool(repeatable=True, formerly="ship")
        def deploy(
            env: Literal["staging", "production"] = "staging",
            order: str = "7",
            tags: list[int] = [],  # noqa: B006
            either: int | str = 1,
            price: Decimal = Decimal("1.5"),
            colour: Colour = Colour.RED,
            target: Target | None = None,
            owner: Owner | None = None,
            options: dict[str, Any] = {},  # noqa: B006
        ) -> str:
            return "ran"

        try:
            return deploy(target=Target("a"), owner=Owner(name="ann"))
        except GuardError as error:
            return f"{error.action.state} {error}"


def under(project, when, tool="deploy"):
    other = {"tool": "deploy", "when": "false", "then": "deny"}
    return decision(project, {"tool": "*", "then": "allow"}, other, {"tool": tool, "when": when, "then": "deny"})


@pytest.mark.parametrize(
    ("when", "told"),
    [
        ("has(args.tag) && size(args.tag) > 0", "no argument 'tag'. Did you mean 'tags'"),
        ("'force' in args", "no argument 'force'"),
        ("args.order == 7", "'order' can never be 7"),
        ("args['order'] in [7, 8]", "'order' can never be 7"),
        ("args.tags == 'db'", "'tags' can never be 'db'"),
        ("'db' in args.tags", "'tags[]' can never be 'db'"),
        ("'prod' == args.env", "'env' can never be 'prod'"),
        ("args.colour == 'RED'", "'colour' can never be 'RED'"),
        ("args.price == '1.5'", "'price' can never be '1.5'"),
        ("args.target.port == '22'", "'target.port' can never be '22'"),
        ("args.owner.name == true", "'owner.name' can never be True"),
    ],
)
def test_a_condition_on_a_renamed_or_retyped_argument_denies_and_says_why(project, when, told):
    found = under(project, when)
    assert found.startswith("DENIED")
    assert told in found


@pytest.mark.parametrize(
    "when",
    [
        "has(args.options.force) || 'force' in args.options",
        "args.env in ['prod', 'production'] || args.order == '8' || args.order == 8",
        "args.either == 'all' || args.either == -2",
        "args.price == 2 || args.owner.share == 0.5 || args.target == null || 3 in args.tags",
        "has(args.target.host) && args.target.port != 22",
    ],
)
def test_a_condition_that_fits_is_evaluated_as_written(project, when):
    assert under(project, when) == "ran"


@pytest.mark.parametrize("tool", ["dep*", ["deploy", "push"]])
def test_a_rule_for_several_tools_may_ask_which_has_an_argument(project, tool):
    assert under(project, "has(args.force)", tool) == "ran"


def test_an_allow_rule_that_no_longer_fits_does_not_allow(project):
    assert decision(project, {"tool": "deploy", "when": "!has(args.force)", "then": "allow"}).startswith("PENDING")


def test_a_former_name_keeps_what_restricts_and_grants_nothing(project):
    allow = {"tool": "deploy", "then": "allow"}
    assert decision(project, allow, {"tool": "ship", "then": "deny"}).startswith("DENIED")
    assert decision(project, allow, {"tool": "sh*", "then": "ask"}).startswith("PENDING")
    assert decision(project, {"tool": "ship", "then": "allow"}).startswith("PENDING")


def test_what_was_sensitive_under_a_former_name_stays_so(project):
    shop = Shop(project, "tools: {repay: {sensitive: [order]}}", formerly="repay")
    with pytest.raises(GuardError):
        shop.refund("visible-ticket", 5, order="4111-1111")
    shown = project.cli("actions", "show", shop.guard.actions()[0].id).stdout
    assert "visible-ticket" in shown
    assert "4111-1111" not in shown


DAILY = {"tool": "refund", "sum": "args.cents", "max": 1000, "every": "1d"}


def limited(*limits):
    return json.dumps({"limits": list(limits), "policy": [{"tool": "*", "then": "allow"}]})


def pays(shop, cents):
    try:
        return bool(shop.refund(f"T{len(shop.refunds)}", cents))
    except Denied:
        return False


@pytest.mark.both_stores
@pytest.mark.parametrize(
    "edit",
    [
        {"sum": "args['cents']"},
        {"when": "args.cents > 0"},
        {"per": "string(scope)"},
        {"every": "12h"},
        {"every": "7d"},
        {"tool": ["refund", "credit"]},
        {"tool": "ref*"},
    ],
    ids=str,
)
def test_an_edited_limit_goes_on_counting(project, edit):
    shop = Shop(project, limited(DAILY))
    assert pays(shop, 600)
    project.write("tallystick.yaml", limited(DAILY | edit))
    assert [pays(shop, 600), pays(shop, 300)] == [False, True]
    project.write("tallystick.yaml", limited(DAILY))
    assert [pays(shop, 101), pays(shop, 100)] == [False, True]


def test_what_an_earlier_wording_used_leaves_the_window(project):
    shop = Shop(project, limited(DAILY))
    assert pays(shop, 900)
    project.write("tallystick.yaml", limited(DAILY | {"every": "6h"}))
    shop.skipped = 5 * HOUR
    assert not pays(shop, 900)
    shop.skipped = 7.1 * HOUR
    assert pays(shop, 900)


def test_a_limit_that_loses_its_window_keeps_its_count(project):
    shop = Shop(project, limited(DAILY))
    assert pays(shop, 900)
    project.write("tallystick.yaml", limited({"tool": "refund", "sum": "args.cents", "max": 1000}))
    shop.skipped = 48 * HOUR
    assert [pays(shop, 101), pays(shop, 100)] == [False, True]


def test_limits_that_are_edited_together_count_nothing_twice(project):
    hourly = DAILY | {"every": "1h"}
    shop = Shop(project, limited(DAILY, hourly))
    assert pays(shop, 400)
    for when in ("true", "1 == 1"):
        project.write("tallystick.yaml", limited(DAILY | {"when": when}, hourly | {"when": when}))
        assert pays(shop, 200)
    assert [pays(shop, 201), pays(shop, 200)] == [False, True]


def test_a_limit_starts_again_when_it_is_told_to(project):
    shop = Shop(project, limited(DAILY))
    assert pays(shop, 1000)
    project.write("tallystick.yaml", limited(DAILY | {"restart": "in yen"}))
    assert [pays(shop, 1000), pays(shop, 1)] == [True, False]


@pytest.mark.parametrize("named", ["refund", "repay"])
def test_a_limit_follows_a_renamed_tool(project, named):
    assert pays(Shop(project, limited(DAILY)), 600)
    renamed = Shop(project, limited(DAILY | {"tool": named}), name="repay", formerly="refund")
    assert [pays(renamed, 601), pays(renamed, 400)] == [False, True]


@pytest.mark.medium
def test_doctor_names_the_rules_that_a_deploy_left_behind(project):
    rules = """
        app: app.py:guard
        policy:
          - {tool: refund, when: "args.cents > 10", then: deny}
          - {tool: repay, when: "has(args.force)", then: deny}
          - {tool: '*', then: allow}
    """
    assert pays(Shop(project, rules), 5)
    app = """
        import tallystick
        guard = tallystick.Guard()
        @guard.tool()
        def repay(cents: int) -> None: ...
    """
    project.write("app.py", app)
    done = project.cli("doctor", "--json")
    assert done.returncode == 1
    assert "policy[0] restricts refund, which the app no longer has" in done.stdout
    assert "no argument 'force'" in done.stdout


@pytest.mark.medium
def test_doctor_says_when_a_group_of_approvers_is_only_a_label(project):
    rules = "policy: [{tool: Bash, then: ask, approvers: finance}]\n"
    project.write("tallystick.yaml", rules)
    assert "The group 'finance' has no members, so anyone may approve" in project.cli("doctor", "--json").stdout
    project.write("tallystick.yaml", f"{rules}approvers: {{finance: [aiko]}}")
    assert "no members" not in project.cli("doctor", "--json").stdout
