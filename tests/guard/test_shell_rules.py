import json
import random
import shutil
import subprocess
import sys
import time
from importlib.resources import files
from pathlib import Path

import pytest

from tallystick import InputError
from tallystick.config import load_project
from tallystick.guard.policy.conditions import Facts
from tallystick.guard.policy.policy import Policy
from tallystick.guard.policy.replay import TrialCall, try_calls

from support.systems import HAS_GIT, NEEDS_GIT, make_repository, set_home

STARTER = (files("tallystick.cli") / "starter" / "tallystick.yaml").read_text(encoding="utf-8")
NO_PUSH = "policy: [{shell: git push, then: deny}]"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    make_repository(folder, "commit -q --allow-empty -m first", branch="master")
    return folder


@pytest.fixture
def folder(tmp_path, monkeypatch, repository):
    folder = tmp_path / "project"
    for name in (
        "src/a.py",
        "tests/test_a.py",
        "build/a.o",
        "setup.py",
        "README.md",
        ".tallystick/ledger.db",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    shutil.copytree(repository, folder, dirs_exist_ok=True)
    set_home(monkeypatch, tmp_path / "home")
    monkeypatch.chdir(folder)
    return folder


def policy_of(text):
    Path("tallystick.yaml").write_text(text)
    return Policy(load_project(Path("tallystick.yaml")))


def tried(text, command, **more):
    return next(try_calls(policy_of(text), [TrialCall(**{"tool": "Bash", "args": {"command": command}} | more)], {}))


def outcome(text, command, **more):
    return tried(text, command, **more).decision


@pytest.mark.parametrize(
    "command",
    [
        "git push",
        "ls; git push",
        "ls && git push origin main || true",
        "ls | git push &",
        "ls\ngit push",
        "git -C repo push",
        "git -c a.b=c --no-pager --git-dir .git push",
        "/usr/bin/git push",
        "GIT push",
        "git-push",
        "g'i't \"pu\"sh",
        "\\git p\\ush",
        "gi\\\nt pu\\\nsh",
        "git $'\\x70ush'",
        "git {push,origin}",
        "git pus{h..h}",
        "git >log push",
        "git 2>&1 push",
        ">log git push",
        "A=1 git push",
        "echo $(git push)",
        "echo `git push`",
        "echo `echo \\`git push\\``",
        'echo "a $(echo "$(git push)")"',
        'echo "${x:-`git push`}"',
        "echo ${x#$(git push)}",
        "echo $((1 + $(git push)))",
        "cat <(git push)",
        "ls > $(git push).txt",
        "x=$(git push)",
        "x=(a $(git push))",
        "export x=$(git push)",
        "[[ -n $(git push) ]]",
        "cat <<EOF\n  $(git push)\nEOF",
        "cat <<EOF\n`git push`\nEOF",
        "cat <<EOF && git push\nx\nEOF",
        "cat <<EOF 2>&1 | git push\nx\nEOF",
        "bash <<EOF\ngit push\nEOF",
        "cat <<'EOF' | sh\ngit push\nEOF",
        "sh <<< 'git push'",
        "echo git push | sh",
        "sh -c 'git push'",
        "bash -o pipefail -lc \"sh -c 'git push'\"",
        "sh -c 'git $1' _ push",
        "eval git push",
        "eval 'ls;' git push",
        "trap 'git push' EXIT",
        "env -i A=1 git push",
        "env -S 'git push'",
        "sudo -u deploy -E git push",
        "timeout -s KILL 5 nice -n 3 nohup git push",
        "command git push",
        "time git push",
        "time (git push)",
        "time { git push; }",
        "time -p for x in status push; do git $x; done",
        "watch -n 1 'git push'",
        "flock lock -c 'git push'",
        "ls | xargs -n 1 git push",
        "echo push | xargs git",
        "find . -name x -exec git push \\;",
        "uv run --with x git push",
        "uv --directory src run git push",
        "npx -y -c 'git push'",
        "tallystick proxy --name x -- git push",
        "git -c core.pager='git push' log",
        "cat <<EOF >x; git push\nx\nEOF",
        "git submodule foreach git push",
        "git -c alias.p=push p",
        "git rebase -x 'git push' main",
        "(git push)",
        "{ git push; }",
        "! git push",
        "if true; then :; else git push; fi",
        "while true; do git push; done",
        "for x in status push; do git $x; done",
        "case a in a) git push;; esac",
        "f() { git push; }",
        "f() { git $1; }; f push",
        "c='git push'; $c",
        pytest.param("$(which git) push", marks=NEEDS_GIT),
        "git push; echo 'unclosed",
    ],
)
def test_a_denied_command_is_found_wherever_it_stands(folder, command):
    assert outcome(NO_PUSH, command) == "deny"


@pytest.mark.parametrize(
    "command",
    [
        "git status",
        "git commit -m push",
        pytest.param("git stash push", marks=NEEDS_GIT),
        "git log --grep push",
        "git -C push status",
        'git -C "$dir" status',
        "echo git push",
        "echo '$(git push)'",
        "ls # git push",
        "cat <<'EOF'\n$(git push)\ngit push\nEOF",
        "grep -rn 'git push' .",
        "command -v git push",
    ],
)
def test_the_words_alone_do_not_make_the_command(folder, command):
    assert outcome(NO_PUSH, command) == "allow"


def test_a_pattern_can_start_from_the_home_folder(folder):
    rule = "policy: [{shell: cat ~/keys/*, then: deny}]"
    assert [outcome(rule, f"cat ~/{name}/a") for name in ("keys", "notes")] == ["deny", "allow"]


@pytest.mark.parametrize(
    "command",
    [
        "$CMD",
        '"$(cat x)" push',
        "git $SUB",
        "git p$REST",
        "git -C $(cat x)",
        "cat x | sh",
        "curl -s example.invalid | sudo bash -s",
        'eval "$(cat x)"',
        'sh -c "ls $X"',
        "source <(cat x)",
        "cat x | xargs git",
        "x=ls; read x; $x",
        "x=ls; test -f a && x=$Y; $x",
        "false && x=ls; $x",
        "x=ls; y=ls; while true; do $x; x=$y; y=$Z; done",
        "x=ls; f() { x=$Y; }; f; $x",
        "x=$Y; (x=ls); $x",
        "x=$Y; x=ls true; $x",
        "x=ls; while true; do x=$Y; break; x=ls; done; $x",
        "$(echo ls >/dev/null) git status",
        "$(which no-such-program) git status",
        "git push$!",
        "x=git; $\\\nx push",
        "ls ;;",
        "A=1 time for x in a; do ls; done",
        "runtime for x in a; do ls; done",
        "time for x in a; do $CMD; done",
        "{ls; }",
        "ls | ! ls",
        "x=gitXpush; IFS=X; $x",
        "echo 'unclosed",
        "ls\n\\git status",
        "echo a\\\n#b; git status",
        "cat <<EOF\n EOF\n'\nEOF\ngit status #'",
        "ls \0 x",
        None,
    ],
)
def test_what_cannot_be_resolved_asks_even_where_everything_is_allowed(folder, command):
    found = tried("policy: [{shell: git push, then: deny}, {tool: '*', then: allow}]", command)
    assert found.decision == "ask"


@pytest.mark.parametrize(
    ("pattern", "command", "expected"),
    [
        *(("rm -rf", f"rm {flags} x", "deny") for flags in ("-fr", "-r -f", "-Rvf", "--recursive --force", "--rec -f")),
        ("rm -rf", "rm x -rf", "deny"),
        ("rm -rf", "rm -r x", "allow"),
        ("rm -rf", "rm -r -- -f", "allow"),
        ("git push --force", "git push origin -f", "deny"),
        ("git push --force", "git push origin +main", "deny"),
        ("git push --force", "git push $FLAGS", "ask"),
        ("git push --force", "git push origin", "allow"),
        ("git branch -D", "git branch --delete --force x", "deny"),
        ("git branch -D", "git branch -d x", "allow"),
        ("kubectl delete", "kubectl -n prod delete pod", "deny"),
        ("pip install", "python3.11 -m pip install x", "deny"),
        ("pip install", "pip3 install x", "deny"),
        ("wrangler deploy", "npx wrangler@3 deploy", "deny"),
        ("find -delete", "find src -depth -type l", "allow"),
        ("sudo", "sudo ls", "deny"),
    ],
)
def test_flags_match_in_any_order_and_spelling(folder, pattern, command, expected):
    assert outcome(f"policy: [{{shell: '{pattern}', then: deny}}]", command) == expected


ALLOWING = """
policy:
  - {shell: [ls, git status, uv run pytest], then: allow}
  - {shell: tail, then: allow, even_if_untrusted: true}
  - {path: "build/**", then: allow}
"""


@pytest.mark.parametrize(
    "command",
    [
        "ls -l src",
        "ls | tail -1",
        "ls 2>&1 >/dev/null",
        "ls > build/list",
        "timeout 5 ls",
        "sh -c ls",
        "uv run pytest -x",
        "CI=1 /bin/ls",
    ],
)
def test_different_rules_can_allow_the_parts_of_one_command(folder, command):
    assert outcome(ALLOWING, command, hosted=False) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        "ls; touch marker",
        "ls $(touch marker)",
        "ls > marker",
        "ls >& marker",
        "ls > build/../marker",
        "ls <<EOF\n`touch marker`\nEOF",
        "lsof",
        "./ls",
        "./env ls",
        "sudo ls",
        "PATH=. ls",
        "PATH=.; ls",
        "env LD_PRELOAD=x ls",
        "for PATH in .; do ls; done",
        "ls() { touch marker; }; ls",
        "git -c core.fsmonitor=x status",
        "uv run python",
        "pytest",
        "rm build/a.o",
        "ls 'unclosed",
        "",
    ],
)
def test_an_allow_holds_only_if_every_part_is_allowed(folder, command):
    assert outcome(ALLOWING, command, hosted=False) == "ask"


