"""The command lines that start the client and the resident."""

import sys


def python_command(module: str, *, flags: str = "-EPS") -> list[str]:
    """Runs `main` of a module of this very package. Without `site`, whose `.pth` files can take longer than a hook.

    -E and -P keep the environment and the project's own files from standing in for a module.
    """
    package = __file__.rsplit("/", __name__.count("."))[0]
    code = f'import sys; sys.path.append(sys.argv.pop(1).rpartition("/")[0]); from {module} import main; main()'
    return [sys.executable, flags, "-c", code, package]


def resident_command() -> list[str]:
    """The resident finds its libraries wherever this process would."""
    flags = "-PS"
    if sys.flags.ignore_environment:
        flags += "E"
    if sys.flags.no_user_site:
        flags += "s"
    return python_command("tallystick.integrations.claude_code.resident.server", flags=flags)
