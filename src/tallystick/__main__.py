"""The program's entry. A hook is started for every tool call, so it does not wait for the command-line parser."""

import sys

_INSTALLED: tuple[list[str], ...] = ([], ["--config"], ["--server"], ["--server", "--project"])
_FLAGS = ("--fallback", "--needs-policy")


def main() -> None:
    arguments = sys.argv[1:]
    options = [each for each in arguments[1:] if each not in _FLAGS]
    names = options[::2]
    values = options[1::2]
    if arguments[:1] == ["hook"] and names in _INSTALLED and len(names) == len(values):
        from tallystick.integrations.claude_code.resident import client

        flags = {each: "" for each in _FLAGS if each in arguments}
        client.main(dict(zip(names, values, strict=True)) | flags)
    else:
        if sys.flags.no_site:  # An installed hook's command, to which other options were added.
            import site

            site.main()
        from tallystick import cli

        cli.main()


if __name__ == "__main__":
    main()
