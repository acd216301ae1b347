"""Parse the command line. A flag becomes the API's keyword of the same name."""

import argparse
from typing import Any, NoReturn

from tfrepro import __version__
from tfrepro.model import UsageError
from tfrepro.model.options.commands import COMMANDS


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def parse(argv: list[str]) -> tuple[str, dict[str, Any]]:
    """Return the command, or "" if there is none, and the keywords that were given. Raises UsageError."""
    top = Parser(prog="tfrepro", description="Reproduce TensorFlow hangs, OOMs and slowdowns.")
    top.add_argument("--version", action="version", version=f"tfrepro {__version__}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")
    for name, described in COMMANDS.items():
        commands.add_parser(name, help=described.about, add_help=False)
    command = top.parse_args(argv[:1]).command
    if command is None:
        top.print_help()
        return "", {}
    from tfrepro.cli import flags  # `tfrepro --help` is quicker without the declarations

    about = COMMANDS[command].about
    description = f"{about[0].upper()}{about[1:]}."
    parser = Parser(prog=f"tfrepro {command}", description=description, allow_abbrev=False)
    return command, flags.parse(parser, command, argv[1:])
