import pytest

from support.attempts import case_of
from tfrepro.model import Backend, Device, argument_secrets
from tfrepro.reports.bundle.scrub import Scrubber

HUB_TOKEN = "hf_" + "Ab1" * 12  # made up, and assembled so that no secret scanner reports this file


def scrubber(user="marguerite", host="lab-rig7.example.org", source=""):
    made = Scrubber()
    made.learn(users=[user], hosts=[host], homes=["/root" if user == "root" else f"/home/{user}"])
    made.learn_from_source(source)
    return made


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/home/marguerite/a.py"', 'File "~/a.py"'),
        ("/usr/lib:/nfs/home/someone/lib:/root/lib", "/usr/lib:~/lib:~/lib"),
        ("file:///home/someone/x.whl -I/root/include", "file://~/x.whl -I~/include"),
        ("/scratch/marguerite/marguerite_run by Marguerite", "/scratch/anonuser/anonuser_run by anonuser"),
        ("lab-rig7:311:311 [0] on lab-rig7.example.org", "anonhost:311:311 [0] on anonhost"),
        ("GPU-1a2b3c4d-0000-1111-2222-333344445555 GPU-00aa11bb22cc33dd", "GPU-UUID GPU-UUID"),
        ("https://ann:p@ss@example.org/simple", "https://<redacted>@example.org/simple"),
        ("https://example.org/f?sig=abcdef123&x=1", "https://example.org/f?sig=<redacted>&x=1"),
        ("https://ann:pa/ss@example.org/x", "https://<redacted>@example.org/x"),
        ("Authorization: Token abc\nnext", "Authorization: Token <redacted>\nnext"),
        ("{'authorization': 'abc def', 'n': 1}", "{'authorization': '<redacted>', 'n': 1}"),
        ('Authorization: Digest nonce="a", response="b"', "Authorization: Digest <redacted>"),
        ("password: a;b(c next", "password: <redacted> next"),
        ("Password=abc;Server=db", "Password=<redacted>;Server=db"),
        (f"https://hooks.example.org/T0/B0/{HUB_TOKEN[3:27]}", "https://hooks.example.org/T0/B0/<redacted>"),
        ("%2Fhome%2Fsomeone%2Fx %2Fdata%2Fmarguerite", "%2Fhome%2Fanonuser%2Fx %2Fdata%2Fanonuser"),
        (f"using {HUB_TOKEN}.", "using <redacted>."),
        ("Authorization: Bearer abc.def-12345", "Authorization: Bearer <redacted>"),
        ("MY_API_KEY=opensesame X=1", "MY_API_KEY=<redacted> X=1"),
        ("{'DB_PASSWORD': 'a b', 'n': 1}", "{'DB_PASSWORD': '<redacted>', 'n': 1}"),
        ("train.py --hub-token opensesame --fast", "train.py --hub-token <redacted> --fast"),
        ("['--token', 'opensesame']", "['--token', '<redacted>']"),
        ("-----BEGIN RSA PRIVATE KEY-----\nAAAA\n-----END RSA PRIVATE KEY----- x", "<redacted> x"),
    ],
)
def test_private_text_is_removed(text, expected):
    assert scrubber().text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "the token embedding has max_tokens=1000000, pad_token='padding'",
        "https://example.org:8080/repo@v1 http://[::1]:80/a@b",
        "'Authorization: Bearer ' + token, 'Authorization': 'Bearer {token}'",
        "Grappler pass: layout_optimizer",
        "https://example.org/home/page /rootfs/x /opt/root/lib",
        "/job:localhost/replica:0/task:0/device:GPU:0",
    ],
)
def test_innocent_text_is_kept(text):
    assert scrubber().text(text) == text


CODE = """\
import tensorflow as tf
root, user, vm, gpu = "root", {"user": 1}, "vm", tf.config.list_physical_devices("gpu")
model.compile(optimizer="adam", key="learning_rate")
with tf.device("/gpu:0"):  # tf.function on the gpu, from the root
    print(f"token={user}", "password: ", root@vm, '''a "b" ''', "tf.data", "user_id")
"""


@pytest.mark.parametrize("user", ["root", "tf", "user", "adam", "compile"])
@pytest.mark.parametrize("host", ["vm", "gpu"])
def test_an_ordinary_name_goes_only_where_it_is_a_name(user, host):
    made = scrubber(user, host, CODE)
    assert made.source(CODE) == CODE
    assert made.text(f"{user}@{host}:/home/{user}") == "anonuser@anonhost:~"
    assert made.text(f"USER={user} hostname: {host}") == "USER=anonuser hostname: anonhost"
    assert made.text(f"/scratch/{user}/x events.out.tfevents.17.{host}.5") == (
        "/scratch/anonuser/x events.out.tfevents.17.anonhost.5"
    )


def test_source_loses_its_secrets_and_still_runs():
    source = f'''\
import os
# Written by marguerite; token={HUB_TOKEN}
settings = {{"api_key": "first-secret", "é": "/home/marguerite/data"}}
def connect(password="pw1", *, token: str = "second-secret"):
    return password, token
marguerite_value = os.getenv("NO_SUCH_TOKEN", "third-secret")
again = f"""{{marguerite_value}} third-secret""", b"https://a:fourth-secret@example.org"
'''
    scrubbed = scrubber(source=source).source(source)
    assert not [word for word in ("marguerite", HUB_TOKEN, "-secret", "pw1") if word in scrubbed]
    names = {}
    exec(scrubbed, names)
    assert names["settings"] == {"api_key": "<redacted>", "é": "~/data"}
    assert names["connect"]() == ("<redacted>", "<redacted>")


def test_secrets_are_found_however_the_source_spells_them():
    source = f"""\
SECRET = b"hidden-\\xffbytes"
USER, PASSWORD = "bob", "hidden-in-a-tuple"
API_KEY = ("hidden-"  # in two
           "halves")
anything = "{HUB_TOKEN[:9]}" "{HUB_TOKEN[9:]}"
headers = {{"Authorization": "hidden-header"}}
"""
    made, names = scrubber(source=source), {}
    exec(made.source(source), names)
    assert (names["USER"], names["SECRET"]) == ("bob", b"<redacted>")
    assert {names["PASSWORD"], names["API_KEY"], names["anything"], *names["headers"].values()} == {
        "<redacted>"
    }
    assert made.text(repr(b"hidden-\xffbytes")) == "b'<redacted>'"


def test_source_that_does_not_tokenize_is_still_scrubbed():
    assert scrubber().source('x = ("""/home/marguerite/a') == 'x = ("""~/a'


def test_a_secret_is_removed_where_a_line_was_cut_inside_it():
    made = scrubber()
    made.learn(values=argument_secrets(["--epochs", "100000", "--token", "a-long-secret-value"]))
    assert made.text("100000 a-long-secret-value a-long-secr...") == "100000 <redacted> <redacted>..."


def test_a_record_keeps_its_structure():
    gpu = Device(Backend.CUDA, 0, "A100", uuid="GPU-1a2b3c4d-0000-1111-2222-333344445555")
    case = scrubber("cuda", "name").value(case_of(device=gpu, args=("/home/cuda/x",)))
    assert case.device == Device(Backend.CUDA, 0, "A100", uuid="GPU-UUID")
    assert case.device.backend is Backend.CUDA
    assert case.workload.args == ("~/x",)
