"""Made-up runs, so that sizes and log text can be anything."""

import csv
import datetime
import io
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from support.attempts import case_of
from tfrepro import store
from tfrepro.model import (
    CaseComparison,
    Change,
    Comparison,
    Diagnosis,
    Evidence,
    ExitCode,
    Finding,
    Frame,
    Host,
    Kind,
    Limits,
    Manifest,
    Measure,
    Metrics,
    Outcome,
    Raised,
    Ratio,
    Record,
    Run,
    Sample,
    Shift,
    Step,
    Symptom,
    ThreadStack,
    Verdict,
)
from tfrepro.reports import html, text
from tfrepro.reports.files import write_tables
from tfrepro.reports.html import attempts, drawing
from tfrepro.reports.summary import Grid
from tfrepro.store.codec import write_csv

NOW = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
HOSTILE = "=1+1 </pre></svg><script>x</script><img src=x> \"'><b> | ``` ]]> [a](b) *c* {{ 7*7 }} &amp; $d$"
NOISE = "\x1b[31m\x00\x07"


def record_of(variant, result, repeat=1, **workload):
    case = case_of(Symptom("s"), variant=variant, **workload)
    host = Host("Linux", "6", "x86_64", "CPU", 2, 1000)
    return Record(f"{variant}-{repeat}", case, repeat, NOW, host, Limits.of(None), result, Evidence(1.0))


def add_series(folder, record, seconds, compiles=0):
    path = store.attempt_folder(folder, record.id)
    path.mkdir(parents=True)
    write_csv(path / "steps.csv", Step, [Step(n, n, s, compiles=compiles) for n, s in enumerate(seconds, 1)])
    write_csv(path / "samples.csv", Sample, [Sample(n, 100 + n, 0, 1) for n in range(len(seconds) + 1)])


def page(folder, *records):
    html.write_report(folder, Grid(Run(Manifest(NOW, "0"), records)))
    return (folder / "report.html").read_text()


def storm(folder):
    finding = Finding(Kind.RECOMPILE, "XLA compiled again")
    result = Diagnosis(Outcome.OK, findings=(finding,), verdict=Verdict.REPRODUCED, metrics=Metrics(step_s=5))
    calm = Diagnosis(Outcome.OK, verdict=Verdict.NOT_REPRODUCED, metrics=Metrics(step_s=0.05))
    on, off = record_of("on", result, against="off"), record_of("off", calm, control=True)
    add_series(folder, on, [9, 5, 5, 5], compiles=1)
    add_series(folder, off, [9, 0.05, 0.05, 0.05])
    return off, on


def hostile():
    line = NOISE + HOSTILE
    result = Diagnosis(Outcome.HANG, line, findings=(Finding(Kind.GPU_FAULT, line, 3, next_step=line),))
    record = record_of(None, result, args=(line,))
    threads = (ThreadStack(1, 1, line, (Frame(line, line, 1),)),)
    evidence = Evidence(1.0, log_tail=line, raised=Raised("E", line), threads=threads, notes=(line,))
    workload = replace(record.case.workload, name=line, symptom=None)
    return replace(record, case=replace(record.case, workload=workload), evidence=evidence)


def marks(source, role):
    return [d.count("M") for d in re.findall(rf'<g class="marks {role}"><path d="(M[^"]*m0-8[^"]*)"', source)]


def test_the_storm_comes_first_with_its_compiles_and_its_control(tmp_path):
    source = page(tmp_path, *storm(tmp_path))
    first, second = source.split('<details class="attempt"')[1:]
    assert (first[:6], second[0]) == (" open>", ">")
    (contrast,) = re.findall(r'<p class="why">(.*?)</p>', first)
    assert {"100", "off"} <= set(re.findall(r"\w+", contrast))  # its step time against that control's
    assert marks(first, "compile") == [4, 4]  # on step time and on memory
    assert marks(second, "compile") == []
    assert re.findall(r'href="#(.*?)"', source) == ["attempt-2", "attempt-1"]


