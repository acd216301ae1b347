"""A worker that dies is given with its own line and its whole cause, however the script then ends."""

import pytest

from support.attempts import attempt
from tfrepro.diagnosis import fatal_death, root_cause
from tfrepro.model import Kind
from tfrepro.supervisor.deaths import Deaths

SCRIPT = """
    import multiprocessing as mp, subprocess, sys, threading, traceback
    def load():
        raise ValueError("the shard is empty:\\n  rows: 0\\nso nothing is left to train on")
    def work():
        try:
            load()
        except ValueError as error:
            raise RuntimeError("the job failed") from error
    def run(worker): worker.start(); worker.join(); return worker
    def launch(): return subprocess.Popen([sys.executable, __file__, "work"])
    if sys.argv[1:]: work()
"""
CAUSE = ("ValueError", "the shard is empty: rows: 0 so nothing is left to train on")


@pytest.mark.parametrize(
    ("line", "is_fatal"),
    [
        ("sys.exit(max([worker.wait() for worker in [launch(), launch()]]))", True),
        ("code = launch().wait(); print('giving up', file=sys.stderr); sys.exit(code)", True),
        ("subprocess.check_call([sys.executable, __file__, 'work'])", True),
        ("assert run(mp.Process(target=work)).exitcode == 0", True),
        ("run(mp.get_context('spawn').Process(target=work)); raise RuntimeError('a worker failed')", True),
        ("run(threading.Thread(target=work)); sys.exit(2)", True),
        ("run(threading.Thread(target=work))\n    assert 0.5 > 0.9, 'low accuracy'", False),
        ("run(mp.Process(target=work))", False),
    ],
)
def test_the_line_and_the_cause_are_the_workers(tmp_path, line, is_fatal):
    done = attempt(tmp_path, SCRIPT, f"if __name__ == '__main__':\n    {line}")
    death = done.evidence.deaths[0]
    cause = root_cause(death.raised)
    assert (cause.type, cause.message, death.raised.type) == (*CAUSE, "RuntimeError")
    assert (death.raised.frames[-1].function, death.raised.frames[-1].line) == ("load", 3)
    assert (fatal_death(done.evidence) == death) == is_fatal
    assert (done.result.summary == done.result.finding(Kind.CHILD_FAILURE).line) == is_fatal


def test_a_pool_passes_its_workers_cause_on(tmp_path):
    done = attempt(tmp_path, SCRIPT, "mp.Pool(1).apply(work)")
    cause = root_cause(done.evidence.raised)
    assert (cause.type, cause.message) == CAUSE


def test_a_traceback_that_the_script_printed_earlier_is_no_childs(tmp_path):
    lines = "try: load()\nexcept ValueError: traceback.print_exc()\nsys.exit(subprocess.call(['false']))"
    assert attempt(tmp_path, SCRIPT, lines).evidence.deaths == ()


HEAD = 'Traceback (most recent call last):\n  File "job.py", line 9, in <module>\n    main()\n'
INNER = '  File "job.py", line 4, in main\n    fit()\n    ^^^^^\n'
GRAPH_ERROR = """errors_impl.InvalidArgumentError: Graph execution error:

Detected at node net/GatherV2 defined at (most recent call last):
  File "job.py", line 4, in main

indices[0] = 7 is not in [0, 5)
\t [[{{node net/GatherV2}}]] [Op:__inference_step_9]
"""


def deaths_in(*reads, ended=1):
    deaths = Deaths()
    for text in reads:
        deaths.read(text.encode())
    for _ in range(ended):
        deaths.ended(0)
    return deaths.seen()


@pytest.mark.parametrize(
    ("reads", "message"),
    [
        ([HEAD, INNER, "KeyError: a\nb", "\n", "later output\n"], "a b"),
        ([HEAD + INNER + "KeyError: a\nb\nE0000 00:00:1.0 7 agent.cc:1] shutting down\n"], "a b"),
        ([" 40%|##  | 2/5" + HEAD + INNER + "KeyError: a\r\nb\r\n"], "a b"),
        ([HEAD + INNER + HEAD + "KeyError: a\n" + INNER + "KeyError: a\n"], "a"),
        (["OSError: a\n\nThe above exception was the direct cause of the following exception:\n\n",
          HEAD + INNER + "KeyError: b\n"], "a"),
        ([HEAD + INNER + GRAPH_ERROR], "indices[0] = 7 is not in [0, 5)"),
        ([HEAD + INNER + "KeyError: " + "word\n" * 9000 + "the end\n"], "word the end"),
    ],
    ids=["in pieces", "before a log line", "after a bar", "mixed", "never raised", "graph", "long"],
)  # fmt: skip
def test_a_message_is_read_to_its_end_and_no_further(reads, message):
    [death] = deaths_in(*reads)
    cause = root_cause(death.raised)
    assert cause.message == message or (len(cause.message) > 5000 and str(cause).endswith(message))
    assert death.raised.frames[-1].line == 4


def test_the_first_to_die_comes_first_whichever_is_waited_for():
    reads = [HEAD + "KeyError: label\n", HEAD + "UnavailableError: a peer is gone\n"]
    assert [death.raised.type for death in deaths_in(*reads, ended=2)] == ["KeyError", "UnavailableError"]


def test_the_elements_of_a_tensor_do_not_push_the_reason_out():
    tensor = "<tf.Tensor: shape=(90, 2), dtype=float32, numpy=\narray([" + "[0.5, 0.5],\n" * 90 + "])>"
    [death] = deaths_in(HEAD + f"ValueError: Cannot convert ({tensor}) of this type.\n")
    assert str(root_cause(death.raised)) == "ValueError: Cannot convert (<tf.Tensor...>) of this type."
    assert root_cause(death.raised).opening == "Cannot convert (<tf.Tensor...>) of this type."


@pytest.mark.parametrize("worker", ["threading.Thread", "mp.Process"])
@pytest.mark.parametrize(("before", "after"), [(280, 0), (198, 200), (400, 100)])
def test_a_long_message_is_never_cut_inside_a_secret(tmp_path, worker, before, after):
    secret = "Zq7Kw3Jx9Vb5Hn2Tc8Rd"
    source = f"""
    def log_in(): raise ValueError("a " * {before // 2} + {secret[::-1]!r}[::-1] + " b" * {after // 2})
    run({worker}(target=log_in))
    """
    done = attempt(tmp_path, SCRIPT, source)
    stored = repr((done.evidence.deaths, done.result))
    assert secret in stored
    scrubbed = stored.replace(secret, "")
    assert secret[:4] not in scrubbed
    assert secret[-4:] not in scrubbed
