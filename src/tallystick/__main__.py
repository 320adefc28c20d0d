"""The program's entry. A hook is started for every tool call, so it does not wait for the command-line parser."""

import sys


def main() -> None:
    if sys.argv[1:] == ["hook"] or (len(sys.argv) == 4 and sys.argv[1:3] == ["hook", "--config"]):
        from tallystick.claude.hooks import command

        command.main(*sys.argv[3:])  # type: ignore[arg-type]
    elif len(sys.argv) == 4 and sys.argv[1:3] == ["hook", "--server"]:
        from tallystick.claude.hooks import command

        command.main(server=sys.argv[3])
    else:
        from tallystick import cli

        cli.main()


if __name__ == "__main__":
    main()
