"""The command, the type stubs and the examples."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import onepass as op
from onepass._cli import main

ROOT = Path(__file__).parents[2]
QUICK = ["--megabytes", "1", "--seconds", "0.0001", "--device", "cpu"]


def test_info(capsys):
    assert main(["info"]) == 0
    assert f"instruction set: {op.info()['instruction_set']}" in capsys.readouterr().out
    assert main(["info", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == op.info()


@pytest.mark.parametrize("framework", ["torch", "numpy"])
def test_bench_runs_every_case_and_checks_it(capsys, framework):
    assert (
        main(["bench", *QUICK, "--framework", framework, "--peers", "numpy,torch", "--json"]) == 0
    )
    output = capsys.readouterr()
    results = json.loads(output.out)["results"]
    assert f"[{len(results)}/{len(results)}]" in output.err
    assert {result["family"] for result in results} == {
        "logsumexp",
        "losses",
        "sparse",
        "signs",
        "compress",
        "update",
        "elementwise",
        "chains",
    }
    for result in results:
        assert not result["peer_failures"]
        assert result["error"] < (5e-3 if "16" in result["case"] else 1e-6), result["case"]


@pytest.mark.parametrize("framework", ["torch", "numpy", "jax"])
def test_a_sweep_is_right_and_repeatable(framework, tmp_path):
    # In a process of its own, since it sets JAX up.
    options = [*QUICK, "--framework", framework, "--peers", "torch", "--sweep", "60", "--seed", "3"]
    command = [sys.executable, "-m", "onepass", "bench", *options]
    shown = subprocess.check_output([*command, "--json", tmp_path / "out.json"], text=True)
    assert "the lowest ratios:" in shown
    listed = subprocess.check_output([*command, "--list"], text=True)
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert len(results) > 30
    for result in results:
        assert result["case"] in listed
        assert result["error"] < (3e-2 if "float16" in result["case"] else 1e-5), result["case"]


@pytest.mark.parametrize("language", ["c", "c++"])
def test_a_sweep_through_c_and_cpp_is_right(language, tmp_path):
    library = ROOT / "build/main/libonepass_bench.so"  # `make test` builds it.
    options = [*QUICK, "--peers", "none", "--sweep", "150", "--through", language, str(library)]
    assert main(["bench", *options, "--json", str(tmp_path / "out.json")]) == 0
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert len({result["family"] for result in results}) >= 8
    for result in results:
        assert result["error"] < (3e-2 if "float16" in result["case"] else 1e-5), result["case"]


def test_bench_filters_and_plots(capsys, tmp_path):
    chart = tmp_path / "chart.png"
    assert main(["bench", "tanh float32", *QUICK, "--peers", "numpy", "--plot", str(chart)]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[3:]] == [
        "tanh",
        "elementwise:",
    ]
    assert chart.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nonsense"], "no case has"),
        (["--peers", "x"], "unknown peer"),
        (["--json", "no/such/x"], "cannot write"),
    ],
)
def test_bench_refuses_bad_options(capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", *arguments])
    assert message in capsys.readouterr().err


def test_an_old_pytorch_is_refused():
    code = """if True:
        import torch, onepass as op
        torch.__version__ = type(torch.__version__)("2.5.1+cu124")
        op.exp(torch.ones(2, requires_grad=True))
    """
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "need PyTorch 2.6 or newer, got 2.5.1+cu124" in ended.stderr


def test_the_stubs_match_the_module():
    stubs = (Path(op.__file__).parent / "_core.pyi").read_text()
    for name in (name for name in dir(op._core) if not name.startswith("_")):
        assert any(
            f"\n{form}" in stubs for form in (f"def {name}(", f"{name}: ", f"class {name}")
        ), name


@pytest.mark.parametrize(
    ("command", "word", "count"),
    [
        (["demo.py"], " right ", 5),
        (["real_model.py", "--random-weights", "--batch=1", "--length=80"], " agrees ", 7),
        (
            ["offload.py", "--random-weights", "--layers=1", "--width=48", "--length=16"],
            "the same bits",
            1,
        ),
    ],
)
def test_examples(command, word, count):
    output = subprocess.check_output([sys.executable, *command], cwd=ROOT / "examples", text=True)
    assert output.count(word) == count
