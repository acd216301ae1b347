import datetime
import re
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from support import wheels
from tfrepro.environments import DEFAULT, REPORTED, parse, parse_date, parse_with, pin
from tfrepro.model import CannotRunError, UsageError


@pytest.mark.parametrize(
    ("text", "label", "lines"),
    [
        ("2.19.1", "2.19.1", ["tensorflow==2.19.1"]),
        (" v2.19.1 ", "2.19.1", ["tensorflow==2.19.1"]),
        ("2.19", "2.19", ["tensorflow==2.19.*"]),
        ("2.19.x", "2.19", ["tensorflow==2.19.*"]),
        ("2.20.0rc0", "2.20.0rc0", ["tensorflow==2.20.0rc0"]),
        ("tf-nightly", "tf-nightly", ["tf-nightly"]),
        ("keras==3.15.1", "keras==3.15.1", ["keras==3.15.1"]),
        ("2.19.1 keras==3.10.0", "2.19.1 keras==3.10.0", ["tensorflow==2.19.1", "keras==3.10.0"]),
        ("TensorFlow == 2.19.1,keras >= 3, < 4", "2.19.1 keras<4,>=3", ["tensorflow==2.19.1", "keras<4,>=3"]),
        ("tensorflow[and-cuda] numpy", "tensorflow[and-cuda] numpy", ["tensorflow[and-cuda]", "numpy"]),
    ],
)
def test_versions_and_lists(text, label, lines):
    spec = parse(text)
    assert (spec.label, list(spec.lines)) == (label, lines)


def test_keywords():
    assert (parse("default"), parse("reported")) == (DEFAULT, REPORTED)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (",", "^, "),
        ("defualt", "^defualt "),
        ("requirements.txt", "^requirements.txt "),
        ("./venv/bin/python", "^./venv/bin/python "),
        (".venv", "^.venv "),
        ("tensorflow=2.19.1", "'tensorflow=2.19.1'.*=="),
        ("keras 3.10.0", " 3.10.0 .*=="),
        ("tensorflow==", "^'==?'|^'tensorflow=='"),
        ("2.19.1 --upgrade", "^'--upgrade'"),
        (".", "bin/python"),
    ],
)
def test_bad_input_names_its_cause(text, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=cause):
        parse(text)


space = st.sampled_from(["", " ", "  "])
versions = st.lists(st.integers(0, 30), min_size=2, max_size=3).map(lambda parts: ".".join(map(str, parts)))
clauses = st.tuples(space, st.sampled_from(["==", ">=", "<", "!=", "~="]), space, versions).map("".join)
typed = st.tuples(
    st.sampled_from(["tensorflow", "keras", "keras-cv", "h5py", "zope.interface", "android", "orjson"]),
    st.sampled_from(["", "[a]", " [a, b-c]"]),
    st.lists(clauses, min_size=1, max_size=3).map(",".join),
    st.sampled_from(
        ["", "; python_version < '3.12'", ' ; (os_name == "a b" or os_name != "") and "x" in os_name']
    ),
).map("".join)


@given(st.lists(typed, min_size=1, max_size=5), st.sampled_from([" ", ",", ", ", "\t", "\n"]))
def test_a_list_splits_where_it_was_joined(texts, separator):
    spec = parse(separator.join(texts))
    assert [Requirement(line) for line in spec.lines] == [Requirement(text) for text in texts]
    assert len(spec.label) <= 32


@given(st.text() | st.text("tf2.19=<>,;@[]/~ -*'\0") | st.lists(typed | st.text(max_size=3)).map(" ".join))
@example("~\0")
def test_any_text_is_a_spec_or_a_usage_error(text):
    for read in (parse, parse_with):
        try:
            result = read(text)
        except UsageError as error:
            result = str(error)
        assert result


def test_long_labels_stay_distinct():
    one, other = (parse(f"tensorflow==2.19.1 keras==3.10.0 protobuf==5.0 numpy==2.{n}") for n in (0, 1))
    assert one.label != other.label


def test_credentials_stay_out_of_labels_and_errors():
    spec = parse("a @ https://me:hunter2@host.invalid/a-1-py3-none-any.whl?token=hunter2")
    assert "hunter2" not in repr(spec)
    with pytest.raises(UsageError) as error:
        parse("a@@https://me:hunter2@host.invalid/ b=1")
    assert "hunter2" not in str(error.value)


def test_a_venv_keeps_its_own_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    python = tmp_path / "my venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.symlink_to(sys.executable)
    (tmp_path / "my venv" / "pyvenv.cfg").touch()
    for text in ("my venv", "./my venv/", "my venv/bin/python"):
        assert (parse(text).label, parse(text).python) == ("my venv", str(python))


