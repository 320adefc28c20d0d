"""Programs that run another command, and where in their arguments it is."""

from __future__ import annotations

import msgspec

from tallystick.guard.commands.shell.words import ANY, MANY, is_known, is_option, split_options, values_of

_UV = (
    "--with -w --with-editable --with-requirements --python -p --project --directory --extra --group --only-group "
    "--no-group --package --env-file --from --index --index-url --config-file --cache-dir --color --spec"
)
_NPX = "-p --package -c --call -w --workspace --prefix -C --dir --filter --cwd"
_CONDA = "-n --name -p --prefix --cwd"
GIT_OPTIONS = "-C -c --git-dir --work-tree --namespace --config-env --attr-source"
GIT_REVERTING = frozenset(("checkout", "restore", "read-tree", "checkout-index", "reset", "stash", "switch", "clean"))
"""The subcommands that `reverts.py` reads, so that it is loaded only for them."""

# For each: its options that take a value, and how many operands come before the command.
_TRANSPARENT = {
    "env": ("-u --unset -C --chdir -S --split-string -a --argv0 -P", 0),
    "timeout": ("-s --signal -k --kill-after", 1),
    "time": ("-f --format -o --output", 0),
    "nice": ("-n --adjustment", 0),
    "ionice": ("-c --class -n --classdata", 0),
    "stdbuf": ("-i -o -e --input --output --error", 0),
    "exec": ("-a", 0),
    **dict.fromkeys(("command", "builtin", "nohup", "noglob", "nocorrect"), ("", 0)),
}
_WRAPPERS = _TRANSPARENT | {
    "sudo": ("-u --user -g --group -h --host -p --prompt -C -D --chdir -R -r -t -T -U", 0),
    "doas": ("-u -C", 0),
    "su": ("-c --command -s --shell -g -G", 1),
    "runuser": ("-c --command -s --shell -g -G -u --user", 0),
    "xargs": ("-a --arg-file -d --delimiter -E -I -J -L -n --max-args -P --max-procs -s --max-chars", 0),
    "watch": ("-n --interval", 0),
    "wsl": ("-d --distribution -u --user --cd --shell-type --unregister -t --terminate -s --set-default", 0),
    "flock": ("-w --timeout -E -c --command", 1),
    "script": ("-c --command", 1),
    "strace": ("-e -o -p -s -u -E -P", 0),
    "xvfb-run": ("-n -s -e -f -w --server-args", 0),
    "parallel": ("-j --jobs -n -N -a", 0),
    **dict.fromkeys(("chroot", "taskset", "chrt", "direnv exec"), ("", 1)),
    **dict.fromkeys(("setsid", "busybox", "caffeinate", "unbuffer", "unshare", "chronic", "valgrind"), ("", 0)),
    **dict.fromkeys(("uv run", "uvx", "uv tool run", "pipx run"), (_UV, 0)),
    **dict.fromkeys(("npx", "bunx", "pnpx", "npm exec", "npm x", "pnpm exec", "pnpm dlx"), (_NPX, 0)),
    **dict.fromkeys(("yarn exec", "yarn dlx", "bun x"), (_NPX, 0)),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), (_CONDA, 0)),
    **dict.fromkeys(("poetry run", "pdm run", "pipenv run", "hatch run", "rye run"), ("-C --directory -p", 0)),
    **dict.fromkeys(("pixi run", "bundle exec"), ("-e --environment", 0)),
    "tallystick proxy": (
        "--name --config --ledger --listen --principal --tenant --scope --allow-host --allow-origin",
        0,
    ),
    "coverage run": ("--source --rcfile --include --omit --data-file", 0),
}
_GIT_COMMAND_SETTINGS = (".pager", ".editor", "command", ".fsmonitor", ".external", ".helper")
_SCRIPT_OPTIONS = "-c --command --call -S --split-string"
_FOLDER_OPTIONS = "-C --chdir -D --directory --cwd --dir --cd"
_PACKAGE_RUNNERS = ("npx", "bunx", "pnpx", "uvx", "uv", "pipx", "npm", "pnpm", "yarn", "bun")
_SCRIPT_RUNNER_OPTIONS = "-C --dir -F --filter --cwd --reporter --loglevel"
# What pnpm, yarn and bun do themselves. Any other word names a script of the package, or a program that it installed.
_OWN_VERBS = (
    " add install i ci remove rm uninstall un update up upgrade link ln unlink import rebuild prune fetch dedupe patch "
    "audit list ls outdated why licenses test t exec dlx x create init publish pack version config c set get store "
    "cache env info view npm plugin pm help bin root setup login logout whoami global workspaces unpublish deprecate "
)
_FIRST_WORDS = {name.partition(" ")[0] for name in _WRAPPERS}


class Wrapped(msgspec.Struct):
    commands: list[list[str]] = []
    transparent: bool = False
    scripts: list[str] = []
    sets: list[str] = []
    files: list[str] = []
    folder: str = ""
    unsure: bool = False


