"""The ordinary ways to write a secret, and the ordinary names that only resemble one."""

import ast
import zipfile

import pytest

from tfrepro.model import redact_arguments
from tfrepro.reports.bundle.scrub import Scrubber

FAKE = "FAKEaaaa1111"


def scrubbed(source):
    scrubber = Scrubber()
    scrubber.learn_from_source(source)
    return scrubber.source(source)


SECRET_SOURCES = """
API_KEY_PROD = "@"
apiKeyForStaging = "@"
OPENAI_KEY_2 = "@"
WEATHER_KEY = "@"
TOKEN_GITHUB = "@"
password_of_bob = "@"
API_KEYS = ["@", "FAKEsecond"]
HF_TOKENS = {"a": "@", "b": ["FAKEsecond2"]}
secrets = {"weather": "@", "region": "eu-west-1"}
token = os.getenv("T") or "@"
token = os.environ.get("T", "@").strip()
token = given if given else "@"
token = f"@"
secret = SecretStr("@")
secret = "FAKE" + "aaaa" + "1111"
self.db_pass = "@"
dbpass = "FAKEword"
user, pw = "bob", "@"
get(url, auth=("bob", "FAKEword"))
get(url, auth=HTTPBasicAuth("bob", "@"))
a, b = "bob", "FAKEword"; get(url, auth=(a, b))
connect(pwd="FAKEword")
smtp.login("bob", "@")
wandb.login(key="FAKEword")
archive.setpassword(b"@")
parser.add_argument("-p", "--db-pass", default="@")
run(["tool", "--password", "@"])
headers = [("X-Api-Key", "@")]
assert args.token == "@"
def get_token(): return "@"
conn = "Server=db;Uid=bob;Pwd=@;"
conn = "Driver={SQL};PWD={FAKE;word};"
conn = f"host={host} password=@ dbname=x"
conn = "AccountName=a;AccountKey=@+/==;EndpointSuffix=x"
conn = "jdbc:oracle:thin:bob/FAKEword\\x40db:1521"
conn = "bob:FAKEword\\x40tcp(db:3306)/x"
system("curl -u bob:@ localhost; mysql -u bob -p@")
config = '{"client_secret_prod": "@"}'
print("\\x1b[1mapi_key\\x1b[0m: \\x1b[32m" + "FAKE" + "aaaa1111\\x1b[0m")
print(f"pwd=@ {connect(pwd=word)}")
pass  # API_KEYS = ["@", "FAKEsecond"], auth=("bob", "FAKEword")
"""


@pytest.mark.parametrize("source", SECRET_SOURCES.replace("@", FAKE).strip().splitlines())
def test_a_secret_leaves_the_source(source):
    clean = scrubbed(source)
    assert ("FAKE" in clean, "1111" in clean, "<redacted>" in clean) == (False, False, True)
    assert ast.parse(clean).body


def test_a_secret_passed_by_position_leaves_the_source():
    source = f'def connect(host, password):\n    pass\nconnect("db", "{FAKE}")\n'
    assert scrubbed(source) == source.replace(FAKE, "<redacted>")


ORDINARY_SOURCES = """
generate(max_tokens="1000000", eos_token="</s>", stop_token="STOPWORD", num_passes="1000000")
sort_key, cache_key, key = "val_loss", "resnet50v2", "EfficientNetV2B0"
tokens = ["tensorflow", "keras3x"]; special_tokens = ["[PAD]", "padding"]; keys = ["conv2d_1", "images"]
tokenizer, token_pattern, token_embedding = "sentencepiece", "[a-z]+", "glove6B"
forward_pass, low_pass, bypass, passes = "compiled", "butterworth", "layer12", ["remapper", "constfold"]
pwd, author, file_pat, monkey = "/data/run1", "someone", "train-*.tfrecord", "capuchin"
API_KEY_ENV, password_file, secret_name = "MY_API_KEY", "passwords.txt", "training"
token = os.getenv("HUB_ACCESS"); password = getpass("Password"); secret = open("secret.txt").read()
credentials = {"user": "trainer", "host": "localhost", "type": "service_account"}
PASSWORD_KEY, _SESSION_MASTER_KEY = "password", "session_master"
columns = ("token", "label_id"); auth = "default"
print("conv_pw_1: 0.52341 ph=16 pw=16 keys: images pass: layout_optimizer api_tokens=1234567")
print(f"password={password} pwd=%s" % word, "-" + "=" * 10 + "-")
"""


