import json
import os
import subprocess
import sys

import numpy as np
import pytest
from training_kit import Points, bits, classifier, prepared

from oarlock import paddle
from oarlock.cli.report.witness import Witness

debugging, profiler = paddle.amp.debugging, paddle.profiler


@pytest.fixture
def checking():
    paddle.set_flags({"FLAGS_check_nan_inf": 1})
    yield
    paddle.set_flags({"FLAGS_check_nan_inf": 0, "FLAGS_check_nan_inf_level": 0})


def troubled(x):
    return (x * 2 - 3).log() + 1


def in_a_program(x):
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program()):
            y = troubled(paddle.static.data("x", [2]))
        paddle.static.Executor().run(program, {"x": x.numpy()}, [y])
    finally:
        paddle.disable_static()


@pytest.mark.parametrize(
    "run",
    [
        troubled,
        lambda x: paddle.jit.to_static(troubled)(x),
        lambda x: paddle.jit.to_static(troubled, full_graph=True)(x),
        in_a_program,
    ],
)
def test_the_flag_names_the_first_operator_and_the_users_line(checking, run):
    line = troubled.__code__.co_firstlineno + 1
    with pytest.raises(RuntimeError, match=r"log gave 1 NaN and 0 infinite .* were finite") as error:
        run(paddle.to_tensor([1.0, 2.0]))
    assert f"{__file__}, line {line}" in str(error.value)


def test_the_flag_sees_gradients_and_at_level_1_only_reports(checking, capsys):
    x = paddle.to_tensor([0.0], stop_gradient=False)
    with pytest.raises(RuntimeError, match="sqrt_grad gave 0 NaN and 1 infinite"):
        x.sqrt().backward()
    paddle.set_flags({"FLAGS_check_nan_inf_level": 1})
    assert x.log().item() == -np.inf and "log gave" in capsys.readouterr().out


def test_the_flag_sees_host_operators(checking):
    with pytest.raises(RuntimeError, match="erfinv gave"):
        paddle.erfinv(paddle.to_tensor([2.0]))


def test_the_flag_comes_from_the_environment():
    command = [sys.executable, "-c", "from oarlock import paddle; paddle.zeros([1]).log()"]
    result = subprocess.run(command, env=os.environ | {"FLAGS_check_nan_inf": "1"}, capture_output=True, text=True)
    assert "RuntimeError: log gave" in result.stderr


def test_watching_changes_no_bits(request):
    def trained():
        (model := prepared(classifier(dropout=0.5))).fit(Points(), batch_size=8, verbose=0)
        return bits(model.network)

    plain = trained()
    request.getfixturevalue("checking")
    assert trained() == plain


@pytest.mark.parametrize("check_comes_first", [False, True])
def test_the_report_and_the_check_watch_together(check_comes_first):
    witness, x = Witness(), paddle.to_tensor([-1.0, 1.0])
    starts = [witness.start, lambda: paddle.set_flags({"FLAGS_check_nan_inf": True})]
    try:
        for start in starts[:: -1 if check_comes_first else 1]:
            start()
        with pytest.raises(RuntimeError, match="log gave 1 NaN"):
            paddle.jit.to_static(lambda x: x.exp().log() + x.log())(x)
        paddle.set_flags({"FLAGS_check_nan_inf": False})
        x.tanh()
        assert {"exp", "log", "tanh"} <= {use.name for use, _ in witness.eager.kernels}
        paddle.set_flags({"FLAGS_check_nan_inf": True})
        witness.stop()
        with pytest.raises(RuntimeError, match="log gave 1 NaN"):
            x.log()
    finally:
        witness.stop()
        paddle.set_flags({"FLAGS_check_nan_inf": False})


def test_flags_are_typed_and_set_together():
    with pytest.raises(ValueError, match="type bool"):
        paddle.set_flags({"FLAGS_call_stack_level": 2, "FLAGS_check_nan_inf": "perhaps"})
    assert paddle.get_flags("FLAGS_call_stack_level") == {"FLAGS_call_stack_level": 1}