TEXT = "# Café\ntensorflow==2.19.1  # pinned\n\nKeras >= 3 , \\\n  <4\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_however_it_was_saved(tmp_path, encoding, newline):
    file = tmp_path / "requirements.txt"
    file.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    file.chmod(0o755)
    assert parse(str(file)).lines == parse_with(str(file)) == ("tensorflow==2.19.1", "keras<4,>=3")


def test_a_file_with_includes_options_and_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "t")
    monkeypatch.setenv("EMPTY", "")
    wheel = wheels.write(tmp_path / "my wheels", "tensorflow", "2.19.1")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "pyproject.toml").touch()
    (tmp_path / "base.txt").write_text(
        "six==1.0 \\\n    --hash=sha256:aa \\\n    --hash=sha256:bb\n  # via x\n"
    )
    (tmp_path / "bounds.txt").write_text("numpy<2\n")
    (tmp_path / "all.txt").write_text(
        "${EMPTY}\n-rbase.txt\n--constraint=bounds.txt\n-f 'my wheels'\n-i https://${TOKEN}@host.invalid/s\n"
        f"--prefer-binary\n.\\my wheels\\{wheel.name}\n-e ./lib[fast]\n"
    )
    assert parse(str(tmp_path / "all.txt")).lines == (
        "six==1.0 --hash=sha256:aa --hash=sha256:bb",
        "--constraint numpy<2",
        f"--find-links {wheel.parent.as_uri()}",
        "--index-url https://t@host.invalid/s",
        f"tensorflow @ {wheel.as_uri()}",
        f"-e {(tmp_path / 'lib').as_uri()}[fast]",
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing\n", r"r\.txt [^,]*$"),
        ("numpy\n-r r.txt\n", r"line 2: .*r\.txt"),
        ("numpy\n\n-r gone.txt\n", "line 3: gone.txt"),
        ("numpy=1.26.4=py311h08b1b3b_0\n", "line 1: .*=="),
        ("Package    Version\n", "line 1: 'Package"),
        ("-r\n", "line 1: --requirement"),
        ("-e six\n", "line 1: six "),
        ("six --config-settings a=b\n", "line 1: .*--config-settings"),
        ("--frobnicate\n", "line 1: .*--frobnicate"),
        ("six @ file:///croot/six_1/work\n", "pip list --format=freeze"),
        ("PK\3\4\0\0\0", "interpreter"),
    ],
)
def test_a_bad_file_names_the_line(tmp_path, text, cause):
    (tmp_path / "r.txt").write_text(text)
    with pytest.raises(UsageError, match=cause):
        parse(str(tmp_path / "r.txt"))


