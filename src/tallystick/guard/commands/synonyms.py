"""Brings the spellings of one command to one form, so that a rule about one of them holds for all."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from tallystick.guard.commands.shell.words import ANY, is_option, split_options
from tallystick.guard.commands.shell.wrappers import GIT_OPTIONS

LEASE = "--force-with-lease"
_ONE_DASH_WORDS = ("find", "go", "java", "terraform", "openssl", "ffmpeg")
_LONGEST_CLUSTER = 64

# Each entry is a short option and the long ones that it stands for, joined by "+". A final "=" means that it takes a
# value. A letter means different things to different subcommands: -n is --no-verify to commit, and --dry-run to push.
_OPTIONS = {
    "rm": "r:recursive R:recursive f:force d:dir",
    "cp": "r:recursive R:recursive f:force a:archive",
    "mv": "f:force",
    "chmod": "R:recursive",
    "chown": "R:recursive",
    "chgrp": "R:recursive",
    "npm": "g:global f:force D:save-dev y:yes",
    "pnpm": "g:global r:recursive D:save-dev",
    "kubectl": "A:all-namespaces n:namespace= l:selector=",
    "git": "f:force d:delete",
    "git add": "A:all f:force u:update p:patch n:dry-run i:interactive N:intent-to-add e:edit",
    "git am": "3:3way n:no-verify s:signoff i:interactive",
    "git apply": "3:3way R:reverse",
    "git branch": "d:delete D:delete+force f:force m:move M:move+force c:copy C:copy+force r:remotes a:all "
    "u:set-upstream-to= t:track l:list",
    "git checkout": "f:force m:merge p:patch d:detach t:track 2:ours 3:theirs b:= B:=",
    "git cherry-pick": "n:no-commit e:edit s:signoff m:mainline= X:strategy-option=",
    "git clean": "f:force n:dry-run i:interactive e:exclude=",
    "git clone": "b:branch= o:origin= c:config= n:no-checkout u:upload-pack= s:shared",
    "git commit": "a:all n:no-verify m:message= F:file= C:reuse-message= c:reedit-message= t:template= s:signoff "
    "S:gpg-sign p:patch e:edit i:include o:only",
    "git config": "e:edit l:list f:file=",
    "git fetch": "f:force p:prune P:prune-tags t:tags n:no-tags u:update-head-ok",
    "git merge": "s:strategy= X:strategy-option= m:message= F:file= n:no-stat e:edit S:gpg-sign",
    "git mv": "f:force n:dry-run",
    "git pull": "f:force r:rebase p:prune t:tags s:strategy= X:strategy-option=",
    "git push": "f:force d:delete u:set-upstream n:dry-run o:push-option=",
    "git rebase": "i:interactive f:force-rebase x:exec= r:rebase-merges m:merge s:strategy= X:strategy-option=",
    "git reset": "p:patch N:intent-to-add",
    "git restore": "S:staged W:worktree s:source= p:patch m:merge",
    "git revert": "n:no-commit e:edit m:mainline= s:signoff",
    "git rm": "f:force n:dry-run",
    "git stash": "u:include-untracked a:all k:keep-index p:patch S:staged m:message=",
    "git switch": "c:create= C:force-create= f:force+discard-changes d:detach m:merge t:track",
    "git tag": "d:delete f:force a:annotate s:sign m:message= F:file= l:list u:local-user=",
    "docker rm": "f:force v:volumes",
    "docker rmi": "f:force",
    "docker system": "f:force a:all",
    "docker image": "f:force a:all",
    "docker volume": "f:force a:all",
    "docker push": "a:all-tags",
}
_WORDS = {"npm": {"i": "install", "add": "install"}}
_DOCKER_VERBS = {
    "image": {"push": "push", "pull": "pull", "build": "build", "tag": "tag", "rm": "rmi", "remove": "rmi"},
    "container": {each: each for each in ("run", "exec", "rm", "kill", "stop", "start", "restart", "cp", "commit")}
    | {"remove": "rm"},
}


class Arranged(NamedTuple):
    flags: set[str]
    """Each under its long name, where that is known."""
    operands: list[str]


def arranged(program: str, args: list[str], subcommand: str = "", *, is_pattern: bool = False) -> Arranged:
    """`subcommand` says whose options they are, where `args` do not. With `is_pattern`, they are a rule's."""
    before: list[str] = []
    if program == "git":  # Its own options come first, and -C there is not the subcommand's.
        rest = split_options(args, GIT_OPTIONS, leading=True)[1]
        if rest or not subcommand:
            before = args[: len(args) - len(rest)]
            args = rest
    if program in ("docker", "podman") and len(args) > 1 and args[1] in _DOCKER_VERBS.get(args[0], ()):
        args = [_DOCKER_VERBS[args[0]][args[1]], *args[2:]]
    subcommand = subcommand or "".join(args[:1])
    table = _OPTIONS.get(f"{program} {subcommand}") or _OPTIONS.get(program, "")
    outer = _split(program, before, "")
    flags, operands = _split(program, args, table)
    operands = [_WORDS.get(program, {}).get(each, each) for each in operands]
    if program == "git" and subcommand in ("push", "fetch", "pull"):
        operands = _destinations(operands, flags, is_push=subcommand == "push", is_pattern=is_pattern)
    return Arranged(flags | outer.flags, outer.operands + operands)