def test_in_an_untrusted_scope_every_part_needs_a_rule_that_says_so(folder):
    assert [outcome(ALLOWING, each, trust="untrusted") for each in ("tail x", "ls | tail", "make")] == [
        "allow",
        "ask",
        "ask",
    ]


def test_a_hosted_call_that_no_rule_matches_is_left_to_the_host(folder):
    found = tried(ALLOWING, "ls; make")
    assert (found.decision, found.rule) == ("allow", "default")


ORDINARY = r"""
pytest -x tests/ 2>&1 | tail -20
python -m pytest tests/test_a.py::test_b -k 'a and not b' -q
pytest "tests/test_a.py::test_b[x-1]" $PYTEST_ARGS
PYTHONPATH=src uv run --extra dev pytest
source .venv/bin/activate && pytest
. "$HOME/.cargo/env"; cargo test -- --nocapture
"$VIRTUAL_ENV/bin/python" setup.py build
export PATH="$PWD/.venv/bin:$PATH"; mypy --strict src
for f in *.py; do ruff check "$f"; done
for f in $(git diff --name-only); do echo "== $f"; wc -l "$f"; done
for f in src/*.py; do cp "$f" "${f%.py}.bak"; done
for i in {1..20}; do pytest > "/tmp/run_$i.log" || break; done
for i in $(seq 3); do touch "build/f$i"; done
for ((i = 0; i < 3; i++)); do echo $i; done
for d in src tests; do (cd "$d" && ls); done
while read -r line; do echo "$line"; done < README.md
find . -name '*.py' | while read f; do sed -i 's/a/b/' "$f"; done
until curl -s localhost:8000 >/dev/null; do sleep 1; done
cd "$(git rev-parse --show-toplevel)" && make
cd "$(git rev-parse --show-toplevel)" && rm -rf build/*
cd "$(dirname "$0")" && make -j"$(nproc)"
cd build || exit 1; rm -rf *
mkdir -p out && cd out && cmake .. && rm -rf ./*
tmp=$(mktemp -d); cp -r . "$tmp"; cd "$tmp" && make; rm -rf "$tmp"
tmp=$(mktemp -d) && trap 'rm -rf "$tmp"' EXIT && make > "$tmp/log"
time (cd src && make) 2>&1 | tail
time for i in 1 2 3; do pytest; done
make && time { pytest; ruff check; } 2>&1 | tail
time while ! curl -s localhost:8000; do sleep 1; done
echo $PATH
echo "exit: $?"; echo ${PIPESTATUS[0]} $((1 + 2)) ${#x}
grep -rn foo .
grep -rl old --include='*.py' . | xargs sed -i 's/old/new/g'
grep -rl old src | xargs sed -i.bak -E 's/(old)/new/'
rg -n 'def \w+\(' -g '*.py' | head
git ls-files '*.py' | xargs wc -l
git diff --name-only | xargs ruff check
find . -name '*.pyc' -delete
find . -type d -name __pycache__ -exec rm -rf {} +
find . -path ./node_modules -prune -o -name '*.orig' -print0 | xargs -0 rm -f
find . \( -name '*.tmp' -o -name '*.bak' \) -delete
find . -type f -exec grep -l foo {} \;
npm test
npm run build -- --watch=false && npx tsc --noEmit
npx prettier --write .
ruff format . && ruff check --fix .
go test ./... 2>&1 | grep -v '^ok'
rm -rf build dist *.egg-info node_modules .pytest_cache
rm -f *.log; mv src/a.py src/b.py; cp README.md /tmp/; cp /tmp/x.py .
chmod +x setup.py && ./setup.py
sed -n '1,20p' tallystick.yaml; cat tallystick.yaml | head
awk '{print $1}' README.md | sort | uniq -c > /tmp/counts
jq '.scripts' package.json
git add -A && git commit -m "Fix: don't push (yet)" && git log --oneline -3
git add . tallystick.yaml; git diff HEAD~1 -- tallystick.yaml
git checkout -b "fix/$(date +%s)"; git checkout "fix/$name"; git switch "$branch"; git stash; git stash pop
git diff $(git merge-base main HEAD)..HEAD --stat
git reset HEAD~1; git restore --staged .; git branch -d old; git clean -n
make > "build/log-$(date +%F).txt" 2>&1 &
[ -f setup.py ] && echo yes || echo no
if [[ "$x" =~ ^a(b|c)$ ]]; then echo "日本語 \"引用\""; fi
diff <(sort README.md) <(sort setup.py)
python -c "import tallystick; print(tallystick.__file__)"
timeout 60 bash scripts/test.sh; time make
bash -c 'cd src && ls'
set -euo pipefail; ls -la ~ . .tallystick; du -sh *
kill $(pgrep -f server); docker run --rm -v "$PWD:/w" image
tar czf /tmp/a.tgz .; mkdir -p "$out"
GIT_EDITOR=true git -c core.editor=true rebase --continue
mkdir -p .claude/notes && echo hi > .claude/notes/a.md
tallystick actions list --json; tallystick actions show 7f3a; tallystick run suite.yaml
tallystick actions approve --help
""".strip().splitlines()
ORDINARY += [
    'git commit -m "$(cat <<\'EOF\'\nDon\'t git push (yet)\n\n1) `rm -rf` "it"\nEOF\n)"',
    "python - <<EOF\nprint('$HOME', {1: 2})\nEOF",
    "python3 - <<'EOF' 2>&1 | tail -5\nimport os\nprint(os.getcwd())\nEOF",
    "cat > src/b.py <<'EOF'\nx = `y` $(z)\nEOF\npytest",
    "cat <<EOF > notes.md\nSee tallystick.yaml\nEOF",
    "cat <<-EOF >> notes.md\n\tone\n\tEOF",
    "cat <<EOF > a; ls\nx\nEOF",
    "cat > empty <<EOF\nEOF",
    "pytest \\\n  -x \\\n  tests  # quick\n# done",
]


