"""A damaged file, a loss that is not finite, and a set-up error before a failed launch."""

import pytest
from log_fixtures import TEXT, kinds

from support.attempts import case_of
from tfrepro.diagnosis import diagnose
from tfrepro.diagnosis.logs import merge, scan_text
from tfrepro.model import Evidence, Kind, Step, Timeline


@pytest.mark.parametrize(
    "line",
    [
        "\x1b[1m8/8\x1b[0m \x1b[32m━━━━━━\x1b[0m \x1b[1m0s\x1b[0m 4ms/step - accuracy: 0.5 - loss: nan",
        "\b\b\b\r 3/8 [====>....] - ETA: 0s - loss: nan - mae: nan\b\b\b",
        "8/8 - 0s - 4ms/step - loss: nan",
        "8/8 - 1s - loss: 0.31 - val_loss: nan - 1s/epoch - 4ms/step",
        "8/8 - 0s - box_loss: nan - class_loss: 0.2",
        " - 3s - loss: nan - acc: 0.1",
        "     12/Unknown - 1s 5ms/step - loss: -inf",
        "Training:  40%|████      | 40/100 [00:04<00:06,  9.91it/s, loss=nan, lr=0.1]",
        "40it [00:04,  9.91it/s, train_loss=nan]",
        "loss: nan:  40%|████      | 40/100 [00:04<00:06,  9.91it/s]",
        "Epoch 3, Loss: nan, Accuracy: 9.87",
        "step 20 loss nan",
        "Step 20, Minibatch Loss= nan",
        "step 20 value_loss=nan",
        "step 20 train/loss: nan",
        "epoch 2 val_acc 0.9 loss nan",
        "epoch 2 loss nan best loss 0.4",
        "epoch 2 val loss nan train loss nan",
        "epoch 2 took 0.5s loss: nan",
        "epoch 2 best loss: 0.4, mean train loss: inf",
        "epoch 2 output_1_loss: nan",
        "[worker 1] iter=300 d_loss =    NaN",
        "INFO:tensorflow:loss = nan, step = 101 (0.2 sec)",
    ],
)
def test_a_progress_line_with_a_nan(line):
    assert kinds(scan_text(line)) == ["nan_loss"]


@pytest.mark.parametrize(
    "line",
    [
        "8/8 - 0s - 4ms/step - loss: 0.2 - f1: nan",
        "8/8 - 0s - 4ms/step - loss: 0.2 - nan_count: 0",
        "Epoch 1: val_loss improved from inf to 0.52, saving model",
        "epoch 0, loss: 2.3, best_loss: inf, best loss: inf, val_loss: nan",
        "Epoch 1 loss 0.4 lowest loss: inf",
        "Epoch 1 loss 0.4 (previous loss: inf)",
        "Epoch 1 loss 0.4 best train loss: inf",
        "Epoch 1 loss 0.4 val/loss: nan",
        "Epoch 1 loss 0.4 val-loss: nan",
        "Epoch 1 loss 0.4 avg_val_loss=nan",
        "Epoch 1 loss 0.4 best_so_far loss: inf",
        "Epoch 1 loss 0.4 mean val   loss: nan",
        "Epoch 1 loss 0.4 val/box_loss: nan",
        "Epoch 1 loss 0.4 bestLoss=inf",
        "Epoch 1 loss 0.4 val_l2_loss=nan",
        "step 3 loss: nano-batch 0.5, loss: inference",
        "  0%|          | 0/100 [00:00<?, ?it/s, loss=nan]",
        "Tip: if you see 'loss: nan', lower the learning rate",
        "expected '8/8 - 0s - loss: nan' in the output",
        "I keep getting 8/8 - 0s - loss: nan",
        "Training stops at epoch 3 if loss = nan",
        "step 7: loss=nan, skipping this batch",
        '    print(f"step 1 loss: nan")',
        "Tip: on 'DataLossError: corrupted record at 0', download it again",
        "except tf.errors.DataLossError:",
        "Skipping shard 3: DataLossError: truncated record at 91",
        "WARNING:root:DataLossError: corrupted record at 12",
        "DataLossError: corrupted record at 12; retrying",
        "retry_on=['DataLossError', 'UnavailableError']",
        "corrupted record at 12",
        "Data loss: 0.31",
        "W tensor_slice_reader.cc:98] Could not open weights: DATA_LOSS: not an sstable (bad magic number)",
    ],
)
def test_what_is_quoted_handled_or_about_something_else(line):
    assert scan_text(line) == ()


