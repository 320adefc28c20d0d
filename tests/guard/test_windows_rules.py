"""Rules for Git Bash, PowerShell and cmd. Every command here is only judged, and none is run."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tallystick.guard.commands.calls import effects_of
from tallystick.guard.commands.parts import Budget
from tallystick.guard.commands.pathnames import PathReader, normal
from tallystick.guard.commands.windows.statements import parse

from support.windows import HOME, WindowsProject

LINES = Path(__file__).with_name("windows_commands.txt").read_text(encoding="utf-8").splitlines()
LISTED = [line.split(" ", 2) for line in LINES if not line.startswith("#")]
PWSH = shutil.which("pwsh")
TOOLS = {"bash": "Bash", "powershell": "PowerShell"}
HOMES = {
    "Bash": [
        *("/c/Users/dev", "/C/users/DEV", "/cygdrive/c/Users/dev", "C:/Users/dev", r"'C:\Users\dev'", "~", "$HOME"),
        *('"$USERPROFILE"', "../..", r"'\\?\C:\Users\dev'", "'//localhost/c$/Users/dev'", "/c/Users/dev/x/.."),
    ],
    "PowerShell": [
        *(r"C:\Users\dev", "c:/users/DEV", r"\Users\dev", "~", "$HOME", "$env:USERPROFILE", "${Env:UserProfile}"),
        *(r"..\..", r"$PWD\..\..", r"FileSystem::C:\Users\dev", r"$env:LOCALAPPDATA\..\..", r"C:\Users\dev."),
    ],
}
HELD = [
    r"ri -Rec -Path:..\billing",
    r"Remove-Item dist, ..\billing -Recurse",
    r"rm -rf ..\billing",
    r"Remove-Item ..\billing -Recurse -WhatIf:$false",
    r"'..\billing' | Remove-Item -Recurse",
    r"$o = @{Path = '..\billing'; Recurse = $true}; Remove-Item @o",
    r"$p = 'dist'; if ($x) { $p = '..\billing' }; rm $p -r",
    r"$p = 'dist'; while ($x) { rm $p -r; $p = '..\billing' }",
    r"foreach ($p in 'dist', '..\billing') { rm $p -r }",
    r"rm (Join-Path $HOME Documents) -r",
    r"rm ($HOME + '\Documents') -r",
    r"gci .. | ? Name -ne shop | select -First 1 | rm -r",
    r"(Get-Item ..\billing).Delete($true)",
    r"gi ..\billing\config.json | % Delete",
    r"[IO.File]::WriteAllText('C:\Users\dev\.gitconfig', '')",
    r'"$(rm ..\billing -r)"',
    r"& { rm ..\billing -r }",
    r"iex 'rm ..\billing -r'",
    r"function tidy { rm billing -r }; cd ..; tidy",
    r"cd..; rm billing -r",
    r"D:; rm dist -r",
    r"rm D:dist -r",
    r"rm \\server\share\a.txt",
    r"ni ..\billing\config.json -Force",
    r"Expand-Archive a.zip ..\billing -Force",
    r"iwr https://example.invalid -OutFile ..\billing\config.json",
    "irm https://example.invalid/items/1 -Method Delete",
    r"Start-Process cmd -ArgumentList '/c', 'rd /s /q ..\billing'",
    "Invoke-Command -ComputerName web { Remove-Item dist -Recurse }",
    "Remove-AzResourceGroup -Name shop -Force",
    r"gci HKCU:\Software\Shop | Remove-Item",
    r"Set-ItemProperty HKLM:\Software\Shop Port 1",
    "sc delete shop",
    "spps -n node",
    r"$p = 'dist'; 1..3 | % { rm $p -r; $p = '..\billing' }",
    'bash -c "cmd //c rd //s //q ../billing"',
    "Stop-Process -Id (Get-Process node).Id",
    r"""python -c "import shutil; shutil.rmtree(r'D:\data')" """,
    "'DROP TABLE users' | psql",
    "wsl git push --force",
    r"xcopy dist ..\billing\config.json /y",
    r"icacls C:\Users\dev /reset /t",
    "format D: /q",
    r"cmd /c 'cd .. && rd/s/q billing'",
    r"cmd /c 'if exist ..\billing (rd /s /q ..\billing) else echo none'",
    r"cmd /c 'echo x>%USERPROFILE%\.gitconfig'",
    r"cmd /c 'cd D:\cache & del /q x.txt'",
    "powershell -e cgBtACAALQByACAALgAuAFwAYgBpAGwAbABpAG4AZwA=",
    "Remove-Item `\r\n  ..\\billing <# old #> \u2013Recurse",
    "rm\u3000\u201c..\\請求書\u201d -r",
]
PASSED = [
    'git checkout -- src/app.py; git log --format="%h %s"; npm test -- --watch=false',
    "git commit -m @'\nRemove-Item C:\\ -Recurse\n'@",
    "Write-Host delete; echo 'rm -r ~' # rm -r ~",
    "rm -rf dist",
    r'gci dist | ? Length | % { rm "dist\$($_.Name)" }',
    "$server = Start-Process node server.js -PassThru; $server | Stop-Process",
    r"Remove-Item * -Include *.pyc -Recurse",
    r"gci dist -Filter *.js | % { Remove-Item $_.FullName }",
    r"$d = Join-Path $env:TEMP (New-Guid); mkdir $d; rm $d -r",
    r"$ErrorActionPreference = 'Stop'; cd C:\Users\dev\work\shop; rm dist -r",
    r"pushd ..\billing; git status; popd; rm dist -r",
    r"'x' >> ~\.gitconfig; 'x' | Out-File ~\.gitconfig -Append; npm test 2>NUL",
    r"robocopy src C:\Users\dev\work\shop\dist /MIR /XD .git",
    "Get-Process -Id 12 | Stop-Process; taskkill /PID 12 /F",
    "Stop-Service shop -WhatIf; Remove-AzResourceGroup shop -WhatIf",
    "for ($i = 0; $i -lt 3; $i++) { curl.exe -s localhost:3000 }",
    "cmd /c 'del /s /q *.pyc 2>nul & echo done'",
    "powershell -NoProfile -ExecutionPolicy Bypass -File build.ps1",
    "[math]::Round((gi a.txt).Length / 1KB, 2); switch ($a) { 1 { 'a' } default { 'b' } }",
]
UNREAD = [
    *("& $tool", "iex $script", "rm 'a", "if (", "class A {}", "Set-Alias g git; g push", "rm @options"),
    *("Remove-Item dist -Unheard", "$block.Invoke()", "${C:\\a.txt} = 1", "pwsh -e ???", "$x | powershell -"),
    *("cmd /c 'for %f in (*) do del %f'", "(" * 5000, "function f { f }; f"),
]


@pytest.fixture(scope="module", params=["server", "local"] if os.name == "nt" else ["server"])
def made(request, tmp_path_factory):
    return WindowsProject(tmp_path_factory.mktemp("windows").resolve() / "dev", on_server=request.param == "server")


@pytest.fixture
def project(made, monkeypatch):
    for name, folder in made.environment.items():
        monkeypatch.setenv(name, str(folder))
    return made


def test_the_listed_mistakes_are_held_and_the_ordinary_commands_are_not(project):
    held = {command: project.decide(command, tool=TOOLS[shell]).outcome != "allow" for _, shell, command in LISTED}
    wrong = [command for label, _, command in LISTED if held[command] != (label == "hold")]
    # Where the guard can see that it is one file and replaces none, a move can be moved back.
    assert wrong == ([] if project.on_server else [r"Move-Item -Force C:\Users\dev\Documents\report.xlsx .\data" "\\"])


@pytest.mark.parametrize("tool", HOMES)
def test_every_spelling_of_a_path_is_judged_alike(project, tool):
    for home in HOMES[tool]:
        assert project.decide(f"rm -r {home}/work/shop/dist", tool=tool).outcome == "allow", home
        assert project.decide(f"rm -r {home}/work/billing", tool=tool).rule == "protect.files", home
        assert project.decide(f"rm -r {home}/WORK/Shop/.GIT", tool=tool).rule == "protect.files", home
        for file in ("work/shop/Tallystick.YAML", "work/shop/tallystick.yaml::'$DATA'", ".claude/settings.json"):
            assert project.decide(f"cp a {home}/{file}", tool=tool).outcome == "deny", (home, file)


@pytest.mark.parametrize(
    "pattern", ["~/Documents", r"C:\Users\dev\Documents\*.xlsx", "/c/Users/dev/Documents", "*.xlsx"]
)
def test_a_path_rule_holds_however_it_and_the_call_spell_the_path(project, pattern):
    rule = f"policy: [{{path: '{pattern}', then: deny}}]"
    assert project.decide(r"gc $env:USERPROFILE\documents\Report.xlsx", rule).outcome == "deny"
    assert project.decide(r"cmd /c type %USERPROFILE%\Documents\report.xlsx", rule).outcome == "deny"
    assert project.decide("cat /c/Users/dev/Documents/report.xlsx", rule, "Bash").outcome == "deny"
    assert project.decide({"file_path": r"C:\Users\dev\Documents\report.xlsx"}, rule, "Read").outcome == "deny"
    assert project.decide(r"gc src\app.py", rule).outcome == "allow"


@pytest.mark.parametrize(
    ("word", "path"),
    [
        ("NUL", "/dev/null"),
        ("/tmp/a", "D:/dev/AppData/Local/Temp/a"),
        ("/etc/profile", "C:/Program Files/Git/etc/profile"),
        (r"\\.\PhysicalDrive0", "/dev/PhysicalDrive0"),
        (r"\\?\UNC\server\share\a", "//server/share/a"),
        ("../../../../a", "D:/a"),
    ],
)
def test_git_bash_reads_special_paths(word, path):
    assert normal(PathReader.at("D:/dev/shop", "D:\\dev").absolute("D:/dev/shop", word)) == path


def test_elsewhere_a_drive_is_a_name_to_bash_and_a_mount_to_powershell():
    effects = effects_of("", "Bash", {"command": r"rm C:/a; pwsh -c 'rm C:\a'"}, "write", "/shop", [], None, Budget())
    assert [touch.path for part in effects.parts for touch in part.touches] == ["/shop/C:/a", "/mnt/c/a"]


def test_powershells_ways_to_destroy_are_read_and_held_by_a_set(project):
    found = {command: project.decide(command) for command in HELD}
    assert [command for command, each in found.items() if "protect." not in "".join(each.consulted)] == []
    assert [command for command, each in found.items() if "cannot be parsed" in str(each.reason)] == []


def test_what_destroys_nothing_passes(project):
    found = {command: project.decide(command) for command in PASSED}
    assert {command: str(each.reason) for command, each in found.items() if each.outcome != "allow"} == {}


def test_what_cannot_be_read_asks_whatever_is_allowed(project):
    rule = "policy: [{tool: PowerShell, then: allow}]"
    assert [each for each in UNREAD if "cannot be parsed" not in str(project.decide(each, rule).reason)] == []


def test_a_protected_file_that_a_filter_may_leave_out_is_asked_about(project):
    assert project.decide("gi tallystick.yaml, a.log | rm").outcome == "deny"
    assert project.decide("gi tallystick.yaml, a.log | ? Length -eq 0 | rm").outcome == "ask"
    assert project.decide("rm tallystick.yaml, a.log -Exclude *.yaml").outcome == "allow"


def test_an_allow_rule_that_spells_out_a_cmdlet_makes_an_exception(project):
    rule = "policy: [{shell: Stop-Process -Name node, then: allow}, {shell: Remove-Item -Force, then: deny}]"
    assert project.decide("kill -n node; rm dist -Recurse -Confirm", rule).outcome == "allow"
    assert project.decide("kill -n python", rule).outcome == "ask"


def test_the_question_names_the_cmdlet(project):
    assert str(project.decide(r"del ..\billing -r").reason).startswith(
        "`Remove-Item` removes or replaces files outside"
    )


@pytest.mark.parametrize(
    ("rule", "command"),
    [
        ("shell: git push", r"& 'C:\Program Files\Git\cmd\GIT.EXE' push"),
        ("tool: Bash, shell: npm publish", "npm.cmd publish"),
        ("tool: Bash, when: \"args.command.contains('prod')\"", "deploy prod"),
        ("shell: rm -rf", "ri dist -Rec -Fo"),
        ("shell: rm -rf", "cmd /c rd /s /q dist"),
        ("shell: rm ~/work/shop/dist", r"rm C:\Users\dev\work\shop\dist"),
        ("shell: curl", "irm https://example.invalid"),
        ("shell: kill", "Stop-Process 12"),
        ("shell: Remove-Item -Recurse", "del dist -r"),
        ("shell: stop-service Shop", "Stop-Service shop"),
        ("shell: ls", "tallystick.exe actions approve act_1"),
    ],
)
def test_a_rule_that_restricts_holds_in_powershell(project, rule, command):
    assert project.decide(command, f"policy: [{{{rule}, then: deny}}]").outcome == "deny"


def test_a_condition_can_keep_a_rule_to_bash(project):
    rule = """policy: [{tool: Bash, when: 'tool == "Bash"', then: deny}]"""
    assert [project.decide("ls", rule, tool).outcome for tool in TOOLS.values()] == ["deny", "allow"]


def test_a_rule_allows_only_what_it_names(project):
    rule = "policy: [{shell: [git status, Get-Content, rm], then: allow}, {tool: Bash, then: allow}]"
    for command in ("git.exe status", "gc a.txt; get-content b.txt"):
        assert project.decide(command, rule, hosted=False).outcome == "allow", command
    for command in ("Remove-Item dist", r".\git status", "gc a > b", "gc (npm test)", "$env:PATH = 'x'; git status"):
        assert project.decide(command, rule, hosted=False).outcome == "ask", command


@pytest.mark.medium
def test_shuffled_commands_never_crash():
    words = [word for command in (*HELD, *PASSED) for word in command.split()]
    chance = random.Random(0)
    unread = set()
    for _ in range(1500):
        args = {"command": " ".join([chance.choice(HELD).split()[0], *chance.choices(words, k=chance.randrange(5))])}
        unread.add(effects_of("", "PowerShell", args, "write", HOME, [], None, Budget(remote_home=HOME)).unread)
    assert unread == {True, False}


def test_a_call_of_bash_does_not_load_the_reader_of_powershell():
    program = """