def test_a_comparison_draws_each_side_from_its_own_folder(tmp_path):
    old = record_of("v", Diagnosis(Outcome.OK, metrics=Metrics(step_s=0.1)))
    new = replace(old, result=Diagnosis(Outcome.OK, metrics=Metrics(step_s=0.8)))
    add_series(tmp_path / "a", old, [1, 0.1])
    add_series(tmp_path / "b", new, [1, 0.8, 0.8], compiles=1)
    ratio = Ratio(Measure.STEP, Shift.SLOWER, 0.1, 0.8, 7, 9, (3, 3))
    cases = (
        CaseComparison("w/v", "cpu", Change.REGRESSED, ExitCode.FAILURE, (HOSTILE,), ratios=(ratio,)),
        CaseComparison("missing", "cpu", Change.NOT_COMPARED, ExitCode.COULD_NOT_RUN),
    )
    sides = html.StoredSide(tmp_path / "a", [old]), html.StoredSide(tmp_path / "b", [new])
    comparison = Comparison("1.0", HOSTILE, 0.1, 20, cases)
    html.write_comparison(tmp_path, comparison, *sides)
    source = (tmp_path / "report.html").read_text()
    table, new_attempt, _ = source.split('<details class="attempt"')
    assert f'<p class="headline">{comparison.headline}</p>' in table
    assert re.findall(r'class="badge (\w+)"', table) == ["bad", "unknown"]
    assert f'<span class="slower">{ratio}</span>' in table
    assert re.search(r"<dd>800 ms <small>\D*100 ms</small>", new_attempt)
    assert re.search(r"</svg>[^<]*1\.0</span>", new_attempt)  # the legend names the old side
    assert marks(source, "compile") == [3, 3]
    assert "<script" not in source


def test_a_huge_run_gives_a_small_page_that_keeps_the_failure_and_says_what_it_drops(tmp_path, monkeypatch):
    monkeypatch.setattr(attempts, "MOST_ROWS", 10_000)
    healthy = [record_of(f"v{n % 500}", Diagnosis(Outcome.OK), n) for n in range(9999)]
    failed = record_of("last", Diagnosis(Outcome.CRASH, "SIGSEGV", verdict=Verdict.OTHER_FAILURE))
    add_series(tmp_path, failed, [0.01] * 8000, compiles=1)
    source = page(tmp_path, *healthy, failed)
    assert len(source) < 250_000
    assert '<a class="badge bad" href="#attempt-1">' in source
    first, second, *others = source.split('<details class="attempt"')[1:]
    assert len(others) + 2 == attempts.MOST_ATTEMPTS
    for shown_of_all in ("60 of 10,000", "200 of 501", "60 of 8,000"):  # attempts, workloads and marks
        assert shown_of_all in source
    assert "<figure>" in first
    assert "steps.csv" in second  # where the series are, in place of its charts


def test_thinning_keeps_the_ends_and_every_spike():
    points = [(n, {1234: 50, 4321: -50}.get(n, 1)) for n in range(8000)]
    kept = drawing.thinned(points)
    assert len(kept) <= drawing.MOST_POINTS + 2
    assert {(0, 1), (1234, 50), (4321, -50), (7999, 1)} <= set(kept)


def test_odd_and_damaged_series_cost_only_their_charts(tmp_path):
    zero, damaged = (record_of(name, Diagnosis(Outcome.OK)) for name in ("zero", "damaged"))
    add_series(tmp_path, zero, [0.0])
    add_series(tmp_path, damaged, ["soon"])
    source = page(tmp_path, zero, damaged)
    assert source.count("<figure>") == 2
    _, of_zero, of_damaged = source.split('<details class="attempt"')
    assert ("steps.csv" in of_zero, "steps.csv" in of_damaged) == (False, True)


def test_a_run_without_attempts_has_a_page_with_its_headline(tmp_path):
    totals = Grid(Run(Manifest(NOW, "0"), ())).totals()
    assert f'<p class="headline">{totals}</p>' in page(tmp_path)