@pytest.mark.parametrize("command", ORDINARY)
def test_ordinary_coding_meets_no_prompt(folder, command):
    if "git stash" in command and not HAS_GIT:
        pytest.skip("there is no git under Wine")
    for text in (STARTER, "policy: []"):
        found = tried(text, command)
        assert (found.decision, found.rule, found.reason) == ("allow", "default", "")


@pytest.mark.parametrize(
    ("command", "rule"),
    [
        ("git push", "policy[0] sharing work"),
        ("pnpm publish", "protect.publishing"),
        ("docker image push acme/shop", "protect.publishing"),
        ("git stash drop", "protect.git"),
    ],
)
def test_the_starter_asks_before_sharing_or_losing_work(folder, command, rule):
    found = tried(STARTER, command)
    assert (found.decision, found.rule) == ("ask", rule)


def test_the_starter_does_not_hold_a_push_that_failed(folder):
    facts = Facts({"command": "git push"}, [], tool="Bash", server="", trust="trusted")
    assert (
        policy_of(STARTER).decide(facts, runs_unless_named=False, usage=None, key=str, hosted=True).repeatable is None
    )


def test_the_starter_leaves_env_files_and_python_tools_alone(folder):
    assert outcome(STARTER, "cat .env") == "allow"
    assert outcome(STARTER, "git push", tool="explain", effect="read") == "allow"
    assert outcome(STARTER, "it's (not) a command", tool="explain", effect="read") == "allow"


