import csv
import subprocess
import sys

from support.cli import REPOSITORY
from tfrepro.reports.table import frame


def test_the_table_shows_each_environments_verdict_and_speed_from_its_attempts(cli):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", cli.folder / "new"], check=True)
    body = """
        import sys, time
        new = sys.prefix.endswith("new")
        for _ in range(6):
            time.sleep(0.01)
            step(examples=1000 if new else 1)
        assert not (bug and new)
    """
    command = [sys.executable, REPOSITORY / "benchmarks/release_table.py", cli.repro("sample.py", body)]
    subprocess.run([*command, "--env", sys.executable, "--env", "./new"], cwd=cli.folder, check=True)
    page = (cli.folder / "results/releases.md").read_text()
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in page.splitlines() if "| sample/" in line
    ]
    assert rows[0] == ["sample/bad", "no", "**yes**"]
    assert (rows[1][2], rows[2][0]) == ("", "sample/good (control)")
    assert float(rows[2][2].split("(")[1].removesuffix("x)**").replace(",", "")) > 20
    assert "4 of 4" in page  # the control's healthy attempts


def test_the_published_tables_have_todays_columns():
    for name in ("releases.csv", "reference/results.csv"):
        with (REPOSITORY / "results" / name).open() as file:
            assert next(csv.reader(file)) == list(frame(()).columns)
