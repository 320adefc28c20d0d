"""Checks and providers from a suite's own files and from installed packages."""

import json
import sys
import tomllib
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

import tallystick
from tallystick import Candidate, Check, InputError, SetupError, Suite
from tallystick.evals.checks import builtin
from tallystick.evals.gate.basis import Basis
from tallystick.evals.storage.history import History
from tallystick.evals.suite import plugins
from tallystick.evals.suite.registration import REGISTERED
from tallystick.evals.suite.schema import suite_schema
from tallystick.release.readback import differences

from support.manual import follows
from support.project import numbered
from support.shop import Shop

PLUGIN = """
import json
import tallystick

@tallystick.register_check("ends_with")
def ends_with(output: str, case: dict, *, text: str) -> bool:
    if text == "raise":
        raise ValueError("broken")
    return None if text == "none" else output.endswith(text)

@tallystick.register_provider("acme")
async def acme(messages, *, model: str, suffix: str = "", output_schema: dict | None = None):
    if output_schema:
        return json.dumps({"c1": {"reason": "fine", "verdict": "pass"}})
    if suffix == "raise":
        raise ValueError("broken")
    odd = {"none": None, "crash": tallystick.Reply("", crash="x"), "cut": tallystick.Reply("a", stop_reason="length")}
    return odd.get(suffix, messages[-1]["content"] + suffix)
"""
ACME = {"provider": "acme", "model": "acme-1", "prompt": "{{ question }}", "provider_settings": {"suffix": "!"}}
ENDS = {"ends_with": {"text": "!"}}
REFUND = {"ticket": "T1", "cents": 500}


@pytest.fixture(autouse=True)
def _forget_plugins():
    yield
    for key, each in list(REGISTERED.items()):
        if not each.is_built_in:
            del REGISTERED[key]
            sys.modules.pop(each.function.__module__, None)


def install(project, code=PLUGIN, site="site-packages"):
    project.write(f"{site}/acme_plugin/__init__.py", code)
    project.write(f"{site}/acme_plugin/helper.py", "")
    project.write(
        f"{site}/acme_plugin-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme-plugin\nVersion: 1.0\n"
    )
    project.write(f"{site}/acme_plugin-1.0.dist-info/entry_points.txt", "[tallystick]\nacme = acme_plugin\n")
    sys.path.insert(0, str(project.folder / site))


@pytest.fixture(params=["installed", "file"])
def suite(request, project):
    """Writes a suite that uses the plugin. Its `code` is a file of the plugin."""
    if request.param == "installed":
        install(project)
        named = {}
        code = project.folder / "site-packages/acme_plugin/helper.py"
    else:
        named = {"plugins": ["acme_file.py"]}
        code = project.write("acme_file.py", PLUGIN)

    def write(candidate=(), checks=(ENDS,), **keys):
        return project.suite(numbered(2), candidate=ACME | dict(candidate), checks=list(checks), **named, **keys)

    write.code = code
    return write


def statuses(report):
    return {trial.status for case in report.cases for trial in case.trials}


def test_a_plugins_check_and_provider_work_in_a_suite(suite):
    assert suite().run().verdict == "PASS"
    assert statuses(suite({"provider_settings": {"suffix": "?"}}).run()) == {"failed"}
    assert statuses(suite(checks=[{"not": ENDS}]).run()) == {"failed"}
    assert suite(checks=[{"ends_with": {"text": "q"}, "extract": "(q)"}]).run().verdict == "PASS"


def test_a_setting_that_is_text_keeps_its_spelling(suite, project):
    suite({"provider_settings": {"suffix": "SPELLED"}}, [{"ends_with": {"text": "SPELLED"}}])
    project.write("suite.yaml", (project.folder / "suite.yaml").read_text().replace("SPELLED", "1.50"))
    report = project.run()
    assert report.verdict == "PASS"
    assert report.cases[0].trials[0].reply.text == "q01.50"


