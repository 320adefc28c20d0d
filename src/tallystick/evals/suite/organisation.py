"""Holds a suite to the organisation's rules. Where both speak, the stricter stands, so no suite can loosen them."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from tallystick.config.organisation import Organisation
from tallystick.documents.settings import Place, Settings, convert, seconds
from tallystick.evals.candidates.calls import Caller, CallerFactory, ModelFactory, set_limits
from tallystick.evals.candidates.definitions import HttpCandidate, ModelCandidate
from tallystick.evals.datasets.slices import OVERALL, ROLES
from tallystick.evals.gate.rules import percent
from tallystick.evals.judges.calibration import Calibration
from tallystick.evals.judges.labels import sampling
from tallystick.evals.storage.results import CaseResult, RuleResult
from tallystick.evals.suite.candidate import Candidate
from tallystick.evals.suite.gate import Rules
from tallystick.evals.suite.http import APP_RETRIES
from tallystick.evals.suite.suite import BatchLimits, SliceRules, Suite
from tallystick.evals.suite.templates import Templates
from tallystick.evals.suite.values import given
from tallystick.locales.reasons import Reason

_WHY = "The organisation's rules in tallystick.yaml"


def tightened(suite: Suite, place: Place, rules: Organisation, at: Place) -> Suite:
    """`at` is where the rules are written. Raises `InputError` for a suite that cannot be made to keep them."""
    slices = convert(rules.slices or {}, SliceRules, at["slices"])
    for name in slices.keys() & (suite.slices or {}).keys():
        if suite.slices and slices[name] != suite.slices[name]:
            raise place["slices"][name].error(f"{_WHY} define this slice otherwise. Remove it here.")
    if suite.repeats < (rules.min_repeats or 0):
        raise place["repeats"].error(f"{_WHY} ask for at least {rules.min_repeats}. Raise it.")
    if suite.judging.waive_calibration and (rules.human_sample or rules.max_disagreement is not None):
        raise place["judging"]["waive_calibration"].error(f"{_WHY} ask for people's labels. Remove it.")
    required = list(convert(rules.gate or {}, dict[str, Rules], at["gate"]).items())
    for role, age in (rules.refresh or {}).items():
        if role not in ROLES:
            raise at["refresh"][role].error("this is no dataset role. Name one, such as challenge or failure.")
        required.append((role, Rules(min_recent={str(age): 1})))
    gate = dict({OVERALL: Rules(max_failures=0)} if suite.gate is None else suite.gate)
    for name, theirs in required:
        own = given(gate[name]) if name in gate else {}
        if theirs.max_gap and (gap := own.get("max_gap")) and replace(gap, limit=0) != replace(theirs.max_gap, limit=0):
            raise place["gate"][name]["max_gap"].error(f"{_WHY} measure this gap another way. Remove it here.")
        stricter = {
            key: _stricter(key, value, own.get(key), at["gate"][name][key]) for key, value in given(theirs).items()
        }
        gate[name] = Rules(**own | stricter)
    deadline = _stricter("max_", suite.batch.deadline, rules.max_batch_deadline, at["max_batch_deadline"])
    return replace(
        suite,
        slices=(suite.slices or {}) | slices or suite.slices,
        gate=gate,
        max_unscored=_stricter("max_", suite.max_unscored, rules.max_unscored, at),
        batch=BatchLimits(tries=_stricter("max_", suite.batch.tries, rules.max_batch_tries, at), deadline=deadline),
    )


def _stricter(key: str, one: Any, other: Any, place: Place) -> Any:
    if other is None:
        return one
    if key == "max_gap":
        return min(one, other, key=lambda gap: gap.limit)
    if one is None:
        return other
    if isinstance(one, Settings):
        return type(one)(**_each_stricter(given(one), given(other), place))
    if isinstance(one, dict):
        return _each_stricter(one, other, place)
    stricter = min if key.startswith("max_") else max
    if isinstance(one, int | float) and isinstance(other, int | float):
        return stricter(one, other)
    return stricter(one, other, key=lambda value: seconds(value, place))


def _each_stricter(one: dict[Any, Any], other: dict[Any, Any], place: Place) -> dict[Any, Any]:
    return {key: _stricter(str(key), one.get(key), other.get(key), place) for key in one | other}


def check_kind(candidate: Candidate, place: Place, rules: Organisation) -> None:
    if candidate.http is not None:
        return  # See `app_within_rules`, which holds a baseline too.
    kind = "python" if candidate.python else "recorded" if candidate.recorded else candidate.provider or "anthropic"
    _require(kind, rules.providers, place, "providers")


def within_rules(models: ModelFactory, rules: Organisation, *, for_judges: bool) -> ModelFactory:
    def make(candidate: ModelCandidate, templates: Templates, place: Place) -> Caller:
        _require(candidate.provider or "anthropic", rules.providers, place, "providers")
        model = candidate.model.strip()
        _require(
            model, rules.judges if for_judges else rules.models, place["model"], "judges" if for_judges else "models"
        )
        if not for_judges:
            _require(candidate.effort or "the model's default", rules.effort, place["effort"], "effort")
            tools = templates.document(candidate.tools)
            if isinstance(tools, list):
                for tool in tools:
                    name = tool.get("name", tool.get("type")) if isinstance(tool, dict) else tool
                    _require(str(name), rules.tools, place["tools"], "tools")
        if candidate.extra_body and (rules.tools is not None or rules.effort is not None or rules.models is not None):
            raise place["extra_body"].error(f"{_WHY} cannot be checked against this. Remove it.")
        if rules.workspace and candidate.workspace not in (None, rules.workspace):
            raise place["workspace"].error(f"{_WHY} name the workspace {rules.workspace}. Remove this.")
        limit = _most_retries(candidate.retries, place, rules)
        workspace = candidate.workspace or (rules.workspace if candidate.provider in (None, "anthropic") else None)
        caller = models(replace(candidate, workspace=workspace), templates, place)
        if candidate.price and not for_judges and _limits_cost(rules) and getattr(caller, "has_list_price", False):
            raise place["price"].error(f"{_WHY} limit the cost at list prices, and {model} has one. Remove this.")
        caller.retries = caller.retries if limit is None else min(limit, caller.retries)
        return caller

    return make


def app_within_rules(apps: CallerFactory, rules: Organisation) -> CallerFactory:
    def make(candidate: HttpCandidate, templates: Templates, place: Place) -> Caller:
        _require("http", rules.providers, place, "providers")
        limit = _most_retries(candidate.retries, place, rules)
        if limit is not None and candidate.retries is None:
            candidate = replace(candidate, retries=min(limit, APP_RETRIES))
        caller = set_limits(apps(candidate, templates, place), candidate, place)
        host = urlsplit(caller.identity["endpoint"][0]).hostname or ""
        _require(host, rules.http_hosts, place["http"]["url"], "http_hosts")
        return caller

    return make


def _most_retries(asked: int | None, place: Place, rules: Organisation) -> int | None:
    if (limit := rules.max_retries) is not None and (asked or 0) > limit:
        raise place["retries"].error(f"{_WHY} allow at most {limit}. Lower it.")
    return limit


def _limits_cost(rules: Organisation) -> bool:
    return any(key.startswith("max_cost") for written in (rules.gate or {}).values() for key in written)


def _require(name: str, allowed: list[Any] | None, place: Place, key: str) -> None:
    if allowed is not None and not any(fnmatchcase(name, each) for each in allowed):
        raise place.error(f"{_WHY} do not have {name} under `{key}`. They allow: {', '.join(allowed) or 'none'}.")


def judge_rules(
    rules: Organisation, cases: list[CaseResult], calibrations: list[Calibration | None]
) -> Iterator[RuleResult]:
    """By this run's labelled sample, or else by the weakest of its judges' calibrations."""
    if not calibrations:
        return
    sampled = sampling.weighted(cases)
    rulings = [(each, weight) for case, weight in sampled for each in sampling.rulings_of(case)]
    labelled = len(sampled) or min(each.labelled if each else 0 for each in calibrations)
    agreement = min((each and each.agreement) or 0 for each in calibrations)
    differs = 1 - agreement
    if rulings:
        disputed = sum(weight for each, weight in rulings if each.label != each.verdict)
        differs = disputed / sum(weight for _, weight in rulings)
    if (wanted := rules.human_sample) is not None:
        is_all = bool(sampled) and len(sampled) == sum(any(sampling.rulings_of(case)) for case in cases)
        reason = Reason.of("human_sample", labelled=labelled, wanted=wanted)
        yield RuleResult.of(
            OVERALL,
            "human_sample",
            "PASS" if labelled >= wanted or is_all else "INCONCLUSIVE",
            reason,
            wanted,
            labelled,
        )
    if (limit := rules.max_disagreement) is not None:
        if labelled:
            reason = Reason.of("disagreement", seen=percent(differs), limit=percent(limit))
        else:
            reason = Reason.of("disagreement_unknown", limit=percent(limit))
        yield RuleResult.of(
            OVERALL,
            "max_disagreement",
            "PASS" if labelled and differs <= limit else "INCONCLUSIVE",
            reason,
            limit,
            differs,
        )
