"""The paths among a command's arguments, and what it does to each. Any argument of an unknown program may be one."""

from __future__ import annotations

import os
from fnmatch import fnmatchcase
from itertools import pairwise

from tallystick.guard.commands import pathnames
from tallystick.guard.commands.parts import Access, Budget, Skip, Touch
from tallystick.guard.commands.shell.exclusions import without_exclusions
from tallystick.guard.commands.shell.globs import names_in
from tallystick.guard.commands.shell.handed import paths_in_code
from tallystick.guard.commands.shell.state import Shell
from tallystick.guard.commands.shell.words import FOUND, from_glob, is_known, last_name, split_options, values_of
from tallystick.guard.commands.shell.wrappers import GIT_OPTIONS

_NO_FILES = (
    " echo printf true false : test [ pwd sleep which type command hash basename dirname date seq expr tr kill exit "
    "return set shift shopt read wait export unset mktemp whoami uname printenv break continue realpath readlink "
)
_READERS = (
    " cat head tail less more wc nl tac od hexdump strings file stat ls tree du df cmp comm cut paste column fold "
    "md5sum sha1sum sha256sum shasum cksum base64 bat yamllint json.tool rev zcat "
)
_WRITERS = " tee touch truncate mkfifo sponge vi vim nvim nano ed ex emacs gzip gunzip xz bzip2 dos2unix "
_REMOVERS = ("rm", "rmdir", "unlink", "shred", "trash", "rimraf")
SEARCHERS = ("grep", "egrep", "fgrep", "rg", "ag", "ack")
SEARCH_OPTIONS = (
    "-e --regexp -f --file -m --max-count -A -B -C --context --include --exclude --exclude-dir -g --glob -t --type"
)
_OUTPUTS = {"curl": "-o --output", "wget": "-O --output-document", "sort": "-o --output"}
_OUTPUT_FOLDERS = "--output-dir"
# For a program with no branch of its own in `touches`: the options whose value is a file that it replaces.
_REPLACED = {
    **dict.fromkeys(("pg_dump", "pg_dumpall", "pg_restore"), "-f --file"),
    **dict.fromkeys(("mysqldump", "mariadb-dump"), "-r --result-file"),
    "mongodump": "--archive",
    "openssl": "-out -keyout",
    "ssh-keygen": "-f",
    **dict.fromkeys(("tar", "zip", "unzip", "7z"), ""),
}
_USUALLY_REPLACED = "-o -out --out --output --outfile --out-file --output-file --output-path"
_PATCH_OPTIONS = "-i --input -o --output -d --directory -p --strip -r --reject-file -F --fuzz -B -D -V -Y -z -g"
_GIT_CHANGES = ("rm", "mv", "checkout", "restore")
_LONGEST_PATH = 4096


def touches(shell: Shell, program: str, args: list[str]) -> list[Touch]:
    found = _Touches(shell)
    args, skips = without_exclusions(program, [shell.paths.slashed(each) for each in args])
    options, operands = split_options(args)
    if f" {program} " in _NO_FILES:
        pass
    elif f" {program} " in _READERS or program == "diff":
        found.add(operands, "read", deep=program == "diff")
    elif f" {program} " in _WRITERS:
        found.add(split_options(args, "-r --reference -s --size" * program.startswith(("tou", "tru")))[1], "write")
    elif program == "mkdir":  # It replaces nothing, so a name that is not known raises no doubt.
        found.add([each for each in operands if is_known(shell.absolute(each))], "write")
        found.add([each for each in operands if not is_known(shell.absolute(each))], "use")
    elif program in _REMOVERS:
        found.add(operands, "write", deep=program != "rmdir", follows=program == "shred")
    elif program in ("cp", "mv", "ln", "install", "rsync", "scp"):
        found.copy(program, args, skips)
    elif program in ("chmod", "chown", "chgrp", "chattr", "setfacl"):
        found.add(operands, "write")
        found.add(operands, "write", deep=True, sure=False)
    elif program in SEARCHERS:
        options, _ = split_options(args, SEARCH_OPTIONS)
        found.add([*searched(shell, program, args), *values_of(options, "-f --file")], "read")
    elif program in ("sed", "awk", "gawk", "jq", "yq") or (program == "perl" and values_of(options, "-p -n")):
        found.edit(program, args)
    elif program in _OUTPUTS:
        options, operands = split_options(args, f"{_OUTPUTS[program]} {_OUTPUT_FOLDERS}")
        folders = values_of(options, _OUTPUT_FOLDERS)
        outputs = values_of(options, _OUTPUTS[program])
        if values_of(options, "-O --remote-name") if program == "curl" else program == "wget" and not outputs:
            outputs += [last_name(each) for each in operands if "://" in each]
        found.add(["/".join([*folders[-1:], each]) for each in outputs], "write")
        found.add([each.rpartition("@")[2] for each in operands if "://" not in each], "read")
    elif program == "dd":
        # Bash expands the `~` in `of=~/file`, since the word looks like an assignment.
        args = [each.replace("=~/", f"={shell.variable('HOME')}/", 1) for each in args]
        found.add([each[3:] for each in args if each.startswith("if=")], "read")
        found.add([each[3:] for each in args if each.startswith("of=")], "write")
    elif program == "patch":
        found.patch(args)
    elif program == "git":
        found.git(args)
    elif program == "tallystick":
        found.add(["tallystick.yaml"] * (operands[:1] == ["init"] and "--help" not in args), "write")
        found.add(values_of(split_options(args, "--out -o")[0], "--out -o"), "write")
        found.add(operands[1:], "read")
    else:
        values = [each.partition("=")[2] for each in args if "=" in each]
        found.add([each.removeprefix("@") for each in (*operands, *values)], "use")
        found.outputs(program, args)
        if program in ("tar", "zip", "7z"):
            found.add(split_options(args, "-C --directory")[1], "read", deep=True, sure=False)
    for touch in found.all:
        if touch.access == "read":
            touch.skips = skips
    return found.all