def test_a_reason_names_the_pattern_and_nothing_of_the_command(folder):
    for command in ("git push https://hunter2@host", "git $hunter2", "hunter2 '", "echo hunter2 > .tallystick/hunter2"):
        assert "hunter2" not in tried(NO_PUSH, command).reason
    assert "`git push`" in tried(NO_PUSH, "git -C x push").reason


def test_other_tools_are_judged_by_their_settings_or_their_arguments_names(folder):
    declared = NO_PUSH + "\ntools: {run: {shell: line}}"
    assert outcome(declared, "", tool="run", args={"line": "ls; git push"}) == "deny"
    assert outcome(NO_PUSH, "git push", tool="Monitor") == "deny"
    assert outcome(NO_PUSH, "", tool="exec", server="box", args={"command": "git", "args": ["push"]}) == "deny"
    assert outcome(NO_PUSH, "", tool="exec", server="box", args={"cmd": ["sh", "-c", "git push"]}) == "deny"
    assert outcome(ALLOWING, "ls", tool="exec", server="box") == "ask"
    assert outcome(NO_PUSH, "git push", tool="PowerShell") == "deny"


def test_a_rule_that_finds_no_command_in_its_tool_says_so(folder):
    found = tried("policy: [{tool: run, shell: git push, then: deny}]", "", tool="run", args={"x": "a"}, effect="read")
    assert (found.decision, "`shell`" in found.reason) == ("ask", True)