def unwrap(program: str, args: list[str], stdin: str) -> Wrapped | None:
    if program.rstrip("0123456789.") in ("python", "pypy", "py"):
        return _python(args)
    if program == "git":
        return _git(args)
    if program not in _FIRST_WORDS:
        return None
    name = next((each for each in _WRAPPERS if each.partition(" ")[0] == program and _is_called(each, args)), None)
    if name is None:
        return script_or_program(program, args)
    valued, skipped = _WRAPPERS[name]
    options, words = split_options(args, valued, leading=True)
    for _ in name.split()[1:]:
        more, words = split_options(words[1:], valued, leading=True)
        options += more
    if program == "command" and values_of(options, "-v -V"):
        return None
    before = words[:skipped]
    words = words[skipped:]
    if skipped and words and is_option(words[0]):
        more, words = split_options(words, valued, leading=True)
        options += more
    wrapped = Wrapped(transparent=name in _TRANSPARENT and not values_of(options, "-o --output -P"))
    words = words[1:] if words[:1] == ["-"] else words
    while words and "=" in words[0] and words[0].partition("=")[0].isidentifier():
        wrapped.sets.append(words.pop(0))
    if words and program in _PACKAGE_RUNNERS:
        words[0] = words[0][:1] + words[0][1:].partition("@")[0].partition("==")[0]
    wrapped.unsure = MANY in "".join([*before, *(value for _, value in options)])
    wrapped.folder = "".join(values_of(options, _FOLDER_OPTIONS)[-1:])
    wrapped.files = values_of(options, "-o --output --env-file --arg-file") if program != "stdbuf" else []
    given = [value for option, value in options if option in _SCRIPT_OPTIONS.split() and option in valued.split()]
    if given and program != "ionice":
        wrapped.scripts = [" ".join([each, *words]) for each in given]
    elif program in ("watch", "wsl"):
        wrapped.scripts = [" ".join(words)]
    elif program == "parallel":
        command = words[: words.index(":::")] if ":::" in words else words
        wrapped.scripts = [" ".join(command).replace("{}", '"$1"') + ' "$@"']
    elif program == "xargs":
        wrapped.commands = _with_input(words or ["echo"], options, stdin)
    elif not words and (program == "su" or (program in ("sudo", "doas") and values_of(options, "-s -i"))):
        wrapped.scripts = [stdin]
    else:
        wrapped.commands, wrapped.transparent = [words], wrapped.transparent and bool(words or program == "time")
    return wrapped


def script_or_program(program: str, args: list[str]) -> Wrapped | None:
    """`pnpm prisma` runs the package's script of that name or else the program, so it is judged as the program too."""
    if program not in ("pnpm", "yarn", "bun"):
        return None
    options, words = split_options(args, _SCRIPT_RUNNER_OPTIONS, leading=True)
    if words[:1] == ["workspace"]:
        words = words[2:]
    if words[:1] == ["run"]:
        more, words = split_options(words[1:], _SCRIPT_RUNNER_OPTIONS, leading=True)
        options += more
    if not words or f" {words[0]} " in _OWN_VERBS or values_of(options, "-e --eval -p --print"):
        return None
    if not words[0].replace("-", "_").isidentifier():  # A file for bun to run, or a script such as test:unit.
        return None
    return Wrapped([words], folder="".join(values_of(options, _FOLDER_OPTIONS)[-1:]))


def _is_called(name: str, args: list[str]) -> bool:
    for word in name.split()[1:]:
        args = split_options(args, _WRAPPERS[name][0], leading=True)[1]
        if args[:1] != [word]:
            return False
        args = args[1:]
    return True


def _with_input(words: list[str], options: list[tuple[str, str]], stdin: str) -> list[list[str]]:
    quoted = any(char in stdin for char in "'\"\\")
    stdin = ANY if quoted or values_of(options, "-a --arg-file -d --delimiter") else stdin
    if holes := values_of(options, "-I -J -i --replace"):
        return [[word.replace(holes[0] or "{}", line) for word in words] for line in stdin.strip().split("\n")]
    return [words + stdin.replace(ANY, MANY).split()]


def _python(args: list[str]) -> Wrapped | None:
    """`python -m pip` is judged as `pip` too."""
    rest = iter(args)
    for word in rest:
        letters = word[1:].lstrip("bBdEiIOPqsSuvx")
        if word.removesuffix("/__main__.py").rpartition("/")[2] == "tallystick":
            return Wrapped([["tallystick", *rest]])
        if not is_option(word) or letters.startswith("c"):
            break
        if letters.startswith("m"):
            module = letters[1:] or next(rest, ANY)
            return Wrapped([[module.removesuffix(".__main__"), *rest]])
        if letters in ("W", "X"):
            next(rest, "")
    return None


def _git(args: list[str]) -> Wrapped | None:
    options, words = split_options(args, GIT_OPTIONS, leading=True)
    wrapped = Wrapped()
    for setting in values_of(options, "-c --config-env"):
        key, _, value = setting.partition("=")
        if key.lower().startswith("alias.") or not is_known(key):
            wrapped.unsure = True
            wrapped.scripts.append(value[1:] if value.startswith("!") else f"git {value}")
        elif key.lower().endswith(_GIT_COMMAND_SETTINGS) and value:
            wrapped.scripts.append(value.removeprefix("!"))
    if words[:2] == ["submodule", "foreach"]:
        wrapped.scripts.append(" ".join(split_options(words[2:], leading=True)[1]))
        wrapped.folder = ANY
    elif words[:2] == ["bisect", "run"]:
        wrapped.commands.append(words[2:])
    elif words[:1] == ["rebase"]:
        wrapped.scripts += values_of(split_options(words, "-x --exec")[0], "-x --exec")
    return wrapped if wrapped.scripts or wrapped.commands else None