@pytest.mark.parametrize(
    ("line", "lines"),
    [
        ("./proj ; os_name != 'x'", ["-e {}/proj ; os_name != 'x'"]),
        ("proj/;os_name!='x'", ["-e {}/proj ; os_name!='x'"]),
        ("-e ./proj[a]; os_name != 'x'", ["-e {}/proj[a] ; os_name != 'x'"]),
        ("-e proj", ["-e {}/proj"]),
        ("-e file:proj#egg=proj[a]", ["-e {}/proj[a]"]),
        ("-e .#egg=proj&subdirectory=proj", ["-e {}/proj"]),
        ("proj[a] @ ./proj", ["-e {}/proj[a]"]),
        ("proj @ {}/proj ; python_version < '3.9'", ["-e {}/proj ; python_version < '3.9'"]),
        ("proj @ file://${{PROJECT_ROOT}}/proj", ["-e {}/proj"]),
        ("./gone ; os_name == 'x'", []),
        ("six @ file:///C:/six.whl ; os_name == 'x'", []),
        (
            "a@2/six-1-py3-none-any.whl ; os_name != 'x'",
            ['six @ {}/a%402/six-1-py3-none-any.whl ; os_name != "x"'],
        ),
        ("six @ a@2/six-1-py3-none-any.whl#sha256=0", ["six @ {}/a%402/six-1-py3-none-any.whl#sha256=0"]),
        ("./six-1.tar.gz[a] --hash sha256:0", ["{}/six-1.tar.gz[a] --hash=sha256:0"]),
        (
            "https://h.invalid/six-1-py3-none-any.whl[a]",
            ["six[a] @ https://h.invalid/six-1-py3-none-any.whl"],
        ),
        (
            "-e git+ssh://h.invalid/a@b#egg=a; os_name != 'x'",
            ["git+ssh://h.invalid/a@b#egg=a ; os_name != 'x'"],
        ),
        ("--no-index -f proj --pre", ["--no-index", "--find-links {}/proj", "--pre"]),
        ("-i proj", ["--index-url {}/proj"]),
        ("--no-binary=a,b", ["--no-binary a", "--no-binary b"]),
        ("-c {}/c.txt", ["--constraint six<2"]),
    ],
)
def test_lines_that_uv_or_pip_accept(tmp_path, line, lines):
    for name in ("proj/setup.py", "a@2/six-1-py3-none-any.whl", "six-1.tar.gz", "c.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("six<2")
    line, expected = line.format(tmp_path.as_uri()), tuple(each.format(tmp_path.as_uri()) for each in lines)
    (tmp_path / "r.txt").write_text(line)
    assert parse_with("r.txt", tmp_path) == expected
    if not re.search(r"^-|\$|--hash", line):  # those are for files only
        assert parse_with(f"{line} numpy", tmp_path) == (*expected, "numpy")


def test_a_file_includes_others_by_url(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    file = tmp_path / "r.txt"
    with wheels.Index(tmp_path, login="me:hunter2") as server:
        server.serve("bounds.txt", "numpy<2")
        url = server.serve("base.txt", "tensorflow-cpu==2.19.1\n-c bounds.txt")
        file.write_text(f"-r {url}")
        assert parse(str(file)).lines == ("tensorflow-cpu==2.19.1", "--constraint numpy<2")
        file.write_text(f"-r {url}.gone?token=hunter2")
        with pytest.raises(UsageError, match=r"line 1: .*base.txt.gone ") as missing:
            parse(str(file))
    with pytest.raises(CannotRunError, match=r"base\.txt") as unreachable:
        parse(str(file))
    assert "hunter2" not in f"{missing.value} {unreachable.value}"


def test_with_takes_any_name_but_no_missing_file():
    assert parse_with("pandas") == ("pandas",)
    with pytest.raises(UsageError, match="extra-requirements"):
        parse_with("extra-requirements.txt")


def test_a_suffix_means_the_same_in_any_case(tmp_path):
    for name in ("six-1-py3-none-any.WHL", "six-1.TAR.GZ", "env.YML"):
        (tmp_path / name).write_text("six")
    (tmp_path / "R.TXT").write_text("#!comment\nnumpy<2")
    (tmp_path / "R.TXT").chmod(0o755)
    (tmp_path / "pyproject.TOML").write_text("[project]\ndependencies = ['numpy<2']")
    assert parse("R.TXT", tmp_path).lines == parse("pyproject.TOML", tmp_path).lines == ("numpy<2",)
    assert parse_with("six-1-py3-none-any.WHL", tmp_path) == (
        f"six @ {tmp_path.as_uri()}/six-1-py3-none-any.WHL",
    )
    assert parse("six-1.TAR.GZ", tmp_path).lines == (f"{tmp_path.as_uri()}/six-1.TAR.GZ",)
    for name in ("env.YML", "absent.TXT"):
        with pytest.raises(UsageError, match=name):
            parse_with(name, tmp_path)


def test_dates():
    assert parse_date("2024-04-01") == datetime.date(2024, 4, 1)
    with pytest.raises(UsageError, match="YYYY-MM-DD"):
        parse_date("01/04/2024")
    with pytest.raises(UsageError, match="2999-01-01"):
        parse_date("2999-01-01")


def test_pin_replaces_one_package_and_keeps_its_extras():
    spec = pin("TensorFlow", "2.18.0", parse("tensorflow[and-cuda]==2.22.0 keras==3.15.1"))
    assert (spec.label, spec.lines) == ("2.18.0", ("tensorflow[and-cuda]==2.18.0", "keras==3.15.1"))
    with pytest.raises(UsageError, match="pip freeze"):
        pin("keras", "3.0.0", parse(sys.executable))
    with pytest.raises(UsageError, match="keras==three"):
        pin("keras", "three")


def test_relative_paths_start_from_base_and_keep_their_labels(tmp_path, monkeypatch):
    base = tmp_path / "began here"
    wheel = wheels.write(base / "dist", "tensorflow", "2.19.1")
    (base / "bin").mkdir()
    (base / "bin" / "python").symlink_to(sys.executable)
    (base / "pyvenv.cfg").touch()
    (base / "pins.txt").write_text("numpy<2\n")
    (base / "dist" / "r.txt").write_text("-r pins.txt\n-f dist\n")
    places = [".", "bin/python", "dist/r.txt", f"dist/{wheel.name}", f"keras==3.0 dist/{wheel.name}"]
    monkeypatch.chdir(base)
    expected = [parse(text) for text in places], [parse_with(text) for text in places[2:]]
    monkeypatch.chdir(tmp_path)
    specs = [parse(text, base) for text in places]
    assert (specs, [parse_with(text, base) for text in places[2:]]) == expected
    assert [spec.label for spec in specs[:3]] == ["began here", "began here", "dist/r.txt"]
    with pytest.raises(UsageError, match=r"pins\.txt"):
        parse("began here/pins.txt", base)