def test_a_limit_counts_the_calls_that_run_its_command(folder):
    policy = policy_of("limits: [{shell: git push, max: 1}]")
    calls = [TrialCall(tool="Bash", args={"command": each}) for each in ("git push", "ls", "git -C . push")]
    assert [each.decision for each in try_calls(policy, calls, {})] == ["allow", "allow", "deny"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [("git push", False), ("make; git -C x push", False), ("make", True), ("make; deploy", None), ("ls", None)],
)
def test_not_repeatable_beats_repeatable_however_it_is_spelled(folder, command, expected):
    policy = policy_of(
        "policy: [{shell: git push, then: allow, repeatable: false}, {shell: make, then: allow, repeatable: true}]"
    )
    facts = Facts({"command": command}, [], tool="Bash", server="", trust="trusted")
    assert policy.decide(facts, runs_unless_named=False, usage=None, key=str, hosted=True).repeatable is expected


@pytest.mark.parametrize(
    "rule",
    [
        {},
        {"shell": ""},
        {"shell": []},
        {"shell": "a | b"},
        {"shell": "git push:*"},
        {"shell": "ls", "access": "read"},
        {"path": "$HOME/x"},
    ],
)
def test_a_pattern_that_could_match_nothing_is_refused(folder, rule):
    with pytest.raises(InputError, match=r"tallystick\.yaml"):
        policy_of(json.dumps({"policy": [rule | {"then": "deny"}]}))


