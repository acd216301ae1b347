"""Passwords in the XML, INI, YAML and TOML files that a bundle includes."""

import configparser
import json
import tomllib
from xml.etree import ElementTree

import pytest

from tfrepro.reports.bundle.scrub import Scrubber

XML = """<?xml version="1.0"?>
<settings xmlns:db="urn:db">
  <password>FAKE one</password>
  <db:Password encrypted="no">
    FAKEtwo
  </db:Password>
  <apiKey><![CDATA[FAKEthree]]></apiKey>
  <add key="DbPassword" value="FAKEfour"/>
  <add value='FAKEfive' name='client_secret'/>
  <entry key="password">FAKE</entry>
  <property><name>fs.s3a.secret.key</name> <value>FAKEseven</value></property>
  <server password="FAKEeight" host="db"/>
  <max_tokens>1000000</max_tokens><sort_key>val_loss</sort_key>
</settings>
"""
INI = """[db]
password = FAKE horse FAKE staple
admin password: FAKEtwo
db.passwd =
    FAKEthree
    FAKEfour
epochs = 3
"""
YAML = """db:
  password: @
  root_password: &shared "@"  # both use it
  other_password: *shared
  passphrase: |
    @

    @
  api_key: >-
    @
  client_secret:
    @
  host: localhost
passwords:
- @
- '@'
secrets:
  weather: @
  region: eu-west-1
password_policy:
  min_length: 8
env:
  - name: DB_PASSWORD
    value: @
  - name: EPOCHS
    value: "100000"
tokens:
  - tensorflow
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_yaml_loses_only_its_secrets(newline):
    text = YAML.replace("\n", newline)
    assert Scrubber().settings(text.replace("@", "FAKEword7")) == text.replace("@", "<redacted>")


def test_xml_stays_well_formed():
    clean = Scrubber().settings(XML)
    root = ElementTree.fromstring(clean)
    assert "FAKE" not in clean
    assert [root.findtext(tag) for tag in ("password", "max_tokens", "sort_key")] == [
        "<redacted>",
        "1000000",
        "val_loss",
    ]
    assert root.find("server").attrib == {"password": "<redacted>", "host": "db"}


@pytest.mark.parametrize("text", [INI, INI.replace("\n", "\r"), INI.replace(" =", "\xa0=")])
def test_an_ini_value_goes_whole(text):
    parser = configparser.ConfigParser()
    parser.read_string(Scrubber().settings(text).replace("\r", "\n"))
    assert {name: value.split() for name, value in parser["db"].items()} == {
        "password": ["<redacted>"],
        "admin password": ["<redacted>"],
        "db.passwd": ["<redacted>", "<redacted>"],
        "epochs": ["3"],
    }


def test_so_does_a_json_value_with_escapes():
    clean = Scrubber().settings(json.dumps({"db": {"password": 'FAKE\t"FAKE" é'}, "epochs": 3}))
    assert json.loads(clean) == {"db": {"password": "<redacted>"}, "epochs": 3}


def test_so_does_a_toml_block():
    clean = Scrubber().settings('password = """\nFAKE one\n"""\nepochs = 3\n')
    assert tomllib.loads(clean) == {"password": "<redacted>\n", "epochs": 3}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_keeps_its_encoding_and_what_was_printed_of_it_goes_too(tfrepro, cli, encoding):
    text = "password = FAKE horse staple\ncity = Orléans\n"
    (cli.folder / "db.ini").write_text(text, encoding)
    source = f"raise ValueError(open('db.ini', encoding={encoding!r}).readline().partition('= ')[2])"
    tfrepro.run(cli.write("s.py", source))
    assert tfrepro.call("bundle", "out", "--include", "db.ini", "--out", "b").code == 0
    assert (cli.folder / "b/db.ini").read_text(encoding) == text.replace("FAKE horse staple", "<redacted>")
    files = [path for name in ("out", "b") for path in (cli.folder / name).rglob("*") if path.is_file()]
    assert [path for path in files if b"staple" in path.read_bytes()] == []