def test_the_tensor_checker_follows_its_lists_and_steps(tmp_path):
    mode = debugging.DebugMode.CHECK_ALL_FOR_OVERFLOW
    config = debugging.TensorCheckerConfig(True, mode, tmp_path, skipped_op_list=["sqrt"], debug_step=[2, 3])
    for step in (1.0, 20.0, 30.0):
        debugging.enable_tensor_checker(config)
        x = paddle.to_tensor([step, -1.0])
        x.sqrt(), x.exp(), x + x
        debugging.disable_tensor_checker()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["exp gave values of size up to 4.85165e+08.\n"]


def test_checks_on_one_tensor_and_one_layer():
    counts, extremes = debugging.check_numerics(paddle.to_tensor([0.0, 3.0]), "mine", "x")
    assert (counts.tolist(), extremes.tolist()) == ([0, 0, 1], [3, 0, 1.5])

    class Inverse(paddle.nn.Layer):
        forward = debugging.check_layer_numerics(lambda self, x: 1 / x)

    with pytest.raises(RuntimeError, match="forward of Inverse gave"):
        Inverse()(paddle.zeros([1]))


def test_operators_are_counted_by_precision(capsys):
    x = paddle.ones([2, 2])
    with debugging.collect_operator_stats(), paddle.amp.auto_cast(dtype="bfloat16"):
        (x @ x).exp()
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["matmul", "0", "1", "0", "0"] in rows and ["exp", "0", "0", "1", "0"] in rows


def test_the_profilers_views_choose_its_tables(capsys):
    with (
        profiler.Profiler(on_trace_ready=lambda _: None) as watching,
        profiler.RecordEvent("forward", profiler.TracerEventType.Forward),
    ):
        paddle.ones([3]).exp()
    watching.summary(views=profiler.SummaryView.UDFView)
    head, row = (line.split() for line in capsys.readouterr().out.splitlines())
    assert (head[0], row[:2], row[-1]) == ("Region", ["forward", "1"], "100.0%")
    with pytest.raises(ValueError, match="time_unit is 'h'"):
        watching.summary(time_unit="h")


@pytest.mark.parametrize("timer_only", [False, True])
def test_the_profiler_times_the_wait_for_batches(timer_only, capsys):
    with profiler.Profiler(timer_only=timer_only, on_trace_ready=lambda _: None) as watching:
        for _ in paddle.io.DataLoader(Points(), batch_size=8):
            watching.step()
    name, waited, _, _, whole, *_ = watching.step_info().split()
    assert name == "reader_cost:" and 0 < float(waited) <= float(whole)
    watching.summary()
    assert (["DataLoader", "3"] in [line.split()[:2] for line in capsys.readouterr().out.splitlines()]) != timer_only


def test_the_profiler_records_the_scheduled_steps(tmp_path, capsys):
    schedule = profiler.make_scheduler(closed=1, ready=0, record=2, repeat=2)
    x, export = paddle.ones([3]), profiler.export_chrome_tracing(tmp_path)
    with profiler.Profiler(scheduler=schedule, on_trace_ready=export, record_shapes=True) as watching:
        for step in range(8):
            with profiler.RecordEvent(f'step "{step}"'):
                x.exp()
            watching.step(num_samples=3)
    traces = [json.loads(path.read_text())["traceEvents"] for path in sorted(tmp_path.iterdir())]
    assert [[event["name"] for event in trace] for trace in traces] == [
        [name for step in steps for name in ("exp", f'step "{step}"', f"ProfileStep#{step}")]
        for steps in ((1, 2), (4, 5))
    ]
    assert traces[0][0]["args"] == {"input_shapes": [[3]]}
    assert watching.step_info("images").endswith(" images/s") and watching.step_info() == ""
    watching.summary()
    assert ["exp", "2"] in [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
