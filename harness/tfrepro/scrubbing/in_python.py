"""Find the secrets in Python source, by the names that it gives to its literals and by their looks."""

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tfrepro.catalog.imports import parse
from tfrepro.model.random_values import random_spans
from tfrepro.model.redaction import SCHEME, argument_secrets, is_login, named_secrets_in, secrets_in
from tfrepro.model.secrets import NOUNS, SHORTEST, Secrecy, is_secret, looks_made_up, secrecy, url_passwords
from tfrepro.scrubbing.in_settings import setting_spans

Binding = tuple[str, ast.AST | None]
# Calls that take a name and then its value or default, and calls that only wrap or decode their argument.
_NAME_AND_VALUE = re.compile(r"get|pop|(get|put|set)env|env|setdefault|config|DEFINE_\w+|(add_|put)header")
_WRAPPER = re.compile(r"str|bytes|list|tuple|(frozen)?set|Secret\w*|\w*b64decode|fromhex|choice|cycle")
_LOGIN = re.compile(r"login|authenticate|\w*Auth|\w*Credentials?")
_TELLING = re.compile(f"{NOUNS}|login|://", re.IGNORECASE)


@functools.lru_cache(maxsize=1024)  # every attempt has the same modules
def secrets_of_source(source: str) -> frozenset[str]:
    """Of a source that does not parse, those that its single lines show."""
    found = {source[start:end] for start, end in random_spans(source)}
    if tree := parse(source):
        return frozenset(found.union(_in_tree(tree, source)))
    found.update(secrets_in(source))
    for line in filter(_TELLING.search, source.splitlines()):
        if tree := parse(line.strip()):
            found.update(_in_tree(tree, line))
    return frozenset(found)


def _in_tree(tree: ast.AST, source: str) -> Iterator[str]:
    nodes = list(ast.walk(tree))
    functions = {node.name: node.args for node in nodes if isinstance(node, ast.FunctionDef)}
    bindings = [binding for node in nodes for binding in _bindings(node, functions)]
    held: dict[str, set[str]] = defaultdict(set)
    for name, value in bindings:
        for label, part in _parts(name, value):
            held[label].update(_spellings(part))
    for name, value in bindings:
        for label, part in _parts(name, value):
            if isinstance(part, ast.Name | ast.Attribute):  # as in `password=word`, with `word` set elsewhere
                yield from (text for text in held.get(_label(part), ()) if _is_handed_on(label, text))
            elif is_secret(label, _text(part)):
                yield from _spellings(part)
            elif label.lower().endswith("authorization"):
                credential = re.sub(f"(?i)^{SCHEME}", "", _text(part))
                if is_secret("password", credential):
                    yield credential
    yield from _in_expressions(nodes, source)


def _in_expressions(nodes: list[ast.AST], source: str) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Constant | ast.BinOp) and (text := _text(node)):
            yield from _in_literal(text, source)
        elif isinstance(node, ast.List | ast.Tuple):
            words = [_text(element) for element in node.elts]
            if any(word.startswith("--") for word in words):
                yield from argument_secrets(words)


def _in_literal(text: str, source: str) -> Iterator[str]:
    if len(text) < SHORTEST:
        return
    yield from url_passwords(text)
    yield from filter(looks_made_up, named_secrets_in(text))
    if "\n" in text:  # a file of settings, or a docstring
        yield from filter(looks_made_up, (text[start:end] for start, end in setting_spans(text)))
    for start, end in random_spans(text):
        if text[start:end] not in source:  # in pieces; a whole one was judged with the words around it
            yield text[start:end]


def _is_handed_on(name: str, text: str) -> bool:
    """One name can hold many things in turn, so this takes more than a secret's own name does."""
    return is_secret(name, text) and (looks_made_up(text) or secrecy(name, text) is Secrecy.PASSWORD)


def _bindings(node: ast.AST, functions: Mapping[str, ast.arguments]) -> Iterator[Binding]:
    """Each way in which Python gives a value a name."""
    match node:
        case ast.Assign(targets, value):
            yield from (pair for target in targets for pair in _unpacked(target, value))
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr():
            yield _label(node.target), node.value
        case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]) if looks_made_up(_text(right)):
            yield _label(left), right
        case ast.Tuple([first, second]) if _text(first) and looks_made_up(_text(second)):
            yield _text(first), second
        case ast.Dict(keys, values):
            yield from zip(map(_label, keys), values, strict=True)
        case ast.arguments():
            names = map(_label, reversed(node.posonlyargs + node.args))
            yield from zip(names, reversed(node.defaults), strict=False)
            yield from zip(map(_label, node.kwonlyargs), node.kw_defaults, strict=True)
        case ast.FunctionDef(name=name, body=[*_, ast.Return(value)]):
            yield name, value
        case ast.Call():
            yield from _passed(node, functions)


