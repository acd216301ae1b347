import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrepro import catalog
from tfrepro.model import Size, UsageError

GOOD = """\
# /// script
# dependencies = ["numpy>=1"]
# [tool.tfrepro]
# title = "A test"
# symptom = { summary = "It hangs", outcomes = ["hang"] }
# sizes = { reported = { batch = 64, rate = 1 } }
# memory = { reported = "2GiB" }
# variants.big = { variables = { A = "1" } }
# variants.small = { control = true, params = { batch = 1 } }
# ///
raise SystemExit("reading a header must not run the file")
def run(step, batch=4, rate=0.5, *, fast=False): pass
"""


def read(folder, text, encoding="utf-8"):
    path = folder / "sample.py"
    path.write_bytes(text.encode(encoding))
    return catalog.read_script(path)


def workloads(folder, variables=None, **choices):
    return [
        entry.changed({}, variables or {})
        for entry in catalog.resolve([read(folder, GOOD)], catalog.Choices(**choices))
    ]


def test_parameters_layer_from_defaults_to_size_to_variant_to_user(tmp_path):
    big, small = workloads(tmp_path, size=Size.REPORTED, params={"fast": "yes", "rate": "0.25"})
    assert big.params == {"batch": 64, "rate": 0.25, "fast": True}
    assert (big.memory_bytes, big.variables, big.against) == (2 << 30, {"A": "1"}, "small")
    assert (small.params["batch"], small.control) == (1, True)


def test_a_control_whose_own_setting_is_overridden_is_no_control(tmp_path):
    assert [w.control for w in workloads(tmp_path, params={"batch": "9"})] == [False, False]


def test_a_control_stays_one_under_overrides_that_do_not_set_it_apart():
    choices = catalog.Choices(params={"steps": "5"})
    scripts = catalog.find(["unet_merge", "center_pillar"])
    changed = [
        entry.changed({}, {"TF_ENABLE_ONEDNN_OPTS": "0"}) for entry in catalog.resolve(scripts, choices)
    ]
    controls = [workload.variant for workload in changed if workload.control]
    assert controls == ["no_merge", "two_levels", "xla_off"]


def test_the_key_follows_everything_that_makes_a_workload(tmp_path):
    changes = [{}, {"params": {"batch": "5"}}, {"variables": {"B": "1"}}, {"memory_bytes": 1 << 30}]
    assert len({workloads(tmp_path, **change)[0].key for change in changes}) == len(changes)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (GOOD.replace("\n", "\r\n"), "utf-8-sig"),
        ("#!/usr/bin/env python\n" + GOOD.replace("\n", " \n"), "utf-8"),
    ],
)
def test_a_header_reads_the_same_as_editors_save_it(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding).report == read(tmp_path, GOOD).report


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("# ///\nraise", "raise", "# ///"),
        ('"A test"', '"A test', "line 4"),
        ('# title = "A test"\n', "", "title"),
        ("# memory", "# memroy", "memroy"),
        ("outcomes", "outcome", "'outcome'"),
        ('["hang"]', '["hung"]', "hung"),
        ('["hang"]', '["ok"]', "`findings`"),
        ("outcomes =", 'match = "(", outcomes =', "match"),
        ("batch = 64", "bacth = 64", "'bacth'"),
        ("batch = 64", 'batch = "64"', "batch"),
        ("2GiB", "2", "'2'"),
        ("numpy>=1", "numpy=>1", "Expected"),
        ("{ variables", '{ against = "big", variables', "big"),
        ("def run", "def main", "run("),
        ("batch=4", "batch", "'batch'"),
        ("rate=0.5", "rate=abs(1)", "literal"),
        ("pass", "(", "Python"),
    ],
)
def test_a_broken_header_gets_one_line_with_the_cause(tmp_path, old, new, cause):
    with pytest.raises(UsageError) as error:
        read(tmp_path, GOOD.replace(old, new))
    assert cause in str(error.value)
    assert "sample.py" in str(error.value)
    assert "\n" not in str(error.value)


@given(start=st.integers(0, len(GOOD)), length=st.integers(0, 12), insert=st.text(max_size=6))
def test_no_edit_gets_past_the_reader_as_a_crash(tmp_path_factory, start, length, insert):
    with contextlib.suppress(UsageError):
        assert read(tmp_path_factory.getbasetemp(), GOOD[:start] + insert + GOOD[start + length :]).sha256


@pytest.mark.parametrize(
    ("text", "amount"), [("2GiB", 2 << 30), ("2g", 2 << 30), ("1.5 Gi", 3 << 29), ("500MB", 500_000_000)]
)
def test_amounts_of_memory(text, amount):
    assert catalog.parse_memory(text) == amount


@given(st.text() | st.from_regex(r"-?\d{0,30}\.?\d? ?[kMGx]?i?B?", fullmatch=True))
def test_any_amount_is_at_least_a_mebibyte_or_refused(text):
    with contextlib.suppress(UsageError):
        assert catalog.parse_memory(text) >= 1 << 20


def test_every_built_in_repro_has_a_control_a_source_and_both_sizes():
    scripts = catalog.builtin()
    assert len(scripts) >= 5
    for script in scripts:
        assert any(variant.control for variant in script.report.variants)
        assert script.report.source.startswith("https://")
        assert script.report.sizes[Size.REPORTED]
        assert "import tfrepro" not in script.path.read_text()


def test_two_files_of_one_name_stay_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "train.py").touch()
    assert [s.name for s in catalog.find(["a/train.py", "b/train.py", "./a/train.py"])] == [
        "a/train",
        "b/train",
    ]