def touches_in_code(shell: Shell, code: str) -> list[Touch]:
    """The code is not parsed, so that it names a file only raises a doubt."""
    found = _Touches(shell)
    for word in paths_in_code(code):
        shell.budget.spend()
        if is_known(word):
            word = shell.paths.slashed(word)
            found.add([shell.variable("HOME") + word[1:] if word.startswith("~/") else word], "use", sure=False)
    return found.all


def searched(shell: Shell, program: str, args: list[str]) -> list[str]:
    """The files that `grep` or its like would read."""
    options, operands = split_options(args, SEARCH_OPTIONS)
    paths = operands if values_of(options, "-e --regexp -f --file --files") else operands[1:]
    if program.endswith("grep") and not values_of(options, "-r -R --recursive --dereference-recursive"):
        return paths
    only = [each for each in values_of(options, "--include -g --glob") if not each.startswith("!")]
    return [each for path in paths or ["."] for each in below(path, only, shell.absolute(path), shell.budget)]


def below(path: str, only: list[str], absolute: str, budget: Budget) -> list[str]:
    """The path and, if it may be a folder, the files below it whose names fit one of the globs."""
    if is_known(absolute) and not budget.is_remote and not os.path.isdir(absolute):
        return [path]
    names = [FOUND + from_glob(last_name(each)).lstrip(FOUND) for each in only or ["*"]]
    return [path] * budget.is_remote + [f"{path.rstrip('/')}/{name}" for name in names]


def may_be_file(shell: Shell, path: str) -> bool:
    """As opposed to a folder, or nothing. On another machine, only its name can say."""
    place = shell.absolute(path)
    if shell.budget.is_remote or pathnames.is_on_network(place):
        return "." in last_name(path).strip(".")
    return os.path.isfile(place)


def patched_folder(args: list[str]) -> list[str] | None:
    """The way to where `patch` changes the files that its input names. None if its words name the file."""
    options, operands = split_options(args, _PATCH_OPTIONS)
    if operands or values_of(options, "-o --output --dry-run --check --help --version"):
        return None
    return values_of(options, "-d --directory")


