import sys

import pytest

from tfrepro import store
from tfrepro.model import Comparison


@pytest.fixture
def shop(cli):
    """A project with a `src` layout that is not installed, and needs no TensorFlow."""
    cli.write(
        "pyproject.toml",
        """
        [project]
        name = "shop"
        version = "1"
        [project.scripts]
        shop-train = "shop.train:main"
        """,
    )
    cli.write("src/shop/__init__.py", "")
    cli.write("src/shop/unused.py", "KEPT_OUT = 1\n")
    cli.write("src/shop/model.py", "def build(width):\n    assert width > 0, 'no width'\n    return width\n")
    cli.write(
        "src/shop/train.py",
        """
        import json, sys
        from .model import build

        def main():
            with open(sys.argv[1]) as file:
                print("width", build(json.load(file)["width"]), __name__)

        if __name__ == "__main__":
            main()
        """,
    )
    cli.write("configs/good.json", '{"width": 3}')
    cli.write("configs/bad.json", '{"width": -1, "api_key": "hunter2hunter2"}')
    cli.sides = "--old", sys.executable, "--new-setenv", "SIDE=new", "--device", "cpu", "--out", "out"
    cli.said = lambda done: " ".join((done.stdout + done.stderr).split())
    cli.log = lambda record, out="out": (cli.folder / out / "attempts" / record.id / "log.txt").read_text()

    def changes(out="out"):
        comparison = store.load_file(cli.folder / out, store.COMPARISON, Comparison)
        return {case.workload: case.change for case in comparison.cases}

    cli.changes = changes
    return cli
