"""One version of the source that is being reduced, and the workload that runs it."""

import ast
import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from tfrepro.catalog import imports
from tfrepro.diagnosis import OwnCode
from tfrepro.investigations.reduction import inlining
from tfrepro.model import SMALLEST, SourceKind, Workload, digest
from tfrepro.trouble.trackers import Undecided


@dataclass(frozen=True)
class Draft:
    files: dict[str, str]  # by their paths from the project's root; the script is the first
    names: dict[str, str]  # each module's path from the folder that it is imported from
    header: str = ""  # these two are never reduced
    footer: str = ""
    args: bool = True  # it is given the original's arguments

    @property
    def main(self) -> str:
        return next(iter(self.files))

    @property
    def key(self) -> str:
        return digest(self.files, self.args)

    @property
    def lines(self) -> int:
        """Without the footer, which is not the user's."""
        return sum(text.count("\n") for text in (self.header, *self.files.values()))

    def texts(self) -> dict[str, str]:
        whole = self.files | {self.main: self.header + self.files[self.main] + self.footer}
        return {path: text.rstrip("\n") + "\n" * bool(text) for path, text in whole.items()}

    def trees(self) -> dict[str, ast.Module]:
        return {path: imports.parse(text) or ast.Module([], []) for path, text in self.files.items()}

    def with_trees(self, trees: dict[str, ast.Module]) -> "Draft":
        return replace(self, files=self.files | {path: unparse(tree) for path, tree in trees.items()})

    def beside(self) -> dict[str, str]:
        """Return the files as they lie in a folder of results, without empty modules that nothing imports."""
        script, *modules = self.texts().items()
        wanted = inlining.imported(self.trees(), self.names)
        return {SMALLEST: script[1]} | {self.names[p]: text for p, text in modules if text or p in wanted}

    def workload(self, original: Workload) -> Workload:
        texts = self.texts()
        return replace(
            original,
            kind=SourceKind.REDUCED,
            target=original.kind.value,
            path=str(Path(original.root, self.main)),
            sha256=hashlib.sha256(texts[self.main].encode()).hexdigest(),
            code=digest(texts),
            modules="",
            module_paths=(),
            args=original.args if self.args else (),
            texts=texts,
        )


def unparse(tree: ast.Module) -> str:
    if all(isinstance(node, ast.Pass) for node in tree.body):
        return ""
    text, spaced = "", False
    for node in ast.fix_missing_locations(tree).body:
        defines = isinstance(node, ast.FunctionDef | ast.ClassDef)
        text += "\n" * bool(text and (defines or spaced)) + ast.unparse(node) + "\n"
        spaced = defines
    return re.sub(r"(?m)^( *(?:class|def) .*:\n)\n(?= +(?:@|def ))", r"\1", text)


def first_draft(code: OwnCode, directory: Path) -> Draft:
    """Return a workload as a plain script with its modules. Raises Undecided if it cannot be parsed."""
    start = code.source.reducible(code.script, code.modules, directory)
    home = PurePosixPath(start.folder)
    folders = sorted({str(home), *code.folders, "src", "."} - {""}, key=len, reverse=True)
    names = {
        path: next(
            str(PurePosixPath(path).relative_to(f)) for f in folders if PurePosixPath(path).is_relative_to(f)
        )
        for path in start.modules
    }
    trees = {}
    for path, text in {str(home / SMALLEST): start.text, **start.modules}.items():
        if (tree := imports.parse(text)) is None:
            name = path if path in start.modules else code.source.name
            raise Undecided(f"{name} has a syntax error, or needs a newer Python than tfrepro runs on")
        trees[path] = inlining.absolute(tree, names.get(path, start.name))
    header = imports.HEADER.search(start.text)
    blank = Draft({}, names, header[0].rstrip("\n") + "\n" if header else "", start.footer, start.takes_args)
    return blank.with_trees(trees)