class _Touches:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._folder = shell.cwd
        self.all: list[Touch] = []

    def add(
        self, words: list[str], access: Access, *, deep: bool = False, sure: bool = True, follows: bool = True
    ) -> None:
        for word in words:
            if word and word not in ("-", "/dev/null") and len(word) < _LONGEST_PATH:
                path = self._shell.absolute(self._shell.paths.absolute(self._folder, word))
                # A bare word such as `build` in `make build` is a path only if there is such a file.
                named = access != "use" or "/" in word or "." in word or not is_known(path) or os.path.lexists(path)
                if path != pathnames.NOWHERE and (named or self._shell.budget.is_remote):
                    self.all.append(Touch(path, access, deep=deep, sure=sure, follows=follows or word.endswith("/")))

    def copy(self, program: str, args: list[str], skips: list[Skip]) -> None:
        valued = "--exclude --include -e" if program in ("rsync", "scp") else "-t --target-directory -S -m -o -g"
        options, sources = split_options(args, valued)
        folders = values_of(options, "-t --target-directory") if program != "rsync" else []
        if not sources:
            return
        if not folders and len(sources) == 1 and program != "ln":
            self.add(sources, "write", sure=False)
            return
        target = folders[0] if folders else sources.pop() if len(sources) > 1 else "."
        if program == "mv" or values_of(options, "--remove-source-files"):
            self.add(sources, "write", deep=True, follows=False)
        if program == "ln" or (program == "cp" and values_of(options, "-l --link")):
            self.add(sources, "use")
        else:
            self.add(sources, "read", deep=True)
        place = self._shell.absolute(target)
        merges = bool(values_of(options, "-T --no-target-directory"))
        is_folder = folders or target.endswith("/") or last_name(target) in (".", "..")
        if not (is_folder or os.path.isdir(place) or pathnames.normal(place) in self._shell.made):
            self.add([target], "write", deep=True)
            return
        if any(name.startswith("--delete") for name, _ in options):
            self.add([target], "write", deep=True, sure=False)
        for source in sources:
            whole = merges or last_name(source) in (".", "..") or (program == "rsync" and source.endswith("/"))
            origin = self._shell.absolute(source)
            names = (names_in(origin) if os.path.isdir(origin) else [FOUND]) if whole else [last_name(source)]
            names = [name for name in names if not any(fnmatchcase(name, each.glob) for each in skips)]
            self.add([f"{target}/{name}" for name in names], "write", deep=True)

    def edit(self, program: str, args: list[str]) -> None:
        """Programs that take a script and then files, which they rewrite if told to."""
        scripts = {"jq": "-f --from-file", "yq": "--from-file"}.get(program, "-e -E --expression -f --file")
        scripts = scripts.replace("-E ", "") if program == "sed" else scripts
        options, operands = split_options(args, scripts + " -F -v" * program.endswith("awk"))
        in_place = any(name == "-i" or name.startswith("--in") for name, _ in options) and program != "jq"
        self.add(values_of(options, "-f --file --from-file"), "read")
        operands = [each for each in operands if each and each != "inplace"]
        self.add(operands if values_of(options, scripts) else operands[1:], "write" if in_place else "read")

    def outputs(self, program: str, args: list[str]) -> None:
        """`-o` may as well take a format or nothing, so in a program that is not listed it counts only for a file."""
        names = _REPLACED.get(program, _USUALLY_REPLACED).split()
        if program == "ssh-keygen" and not {"-t", "-N"} & set(args):  # It only reads the key.
            return
        values = [value for before, value in pairwise(args) if before in names]
        for name in names:
            start = name if len(name) == 2 else f"{name}="
            values += [each.removeprefix(start) for each in args if each.startswith(start)]
        if program not in _REPLACED:
            values = [each for each in values if is_known(each) and may_be_file(self._shell, each)]
        self.add(values, "write", sure=program in _REPLACED)

    def patch(self, args: list[str]) -> None:
        options, operands = split_options(args, _PATCH_OPTIONS)
        self._folder = self._shell.paths.absolute(self._folder, *values_of(options, "-d --directory"))
        self.add([*operands, *values_of(options, "-i --input")], "read")
        if not values_of(options, "--dry-run --check"):
            self.add(values_of(options, "-o --output") or operands[:1], "write")

    def git(self, args: list[str]) -> None:
        options, words = split_options(args, GIT_OPTIONS, leading=True)
        self._folder = self._shell.paths.absolute(self._folder, *values_of(options, "-C"))
        command = words[0] if words else ""
        valued = "-m --message --grep --author --format --pretty -e --exclude --output --source"
        options, operands = split_options(words[1:], valued + " -b -B -S -G" * (command in ("checkout", "log")))
        self.add(values_of(options, "--output"), "write")
        if command == "archive":
            self.outputs("git", words)
        if command == "clean" and not values_of(options, "-n --dry-run"):
            # The ledger is ignored by git, so -x removes it.
            self.add(operands or ["."], "write", deep=True, sure=bool(values_of(options, "-x -X")))
        elif command == "stash" and values_of(options, "-a --all -u --include-untracked") and "show" not in operands:
            self.add(["."], "write", deep=True, sure=bool(values_of(options, "-a --all")))
        elif command in _GIT_CHANGES and not _only_in_index(options):
            named = command != "checkout" or "--" in words
            paths = [each for each in operands if named or is_known(each)]
            self.add([from_glob(each) for each in paths], "write", deep=command in ("rm", "mv"), follows=False)
        elif command == "clone" or (command == "submodule" and operands[:1] == ["add"]):
            self.add(operands[:-1], "read")
            self.add(operands[-1:], "use")  # The last may be the folder that it makes.
        elif command not in ("push", "pull", "fetch", "branch", "switch", "remote", "tag", "merge", "rebase"):
            self.add([each.rpartition(":")[2] for each in operands], "read")


def _only_in_index(options: list[tuple[str, str]]) -> bool:
    return bool(values_of(options, "--cached --staged -S")) and not values_of(options, "--worktree -W")