def with_implied_branch(push: Arranged, branch: str) -> list[str]:
    """The operands of `git push`, and those that it leaves unsaid. `branch` is the one that is checked out."""
    operands = list(push.operands)
    if len(operands) == 1:
        operands.append(ANY)  # The remote.
    if not push.flags.isdisjoint(("--all", "--mirror", "--branches")):
        return [*operands, ANY]
    if (len(operands) == 2 and "--tags" not in push.flags) or "HEAD" in operands or "@" in operands:
        return [*operands, branch]
    return operands


@cache
def _read_table(table: str) -> tuple[dict[str, list[str]], set[str]]:
    """What each short option stands for, and the options that take a value."""
    longer = {}
    valued = set()
    for entry in table.split():
        letter, _, names = entry.partition(":")
        short = f"-{letter}"
        longer[short] = [f"--{name}" for name in names.rstrip("=").split("+") if name] or [short]
        if names.endswith("="):
            valued.update([short, *longer[short]])
    return longer, valued


def _split(program: str, args: list[str], table: str) -> Arranged:
    longer, valued = _read_table(table)
    found = Arranged(set(), [])
    rest = iter(args)
    for word in rest:
        if word == "--":
            found.flags.add(word)
            found.operands.extend(rest)
        elif not is_option(word):
            found.operands.append(word)
        elif word[1] == "-" or program in _ONE_DASH_WORDS:
            name, equals, value = word.partition("=")
            found.flags.update(_whole_names(name, longer))
            if name in valued and not equals:
                value = next(rest, "")
            if value:
                found.operands.append(value)
        else:
            for end, letter in enumerate(word[1:_LONGEST_CLUSTER], 2):
                found.flags.update(longer.get(f"-{letter}", [f"-{letter}"]))
                if f"-{letter}" in valued:
                    found.operands.append(word[end:] or next(rest, ""))
                    break
    return found


def _whole_names(name: str, longer: dict[str, list[str]]) -> list[str]:
    """Most programs take any unambiguous start of a long option for the whole."""
    known = [each for names in longer.values() for each in names]
    if name in known:
        return [name]
    if len(name) > len("--force") and LEASE.startswith(name):
        return [LEASE]
    return [each for each in known if len(name) > 2 and each.startswith(name)] or [name]


def _destinations(operands: list[str], flags: set[str], *, is_push: bool, is_pattern: bool) -> list[str]:
    """Each refspec as the branch that it changes. `+` is --force, and a push with no source is --delete."""
    found: list[str] = []
    for word in operands:
        if word.startswith("+"):
            flags.add("--force")
        word = word.removeprefix("+")
        is_remote = len(found) == 1 and not word.startswith(":")  # It may be an address, with a colon of its own.
        if is_push and not is_remote:
            if word.startswith(":") and word != ":":
                flags.add("--delete")
            word = word.rpartition(":")[2].removeprefix("refs/").removeprefix("heads/")
            # In a command, `*` may be any branch. In a rule it is a glob, and must stay one to match anything.
            if not word or ("*" in word and not is_pattern):
                word = ANY
        found.append(word)
    return found