@pytest.mark.parametrize(
    ("text", "details"),
    [
        (TEXT["data_loss-301"], {"signature": "record_damaged", "offset": 136219998}),
        (TEXT["data_loss-305"], {"signature": "checkpoint_damaged", "file": "ck.data-00000-of-00001"}),
        ("DataLossError: Unable to open table file /skip/gram.ckpt: x", {"file": "/skip/gram.ckpt"}),
        (
            "DataLossError: Graph execution error:\n\nNode: 'Next'\ntruncated record at 9\n",
            {"signature": "data_loss_error", "reason": "truncated record at 9"},
        ),
    ],
)
def test_what_is_damaged(text, details):
    [finding] = scan_text(text)
    assert finding.kind is Kind.DATA_LOSS
    assert finding.details.items() >= details.items()


HANDLE = TEXT["gpu_setup-301"]
GEMM = "InternalError: Blas GEMM launch failed : a.shape=(8, 4), b.shape=(4, 2)"
LAUNCH = "E cuda_event.cc:48] failed to query event: CUDA_ERROR_LAUNCH_FAILED"
LIBRARY = "W dso_loader.cc:64] Could not load dynamic library 'libcudnn.so.8'; dlerror: not found"


@pytest.mark.parametrize(
    ("lines", "first"),
    [
        ([HANDLE, GEMM], "gpu_setup"),
        ([HANDLE, LAUNCH, "Aborted (core dumped)"], "gpu_setup"),
        ([LIBRARY, "InternalError: cuDNN launch failure : input shape ([8,3,4,4])"], "gpu_setup"),
        (["INTERNAL: libdevice not found at ./libdevice.10.bc", LAUNCH], "gpu_setup"),
        ([LAUNCH, HANDLE], "gpu_fault"),
        ([GEMM, HANDLE], "gpu_fault"),
        ([LIBRARY, "failed to synchronize: CUDA_ERROR_ILLEGAL_ADDRESS"], "gpu_fault"),
        (["Relying on driver to perform ptx compilation.", LAUNCH], "gpu_fault"),
        ([TEXT["oom_device-06"], HANDLE, GEMM], "oom_device"),
    ],
)
def test_a_set_up_error_comes_before_the_launch_that_fails_after_it(lines, first):
    findings = scan_text("\n".join(lines))
    assert kinds(findings)[0] == first
    assert merge(findings) == findings


def diagnosed(log, *steps, exit_status=0):
    evidence = Evidence(1.0, started=True, exit_status=exit_status, log_findings=scan_text(log), log_tail=log)
    return diagnose(case_of(), evidence, Timeline(steps), "Linux")


def test_in_a_run_the_log_speaks_only_where_nothing_better_is_known():
    bar = "8/8 - 0s - loss: nan\n"
    measured = diagnosed(bar, Step(4, 1.0, 0.1, loss=float("nan"))).finding(Kind.NAN_LOSS)
    assert (measured.details, measured.count) == ({"step": 4}, 1)
    assert diagnosed(bar).finding(Kind.NAN_LOSS).line_number == 1
    logs = (bar, "8/8 - 0s - loss: 0.25\n", "done\n")
    assert [Kind.NAN_LOSS in diagnosed(log).unmeasured for log in logs] == [False, False, True]


def test_a_damaged_file_that_a_run_handled_is_no_finding():
    assert diagnosed(TEXT["data_loss-304"]).findings == ()
    assert kinds(diagnosed(TEXT["data_loss-304"], exit_status=1).findings) == ["data_loss"]
