"""The script and the modules of a bundle."""

import ast
from dataclasses import dataclass, field

from tfrepro.catalog import imports


@dataclass(frozen=True)
class Sources:
    script: str
    modules: dict[str, str] = field(default_factory=dict)  # by their paths in the bundle

    @property
    def texts(self) -> list[str]:
        return [self.script, *self.modules.values()]

    def mention(self, word: str) -> bool:
        return any(word in text for text in self.texts)

    def strings(self) -> list[str]:
        """Return the string literals of every file that can be parsed."""
        found = []
        for text in self.texts:
            tree = imports.parse(text)
            if tree is None:
                continue
            for node in ast.walk(tree):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    found.append(node.value)
        return found