@pytest.mark.parametrize(
    ("candidate", "check", "message"),
    [
        ({}, {"ends_with": {"txet": "!"}}, r"suite.yaml:\d+.*unknown key 'txet'. Did you mean 'text'"),
        ({}, {"ends_with": {}}, "'text' is required"),
        ({}, {"ends_with": {"text": ["!"]}}, "expected text"),
        ({}, {"ends_wiht": {"text": "!"}}, "Did you mean 'ends_with'"),
        ({}, ENDS | {"ignore_case": True}, "no such option"),
        ({}, ENDS | {"equals": "x"}, "are in one check"),
        ({"provider_settings": {"sufix": "!"}}, ENDS, "unknown key 'sufix'"),
        ({"provider_settings": {"model": "other"}}, ENDS, "a key of the candidate itself"),
        ({"temperature": 0.5}, ENDS, "takes no `temperature`"),
        ({"provider": "acm"}, ENDS, "Did you mean 'acme'"),
        ({"provider": "anthropic"}, ENDS, "for a plugin's provider"),
    ],
)
def test_a_wrong_setting_is_refused_before_anything_is_stored(suite, project, candidate, check, message):
    with pytest.raises(InputError, match=message):
        suite(candidate, [check]).run()
    assert not project.ledger.exists()


def test_the_schema_has_a_plugins_settings(suite, project):
    suite()
    validator = jsonschema_rs.validator_for(suite_schema(project.folder / "suite.yaml"))
    written = yaml.safe_load((project.folder / "suite.yaml").read_text())
    validator.validate(written)
    assert not validator.is_valid(written | {"checks": [{"ends_with": {"text": "!", "other": 1}}]})
    assert not validator.is_valid(written | {"candidate": ACME | {"provider_settings": {"suffix": 1}}})
    assert not validator.is_valid(written | {"candidate": ACME | {"provider": "other"}})


@pytest.mark.medium
def test_a_plugins_code_and_settings_are_in_the_digests(suite):
    first = suite().run().digests
    assert suite().run().digests == first
    assert suite(checks=[{"ends_with": {"text": "?"}}]).run().digests["checks"] != first["checks"]
    assert suite({"provider_settings": {"suffix": "?"}}).run().digests["candidate"] != first["candidate"]
    suite.code.write_text(suite.code.read_text() + "\nCHANGED = True\n")
    later = suite().run().digests
    assert later["checks"] != first["checks"]
    assert later["candidate"] != first["candidate"]


def test_a_judges_version_covers_its_providers_code(suite):
    judged = [{"judge": {"rubric": "It is polite.", "provider": "acme", "model": "acme-judge"}}]
    first = suite(checks=judged).run()
    assert statuses(first) == {"passed"}
    suite.code.write_text(suite.code.read_text() + "\nCHANGED = True\n")
    assert suite(checks=judged).run().digests["checks"] != first.digests["checks"]


def test_a_release_binds_a_providers_file(project):
    project.write("acme_file.py", PLUGIN)
    report = project.suite(numbered(2), candidate=ACME, checks=[ENDS], plugins=["acme_file.py"]).run()
    with History(project.ledger, create=False) as history:
        tested = history.basis(report.run, Basis).artifact
    assert differences(tested, project.folder) == []
    project.suite(candidate=ACME, checks=[ENDS], plugins=["other.py"])
    assert differences(tested, project.folder) == ["other.py was not tested"]
    project.suite(candidate=ACME, checks=[ENDS], plugins=["acme_file.py"])
    project.write("acme_file.py", "raise SystemExit")
    assert differences(tested, project.folder) == ["acme_file.py has changed"]


@pytest.mark.medium
def test_a_plugins_error_is_never_a_score(suite):
    for text in ("raise", "none"):
        assert statuses(suite(checks=[{"not": {"ends_with": {"text": text}}}]).run()) == {"INFRA_ERROR"}
    for suffix in ("raise", "none", "crash", "cut"):
        report = suite({"provider_settings": {"suffix": suffix}}, [{"not": ENDS}]).run()
        assert statuses(report) == {"INFRA_ERROR"}
        assert report.verdict != "PASS"


def test_the_organisations_lists_cover_a_plugins_provider(suite, project):
    for rules, refused in (("providers: [anthropic]", "acme under"), ("models: ['claude-*']", "acme-1 under")):
        project.write("tallystick.yaml", f"organisation: {{{rules}}}")
        with pytest.raises(InputError, match=refused):
            suite().run()
    project.write("tallystick.yaml", "organisation: {providers: [acme], models: ['acme-*']}")
    assert suite().run().verdict == "PASS"


@pytest.mark.parametrize(
    ("old", "new"), [('"acme"', '"anthropic"'), ('"acme"', '"recorded"'), ('"ends_with"', '"equals"')]
)
def test_a_plugin_cannot_take_a_built_in_name(project, old, new):
    project.write("acme_file.py", PLUGIN.replace(old, new))
    with pytest.raises(SetupError, match="a built-in name"):
        project.suite(numbered(1), candidate=ACME, plugins=["acme_file.py"]).run()