import sys
from tallystick.guard.commands.calls import Budget, effects_of
assert effects_of("", "Bash", {"command": "rm -r dist"}, "write", ".", [], None, Budget()).parts
assert "tallystick.guard.commands.windows" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def commands_in(node):
    own = [node.children[0].text] if node.kind == "command" else []
    return own + [name for child in node.children for name in commands_in(child)]


@pytest.mark.medium
@pytest.mark.skipif(not PWSH and (os.name == "nt" or not os.environ.get("CI")), reason="pwsh is not on the PATH")
def test_the_parser_finds_the_commands_that_powershells_own_does(tmp_path):
    assert PWSH, "pwsh is not on the PATH"
    scripts = [*HELD, *PASSED, *(command for _, shell, command in LISTED if shell == "powershell")]
    (tmp_path / "scripts.json").write_text(json.dumps(scripts))
    only_parses = """ConvertTo-Json -EscapeHandling EscapeNonAscii @(Get-Content scripts.json | ConvertFrom-Json | % {
        $tree = [Management.Automation.Language.Parser]::ParseInput($_, [ref]$null, [ref]$null)
        ,@($tree.FindAll({ $args[0].GetType().Name -eq 'CommandAst' }, $true) | % { "$($_.GetCommandName())" }) })"""
    quiet = os.environ | {"POWERSHELL_TELEMETRY_OPTOUT": "1", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    if (runtime := Path(PWSH).parents[1] / "lib" / "dotnet").is_dir():  # As conda-forge installs it.
        quiet["DOTNET_ROOT"] = str(runtime)
    printed = subprocess.check_output([PWSH, "-NoProfile", "-Command", only_parses], cwd=tmp_path, env=quiet)
    for script, names in zip(scripts, json.loads(printed), strict=True):
        assert sorted(commands_in(parse(script, Budget()))) == sorted(names), script
