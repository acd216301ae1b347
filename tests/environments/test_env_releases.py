import datetime
import subprocess
import sys

import pytest

from support import wheels
from tfrepro.environments import DEFAULT, Release, Spec, releases
from tfrepro.model import CannotRunError, UsageError


def test_releases_are_sorted_by_version_and_only_the_real_ones(index):
    index.add("my-lib", "1.10.0", "2023-01-01")
    index.add("my-lib", "1.9.1", "2024-01-01", tag="cp312-none-any")
    index.add("my-lib", "1.9.1", "2023-06-01")
    index.add("my-lib", "2.0.0rc1")
    index.add("my-lib", "1.11.0", yanked=True)
    assert releases("My_Lib") == (
        Release("1.9.1", datetime.date(2023, 6, 1)),
        Release("1.10.0", datetime.date(2023, 1, 1)),
    )


def test_the_first_index_that_has_it_counts_and_so_do_links(index, tmp_path, monkeypatch):
    index.add("lib", "9.0")
    wheels.write(tmp_path / "folder", "lib", "2.0")
    wheels.write(tmp_path / "folder", "other", "7.0")
    (tmp_path / "page.html").write_text(
        '<a href="x/lib-3.0.tar.gz">a</a><a href="lib-4.0.zip" data-yanked>b</a>'
    )
    monkeypatch.setenv("UV_FIND_LINKS", f"{tmp_path / 'folder'},{tmp_path / 'page.html'}")
    with wheels.Index(tmp_path / "private", login="me:hunter2") as private:
        private.add("lib", "1.0")
        monkeypatch.setenv("UV_INDEX", private.url)
        assert [release.version for release in releases("lib")] == ["1.0", "2.0", "3.0"]
    with pytest.raises(CannotRunError, match="/lib/") as error:
        releases("lib")
    assert "hunter2" not in str(error.value)


def test_a_served_html_page_gives_dates_and_netrc_yields_to_the_url(index, tmp_path, monkeypatch):
    netrc = tmp_path / "netrc"
    monkeypatch.setenv("NETRC", str(netrc))
    with wheels.Index(tmp_path / "private", login="me:hunter2") as private:
        page = '<a href="lib-1.0.zip#top" data-upload-time="2024-02-03T04:05:06Z">a</a>'
        url = private.serve("links.html", page)
        for location, password in ((url, "wrong"), (url.replace("me:hunter2@", ""), "hunter2")):
            netrc.write_text(f"machine 127.0.0.1 login me password {password}\n")
            spec = Spec("", DEFAULT.form, (f"--find-links {location}",))
            assert releases("lib", spec) == (Release("1.0", datetime.date(2024, 2, 3)),)


def test_the_http_libraries_load_only_when_needed():
    code = "import sys, tfrepro.environments; print({'requests', 'pypi_simple'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(("name", "cause"), [("nunpy", " nunpy$"), ("a/b", "^'a/b'")])
def test_an_unknown_package(index, name, cause):
    with pytest.raises(UsageError, match=cause):
        releases(name)