def test_a_suites_file_cannot_stand_in_for_an_installed_plugin(project):
    install(project)
    project.write("acme_file.py", PLUGIN)
    with pytest.raises(SetupError, match="are both the provider acme"):
        project.suite(numbered(1), candidate=ACME, plugins=["acme_file.py"]).run()


def test_one_suites_plugin_is_unknown_to_the_next(project):
    project.write("acme_file.py", PLUGIN)
    assert project.suite(numbered(1), ["a!"], checks=[ENDS], plugins=["acme_file.py"]).run().verdict == "PASS"
    with pytest.raises(InputError, match="unknown key 'ends_with'"):
        project.suite(checks=[ENDS]).run()


def test_an_installed_check_that_asks_a_model_must_be_a_judge(project):
    install(project, PLUGIN.replace('raise ValueError("broken")', "import anthropic", 1))
    with pytest.raises(InputError, match="uses anthropic, so it is a model's opinion"):
        project.suite(numbered(1), ["a!"], checks=[ENDS]).run()
    assert project.suite(checks=[ENDS | {"calls_model": False}]).run().verdict == "PASS"


def test_a_broken_package_stops_only_a_suite_that_needs_a_plugin(project):
    install(project, "raise RuntimeError('broken')")
    assert project.suite(numbered(1), ["a0"]).run().verdict == "PASS"
    with pytest.raises(SetupError, match=r"plugin acme .* cannot be loaded .*broken"):
        project.suite(checks=[ENDS]).run()


def test_a_program_can_register_a_check_and_use_it_from_python(project):
    @tallystick.register_check("short")
    def short(output: str, case: dict, *, limit: int = 1) -> bool:
        return len(output) <= limit

    project.suite(numbered(1), ["a0"])
    for settings, status in (({}, "failed"), ({"limit": 2}, "passed")):
        checks = [Check(plugin={"short": settings})]
        suite = Suite(candidate=Candidate(recorded="outputs.jsonl"), datasets=["cases.jsonl"], checks=checks)
        assert statuses(tallystick.run(suite)) == {status}


def test_a_new_built_in_check_is_one_file(project, monkeypatch):
    project.write("more/ending.py", PLUGIN.partition("@tallystick.register_provider")[0])
    monkeypatch.setattr(builtin, "__path__", [*builtin.__path__, str(project.folder / "more")])
    plugins.built_in.cache_clear()
    try:
        assert project.suite(numbered(1), ["a!"], checks=[ENDS]).run().verdict == "PASS"
        assert "ends_with" in suite_schema()["$defs"]["Check"]["properties"]
    finally:
        del REGISTERED["check", "ends_with", f"{builtin.__name__}.ending"]
        del sys.modules[f"{builtin.__name__}.ending"]
        plugins.built_in.cache_clear()


@follows("docs/how-to/extending.md")
def test_the_manuals_plugins_and_adapter_run(page, project):
    project.suite(numbered(2), ["short", "long " * 51])
    page.save("register_check", "words.py")
    page.save("register_provider", "acme.py")
    short, long = (case.trials[0] for case in page.run_suite("[words.py]").cases)
    assert short.status == "passed"
    assert long.reason.endswith("51 words")
    assert page.run_suite("[acme.py]").verdict == "PASS"
    assert "acme_provider" in json.loads(project.cli("schema", "suite.yaml").stdout)["$defs"]

    ((group, entry),) = tomllib.loads(page.take("entry-points"))["project"]["entry-points"].items()
    project.write("acme-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    project.write("acme-1.0.dist-info/entry_points.txt", f"[{group}]\nacme = {entry['acme']}\n")
    Path("acme.py").rename("acme_tallystick.py")
    project.write("suite.yaml", Path("suite.yaml").read_text().replace("plugins: [acme.py]", ""))
    assert project.cli("run").returncode == 0

    run_tool = page.execute("def run_tool", {})["run_tool"]
    shop = Shop(project)
    first = run_tool(shop.guard, "refund", REFUND, "call_1")
    assert not first["is_error"]
    assert run_tool(shop.guard, "refund", REFUND, "call_1") == first
    assert run_tool(shop.guard, "refund", REFUND | {"cents": 1}, "call_1")["is_error"]
    assert len(shop.paid) == 1
