"""The arguments that the commands' functions take."""

import inspect
import os
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

from tfrepro.api.interrupts import finishing_imports
from tfrepro.model.options.declaration import keywords_of

Text = str | os.PathLike[str]
Texts = Text | Sequence[Text]

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def command_function(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Mark the function of the command of the same name, which takes its options as `**keywords`.

    Its signature then lists them, for `help` and for completion, and Ctrl-C waits for its imports.
    """
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    for keyword in keywords_of(function.__name__):
        parameters.append(inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=None))
    marked = finishing_imports()(function)
    marked.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return marked