def _passed(call: ast.Call, functions: Mapping[str, ast.arguments]) -> Iterator[Binding]:
    function, args = _label(call.func), call.args
    for keyword in call.keywords:
        if keyword.arg in ("default", "fallback"):  # of an option, which may have several spellings
            yield from ((_label(name), keyword.value) for name in args)
        else:
            yield (
                "api_key" if (function, keyword.arg) == ("login", "key") else keyword.arg or "",
                keyword.value,
            )
    if own := functions.get(function):
        names = [name for name in map(_label, own.posonlyargs + own.args) if name not in ("self", "cls")]
        yield from zip(names, args, strict=False)
    elif len(args) > 1 and function == "parametrize":
        yield from _parametrized(args[0], args[1])
    elif len(args) > 1 and _NAME_AND_VALUE.fullmatch(function):
        yield _label(args[0]), args[1]
    elif len(args) == 2 and _LOGIN.fullmatch(function):
        yield "password", args[1]
    elif len(args) == 1 and _LOGIN.fullmatch(function) and looks_made_up(_text(args[0])):
        yield "token", args[0]
    elif args and function.startswith("set"):
        yield function, args[-1]


def _parametrized(names: ast.expr, rows: ast.expr) -> Iterator[Binding]:
    """pytest takes the names in one text or in a list, and a row may be a call of `pytest.param`."""
    if isinstance(names, ast.Tuple | ast.List):
        labels = [_text(name) for name in names.elts]
    else:
        labels = _text(names).replace(",", " ").split()
    for row in rows.elts if isinstance(rows, ast.Tuple | ast.List) else ():
        match row:
            case ast.Call(function, values) if _label(function) == "param":
                yield from zip(labels, values, strict=False)
            case ast.Tuple(values) | ast.List(values) if len(labels) > 1:
                yield from zip(labels, values, strict=False)
            case _:
                yield from zip(labels, [row], strict=False)


def _unpacked(target: ast.expr, value: ast.expr) -> Iterator[Binding]:
    if isinstance(target, ast.Tuple | ast.List) and isinstance(value, ast.Tuple | ast.List):
        # From both ends, since a starred name may lie between.
        names, values = target.elts, value.elts
        for pair in (*zip(names, values, strict=False), *zip(names[::-1], values[::-1], strict=False)):
            yield from _unpacked(*pair)
    else:
        yield _label(target), value


def _parts(name: str, value: ast.AST | None) -> Iterator[Binding]:
    """The literals and names that an expression can come to, or holds."""
    inner: Sequence[ast.AST] = ()
    match value:
        case ast.Tuple([_, password]) | ast.List([_, password]) if is_login(name):
            name, inner = "password", [password]
        case ast.Tuple(inner) | ast.List(inner) | ast.Set(inner) | ast.BoolOp(values=inner):
            pass
        case ast.IfExp(body=body, orelse=orelse):
            inner = body, orelse
        case ast.Dict(keys, values):
            for key, item in zip(keys, values, strict=True):
                yield from _parts(f"{name} {_label(key) or 'item'}", item)
        case ast.Call(function, args, keywords):
            inner = [keyword.value for keyword in keywords if keyword.arg in ("default", "fallback")]
            inner += args[1:2] if _NAME_AND_VALUE.fullmatch(_label(function)) else []
            inner += args[:1] if _WRAPPER.fullmatch(_label(function)) else []
            if isinstance(function, ast.Attribute) and function.attr in (
                "encode",
                "decode",
                "strip",
                "split",
            ):
                inner.append(function.value)
        case _:
            yield name, value
    for part in inner:
        yield from _parts(name, part)


def _label(node: object) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name):
            return name
        case ast.Subscript(slice=index):
            return _text(index)
    return _text(node)


def _spellings(node: object) -> list[str]:
    """A literal's text, and that text as it is printed."""
    value = node.value if isinstance(node, ast.Constant) else _text(node)
    return [text, repr(value).removeprefix("b")[1:-1]] if (text := _text(node)) else []


def _text(node: object) -> str:
    """The text of a literal, or of a sum of literals. It is empty for anything else."""
    pieces: list[str] = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        pieces.insert(0, _text(node.right))
        node = node.left
    if isinstance(node, ast.JoinedStr) and len(node.values) == 1:
        node = node.values[0]
    value = node.value if isinstance(node, ast.Constant) else None
    first = value.decode("latin-1") if isinstance(value, bytes) else value if isinstance(value, str) else ""
    return first + "".join(pieces) if first and all(pieces) else ""