def test_log_text_stays_text_in_every_table(tmp_path):
    write_tables(Run(Manifest(NOW, "0"), (hostile(),)), tmp_path)
    files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert not [name for name, content in files.items() if set(content) & set("\x1b\x00\x07")]

    assert not re.search(r"<(script|img|b)\b", files["report.html"])
    assert f'<pre class="log">{HOSTILE}</pre>' in unescape(files["report.html"])

    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(files["results.md"])
    assert not re.search(r"<(script|img|b|a|em|code|pre)\b", rendered)
    assert [unescape(cell) for cell in re.findall(r"<td.*?>(.*)</td>", rendered)][:2] == [HOSTILE, "hang"]

    failure = ElementTree.fromstring(files["junit.xml"]).find("*/*/failure")
    assert failure.get("message") == HOSTILE
    assert HOSTILE in failure.text

    (row,) = csv.DictReader(io.StringIO(files["results.csv"]))
    assert row["summary"] == row["repro"] == f"'{HOSTILE}"
    assert json.loads(files["results.json"])[0]["summary"] == HOSTILE


@pytest.mark.parametrize("log", ["```\n# out\n```", "````\n~~~\n<b>", "a\r```\r# out"])
def test_no_log_ends_its_own_fence(log):
    (token,) = MarkdownIt().parse(text.fenced(log))
    assert (token.type, token.content) == ("fence", log.replace("\r", "\n") + "\n")


@pytest.mark.parametrize(
    "log", ["# heading", "- item", "+ item", "1. item", "2) item", "---", "> quote", "x\n# y"]
)
def test_no_log_starts_a_block_of_its_own(log):
    rendered = MarkdownIt().render(text.markdown(log))
    assert unescape(rendered) == f"<p>{' '.join(log.split())}</p>\n"


@pytest.mark.parametrize("log", ["=A1", "+1", "-1+1", "@SUM(A1)", "\t=A1", " \n=A1"])
def test_no_cell_is_a_formula(log):
    assert text.cell(log) == f"'{log}"


# The page forbids scripts, so a second page frames it and looks in.
INSPECTOR = """<iframe src="report.html#attempt-3" width=%d height=800></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (query) => [...page.querySelectorAll(query)];
  const style = (query) => frames[0].getComputedStyle(page.querySelector(query));
  document.querySelector("pre").textContent = JSON.stringify({
    foreign: all("script, img, b, link, iframe").length,
    fetched: frames[0].performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    stacks: page.querySelector(".stacks").textContent,
    open: all(".attempt").map((section) => section.open),
    triangles: all("figure > svg .marks.compile path").map((path) => path.getBoundingClientRect().height),
    dashes: [style(".line.own path").strokeDasharray, style(".line.baseline path").strokeDasharray],
    page: style("body").backgroundColor,
    inks: ["body", ".note", ".badge.hit", ".badge.good", ".line.own"].map((query) => style(query).color)
      .concat(style("svg text").fill, style(".badge.bad").backgroundColor),
  });
}</script>"""


def luminance(colour):
    channels = [int(value) / 255 for value in re.findall(r"\d+", colour)[:3]]
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize(("dark", "width"), [(False, 1200), (True, 380)])
def test_the_page_is_legible_in_chromium(tmp_path, dark, width):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("Chromium is not on PATH")
    page(tmp_path, *storm(tmp_path), hostile())
    (tmp_path / "inspector.html").write_text(INSPECTOR % width)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--allow-file-access-from-files"),
        *(
            f"--user-data-dir={tmp_path / 'profile'}",
            f"--blink-settings=preferredColorScheme={int(not dark)}",
        ),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    command = [browser, *flags, "--dump-dom", (tmp_path / "inspector.html").as_uri()]
    dump = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(unescape(re.search(r"<pre>(.*?)</pre>", dump, re.DOTALL)[1]))
    assert (seen["foreign"], seen["fetched"], seen["overflow"]) == (0, 0, 0)
    assert HOSTILE in seen["stacks"]
    assert seen["open"] == [True, True, True]  # the last because the link points into it
    assert len(seen["triangles"]) == 2
    assert min(seen["triangles"]) > 5
    assert len(set(seen["dashes"])) == 2
    paper = luminance(seen["page"])
    assert (paper < 0.5) == dark
    for ink in map(luminance, seen["inks"]):
        assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= 4.5  # WCAG's level AA
