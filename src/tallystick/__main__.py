"""The program's entry. A hook is started for every tool call, so it does not wait for the command-line parser."""

import sys


def main() -> None:
    arguments = sys.argv[1:]
    if arguments == ["hook"] or arguments[:-1] in (["hook", "--config"], ["hook", "--server"]):
        from tallystick.claude.hooks import command

        given = dict(zip(arguments[1::2], arguments[2::2], strict=True))
        command.main(given.get("--config"), server=given.get("--server"))
    else:
        from tallystick import cli

        cli.main()


if __name__ == "__main__":
    main()