@pytest.mark.parametrize("source", ORDINARY_SOURCES.strip().splitlines())
def test_what_only_resembles_a_secret_stays(source):
    assert scrubbed(source) == source


@pytest.mark.parametrize(
    "arguments",
    [
        "--db-pass @",
        "--warehouse-pass=@",
        "-password @ --epochs 3",
        "--api-key-prod @",
        "--db.pwd @",
        "db.password=@",
        "--dsn Server=db;Pwd=@;Port=1",
        '--config {"token":"@"}',
        "--set=hub_token=@",
    ],
)
def test_only_the_secret_leaves_the_arguments(arguments):
    given, public = (tuple(arguments.replace("@", word).split()) for word in ("FAKEword", "<redacted>"))
    assert (redact_arguments(given), redact_arguments(public)) == (public, public)


def test_ordinary_arguments_stay():
    given = """
        --max-tokens 1000000 --max_token 1000000 --eos-token ENDOFTEXT --num-passes 3 --sort-key val_loss
        --pass 2 --pass forward --no-auth train.csv --ask-password data.csv --token-file token.txt
        --password --verbose --tokenizer wordpiece --key features
    """.split()  # noqa: SIM905
    assert list(redact_arguments(tuple(given))) == given


@pytest.mark.timeout(60)
def test_a_long_line_without_spaces_takes_no_age():
    assert Scrubber().text("key=" * 30_000 + " " + "pwd=" * 100_000) == "key=" * 30_000 + " pwd=<redacted>"


def bundled(tfrepro, cli, source, *args):
    tfrepro.run(cli.write("s.py", source), "--", *args)
    result = tfrepro.bundle()
    assert result.code == 0, result.text
    with zipfile.ZipFile("b.zip") as archive:
        zipped = {name: archive.read(name).decode() for name in archive.namelist()}
    return result.files | zipped


def test_no_file_of_a_verified_bundle_has_them(tfrepro, cli):
    source = r"""
        import sys
        API_KEYS = ["FAKEbbbb2222"]
        print(API_KEYS[0], sys.argv)
        raise ValueError("\033[1msecret\033[0m: \033[31m" + "FAKE" + "cccc3333\033[0m")
    """
    files = bundled(tfrepro, cli, source, "--db-pass", FAKE, "--max-tokens", "1000000")
    assert [name for name, text in files.items() if "FAKE" in text or "cccc" in text] == []
    assert '["--db-pass", "<redacted>", "--max-tokens", "1000000"]' in files["repro.py"]


def test_nor_an_unnamed_copy_of_an_argument_that_was_never_stored(tfrepro, cli):
    cli.write("helper.py", f'# é\nKNOWN = ["{FAKE}"]')
    source = f"#!/usr/bin/python\nimport sys, helper\nassert sys.argv[2] in helper.KNOWN  # {FAKE}\n1 / 0"
    files = bundled(tfrepro, cli, source, "--db-pass", FAKE)
    assert files["helper.py"] == '# é\nKNOWN = ["<redacted>"]'
    assert [name for name, text in files.items() if "FAKE" in text] == []


def test_nor_that_of_a_script_with_a_syntax_error(tfrepro, cli):
    tfrepro.run(cli.write("s.py", f'token = given or "{FAKE}"\nf(pwd="FAKEword",\n  a=1)\nprint "hello"\n'))
    files = tfrepro.bundle("--no-verify").files
    assert 'f(pwd="<redacted>",' in files["repro.py"]
    assert [name for name, text in files.items() if "FAKE" in text] == []
