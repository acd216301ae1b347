"""Turn the declarations of a command's options into the arguments of a parser."""

import argparse
import dataclasses
from typing import Any

from tfrepro.model.options.declaration import OptionField, Place, options_of
from tfrepro.model.options.forms import Many


def parse(parser: argparse.ArgumentParser, command: str, words: list[str]) -> dict[str, Any]:
    """Add a command's options to a parser, and return the keywords that these words give."""
    after_dashes = None
    for field in options_of(command):
        if field.option.place is Place.AFTER_DASHES:
            after_dashes = field
        elif field.option.place is Place.POSITIONAL:
            parser.add_argument(field.keyword, **_positional_settings(field, command))
        else:
            spellings = [field.option.short_flag, field.flag] if field.option.short_flag else [field.flag]
            parser.add_argument(*spellings, dest=field.keyword, **flag_settings(field, command))
    if after_dashes:
        values = _parse_with_script_arguments(parser, words, after_dashes.keyword)
    else:
        values = vars(parser.parse_args(words))
    return {keyword: value for keyword, value in values.items() if value is not None}


def flag_settings(field: OptionField, command: str) -> dict[str, Any]:
    """Return the arguments of `add_argument` for a flag, besides its names."""
    return {**field.option.form.argparse_settings(), "help": field.help(command).replace("%", "%%")}


def _positional_settings(field: OptionField, command: str) -> dict[str, Any]:
    settings = flag_settings(field, command)
    required = field.default is dataclasses.MISSING
    if isinstance(field.option.form, Many):
        del settings["action"]
        settings["nargs"] = "+" if required else "*"
    elif not required:
        settings["nargs"] = "?"
    return settings


def _parse_with_script_arguments(
    parser: argparse.ArgumentParser, words: list[str], keyword: str
) -> dict[str, Any]:
    """Parse what stands before `--`, and give the rest to the keyword."""
    parser.usage = "%(prog)s [REPRO|FILE ...] [OPTIONS] [-- SCRIPT ARGUMENTS]"
    if "--" not in words:
        return vars(parser.parse_intermixed_args(words))
    dashes = words.index("--")
    values = vars(parser.parse_intermixed_args(words[:dashes]))
    return {**values, keyword: words[dashes + 1 :]}