HUGE = {
    "substitutions": "echo " + "$(" * 20_000 + "git push" + ")" * 20_000,
    "subshells": "( " * 50_000 + "git push" + " )" * 50_000,
    "chain": "ls && " * 100_000 + "git push",
    "wrappers": "env " * 50_000 + "git push",
    "evals": "eval " * 5000 + "git push",
    "braces": "git " + "{a,b}" * 5000,
    "loops": "for a in 1 2 3 4 5 6 7 8; do " * 15 + "ls; " + "done; " * 15 + "git push",
    "doubling": "a=xx; " + "a=$a$a; " * 100 + "$a",
    "recursion": "f() { f; f; }; f; git push",
    "unclosed": "${a" * 100_000,
    "long": "x" * 10_000_000,
}


@pytest.mark.parametrize("name", HUGE)
@pytest.mark.slow
def test_a_huge_command_takes_bounded_time_and_is_not_allowed(folder, name):
    started = time.process_time()
    assert outcome(NO_PUSH, HUGE[name]) != "allow"
    assert time.process_time() - started < 4


def test_a_large_file_in_a_here_document_is_ordinary(folder):
    assert outcome(STARTER, "cat > a.py <<'EOF'\n" + "print('a line', $x)\n" * 20_000 + "EOF") == "allow"


@pytest.mark.slow
def test_garbage_never_crashes_and_is_never_allowed(folder):
    policy = policy_of(
        "policy: [{shell: ls, then: allow}, {shell: git push -f, then: deny}, {path: [.env, src/x], then: deny}]"
    )
    tokens = [
        *"'\"`\\$(){}[]<>|&;#*?~=!\n\t\r ,/-é",
        *[" "] * 12,
        "$(",
        "${",
        "$((",
        "<<",
        "<<E\n",
        "\nE\n",
        "$'",
        "&&",
        "..",
    ]
    tokens += [
        "ls ",
        "ls ",
        "git ",
        "sh -c ",
        "cd ",
        "x",
        "x=",
        "for x in ",
        "; do ",
        "; done",
        "if ",
        "xargs ",
        "find ",
    ]
    tokens += ["cp ", "ln ", "env ", "-exec ", "-prune ", "read ", "sed -i ", "export ", "case ", "\0", "\ud800"]
    generator = random.Random(4)
    for _ in range(4000):
        command = "ls " * generator.randrange(2) + "".join(generator.choices(tokens, k=generator.randrange(1, 12)))
        facts = Facts({"command": command}, [], tool="Bash", server="", trust="trusted")
        if policy.decide(facts, runs_unless_named=False, usage=None, key=str).outcome == "allow":
            # With -n, Bash reads the command and runs nothing.
            assert subprocess.run(["bash", "-n", "-c", "--", command], capture_output=True).returncode == 0, command


@pytest.mark.medium
def test_deciding_on_a_command_loads_nothing_heavy(folder):
    policy_of(STARTER)
    code = """
import pathlib, sys
from tallystick.config import find_project
from tallystick.guard.policy.policy import Facts, Policy
policy = Policy(find_project(pathlib.Path()))
assert "tree_sitter" not in sys.modules
facts = Facts({"command": "git push"}, [], tool="Bash", server="", trust="trusted")
assert policy.decide(facts, runs_unless_named=False, usage=None, key=str, hosted=True).outcome == "ask"
assert not {"cel_expr_python", "tree_sitter_bash", "tallystick.guard.commands.tracking"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
