import io
import json
import os
import sys
from pathlib import Path

import pytest

import flopcore
from tests.command_line import nets

ROW = ("--shape", "1,4")
JSON = ("--format", "json")
# nets.mlp on one row. The FLOPs add two biases and the ReLU.
MACS, FLOPS, PARAMS = 48, 2 * 48 + 8 + 2 + 8, 48 + 8 + 2


def test_count_prints_the_table_and_nothing_else(run):
    table = flopcore.count(f"{nets.__name__}:mlp", (1, 4)).table(1)
    assert run("count", "@mlp", *ROW, "--depth", 1) == (0, f"{table}\n", "")


def test_a_zoo_model_prints_its_default_shape(run):
    status, out, _ = run("count", "paddle:LeNet", "--conventions")
    assert status == 0
    assert "input 1x1x28x28" in out
    assert "341,256" in out
    assert "347,560" in out


def test_several_models_give_one_summary(run):
    data = json.loads(run("count", "@mlp", *ROW, "@wide", *JSON).out)
    assert [report["macs"] for report in data["reports"]] == [MACS, 2 * MACS]


def test_options_reach_the_count(run):
    options = "--set", "hidden=3", "--set", "bias=false", "--mode", "real", "--training"
    data = json.loads(run("count", "@mlp", "--shape", "-1,4", *options, *JSON).out)
    assert (data["macs"], data["params"], data["mode"]) == (18, 18, "real")
    assert data["backward_macs"] == 12 + 2 * 6


@pytest.mark.parametrize(
    "inputs",
    [
        "--shape 3,4 --shape 1x5",
        "--shape tokens=1,5 --shape x=3,4",
        "--shape tokens=1,5 --shape 3,4 --dtype int32 --dtype float32",
        "--shape 3,4 --shape 1,5 --dtype fp32,long",
        "--shape 3,4 --shape tokens=1,5 --dtype tokens=int64",
    ],
)
def test_several_inputs(run, inputs):
    assert json.loads(run("count", "@Pair", *inputs.split(), *JSON).out)["macs"] == (3 + 5) * 8


@pytest.mark.parametrize(
    ("suffix", "format"),
    {"txt": "text", "md": "markdown", "csv": "csv", "tex": "latex", "json": "json",
     "html": "html"}.items(),
)  # fmt: skip
def test_a_file_holds_what_would_be_printed(run, folder, suffix, format):
    assert run("count", "@mlp", *ROW, "-o", f"cost.{suffix}") == (0, "", "")
    printed = run("count", "@mlp", *ROW, "--format", format, "-o", "-").out
    assert Path(f"cost.{suffix}").read_bytes().decode() == printed


def test_saved_reports_stand_for_models(run, folder):
    run("count", "@mlp", "--shape", "5,4", *JSON, "-o", "base.report")
    assert run("count", "base.report").out == run("count", "@mlp", "--shape", "5,4").out
    assert run("count", "base.report", "--max-macs", 5 * MACS - 1).status == 1
    # The model takes the shape of the report.
    assert run("compare", "@mlp", "base.report").status == 0
    assert run("compare", "base.report", "@wide", "-o", "both.json").status == 1
    assert run("count", "both.json").status == 1
    assert "holds a comparison" in run("compare", "both.json", "base.report").err
    assert "--shape can have no effect" in run("count", "base.report", *ROW).err
    run("count", "base.report", "base.report", "-o", "summary.json")
    assert len(json.loads(run("count", "summary.json", "base.report", *JSON).out)["reports"]) == 3


def test_a_saved_report_comes_through_a_pipe(run, folder):
    def through_pipe(text, command, *others):
        source, sink = os.pipe()
        with open(source, "rb"):
            with open(sink, "w") as stream:
                stream.write(text)
            pipe = f"/dev/fd/{source}"
            return run(command, pipe, *(pipe if word == "PIPE" else word for word in others))

    run("count", "@mlp", *ROW, "-o", "base.json")
    saved = Path("base.json").read_text()
    assert through_pipe(saved, "compare", "base.json") == run("compare", "base.json", "base.json")
    assert through_pipe(saved, "compare", "PIPE").status == 0
    assert through_pipe(saved, "compare", "@wide").status == 1
    assert through_pipe(saved, "count") == run("count", "base.json")
    assert "is empty" in through_pipe("", "compare", "base.json").err


def test_code_takes_the_default_shape_of_a_zoo_model(run):
    assert run("compare", "paddle.vision.models:LeNet", "paddle:LeNet").status == 0


def test_a_difference_is_named(run):
    status, out, err = run("compare", "torchvision:squeezenet1_1", "paddle:squeezenet1_1")
    assert (status, err) == (1, "")
    assert "features.0 vs _conv" in out.splitlines()[-1]


@pytest.mark.parametrize(
    ("figure", "total"), [("macs", MACS), ("flops", FLOPS), ("params", PARAMS)]
)
def test_a_budget_is_met_at_its_limit(run, figure, total):
    assert run("count", "@mlp", *ROW, f"--max-{figure}", total)[::2] == (0, "")
    status, out, err = run("count", "@mlp", *ROW, f"--max-{figure}", total - 1, *JSON)
    assert (status, json.loads(out)[figure]) == (1, total)
    assert f"1 more than --max-{figure}" in err


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("count @mlp --strict", 0),
        ("count @mlp --max-macs 0", 1),
        ("count @mlp @wide --max-macs 50", 1),
        ("compare @mlp @built", 0),
        ("compare @mlp @built --max-params 1", 1),
        ("count @incomplete", 0),
        ("count @incomplete --strict", 3),
        ("count @incomplete --max-macs 1G", 3),
        ("count @incomplete --max-macs 1", 3),
        ("count @mlp @incomplete --strict", 3),
        ("compare @mlp @incomplete", 1),
        ("compare @mlp @incomplete --strict", 3),
    ],
)
def test_the_exit_status(run, words, status):
    outcome = run(*words.split(), *ROW)
    assert outcome.status == status
    assert "MACs" in outcome.out
    assert ("mystery" in outcome.err) == ("incomplete" in words)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "required: COMMAND"),
        ("cuont x", "invalid choice"),
        ("count", "required: MODEL"),
        ("count @mlp --shape 1 4", "'4' is not a model"),
        ("count inference.json -o ./inference.json", "would overwrite inference.json"),
        ("count net.py:build -o net.py --format text", "would overwrite net.py"),
        ("count models.Net", "Did you mean models:Net"),
        ("count net.py::build", "Did you mean net.py:build"),
        ("count @mlp --max-mac 1", "Did you mean --max-macs"),
        ("count @mlp --hardware a100", "It goes with `flopcore estimate`"),
        ("count @mlp", "give its shape, as in --shape"),
        ("count @mlp --shape 1,a", "expected a shape"),
        ("count @mlp --shape 1,5", "Layer '0' (Linear), given input (1, 5)"),
        ("count @mlp --shape x=1,4 --shape x=1,4", "twice for 'x'"),
        ("count @mlp --shape 1,4 --dtype float33", "Unknown dtype"),
        ("count @mlp --shape 1,4 --dtype int32,int32", "2 dtypes for 1 input"),
        ("count @mlp --shape 1,4 --dtype int32 --dtype x=int32", "every --dtype"),
        ("count @mlp --depth -1", "0 or more"),
        ("count @mlp --max-macs -1", "expected an amount"),
        ("count @mlp --set hidden", "expected key=value"),
        ("count @mlp -o absent/cost.md", "folder does not exist"),
        ("count @mlp -o cost.pdf", "or give --format"),
        ("count @mlp -o .", "not a folder"),
        ("count @mlp --prompt 4", "both --prompt and --new-tokens"),
        ("count @mlp --prompt 4 --new-tokens 0", "1 or more"),
        ("count @mlp --prompt 4 --new-tokens 2 --training", "--training does not go"),
        ("count @mlp @wide --prompt 4 --new-tokens 2", "one model at a time"),
        ("count @reads_values --shape 1,4 --mode shapes", "Use --mode auto"),
        ("count @exits --shape 1,4", "called sys.exit(0)"),
        ("count @rambles --shape 1,4", r"first line \x1b[2Jmore more"),
        ("count @mlp @Pair --shape 1,4", "nets:Pair: The model"),
        ("count absent.json", "Cannot read absent.json"),
        ("count config.json", "write hf:config.json"),
        ("compare @mlp", "two models; got 1"),
    ],
)
def test_an_error_is_one_line(run, folder, words, message):
    folder("config.json", '{"model_type": "llama"}')
    status, out, err = run(*words.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert len(err) < 700


def test_a_traceback_only_when_asked_for(run):
    status, _, err = run("count", "@rambles", *ROW, "--traceback")
    assert status == 2
    assert "Traceback" in err
    assert "nets.py" in err


def test_a_failure_leaves_the_output_file_alone(run, folder):
    old = folder("cost.md", "old")
    assert run("count", "@mlp", "--shape", "1,5", "-o", old).status == 2
    assert run("count", "@interrupted", *ROW, "-o", old) == (130, "", "flopcore: interrupted\n")
    assert old.read_text() == "old"


def test_an_output_file_that_cannot_be_written(run, folder):
    status, out, err = run("count", "@mlp", *ROW, "--max-macs", 0, "-o", "x" * 300 + ".md")
    assert (status, out) == (2, "")
    assert "Cannot write" in err


def test_a_console_that_is_not_utf8(run, monkeypatch):
    printed = {}
    for format in "text", "json":
        stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            assert run("count", "@accented", *ROW, "--format", format).status == 0
        printed[format] = stream.buffer.getvalue()
    assert rb"couch\xe9\u5c42" in printed["text"]
    assert json.loads(printed["json"])["layers"][1]["name"] == "couché层"


def test_progress_shows_on_a_terminal_and_is_wiped(run, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal := Terminal())
        assert "Counting" not in run("count", "paddle:LeNet").out
    line, blank, rest = terminal.getvalue().split("\r")
    assert (line, blank, rest) == ("Counting paddle:LeNet... ", " " * len(line), "")


def test_version_and_help(run):
    assert run("--version") == (0, f"flopcore {flopcore.__version__}\n", "")
    assert "--new-tokens" in run("count", "--help").out


MODEL_FILES = {
    "paddle/inference.json": "{}",
    "paddle/inference.pdiparams": "weights",
    "saved/net.json": '{"base_code":{}}',
    "llama/config.json": "{}",
    "llama/model.safetensors.index.json": "{}",
    "pipe/model_index.json": "{}",
    "pipe/unet/config.json": "{}",
    "package/net.py": "code",
    "net.onnx.data": "weights",
    "tiny.json": "{}",
    "blobs/a1": "{}",
}


@pytest.mark.parametrize(
    ("words", "output"),
    [
        ("count paddle/inference", "paddle/inference.json"),
        ("estimate paddle", "paddle/inference.json"),
        ("count paddle", "paddle/inference.pdiparams"),
        ("compare @mlp saved/net", "saved/net.json"),
        ("count saved", "saved/net.json"),
        ("count hf:llama/config.json", "llama/config.json"),
        ("count hf:llama", "llama/config.json"),
        ("count hf:llama", "llama/model.safetensors.index.json"),
        ("count hf:llama", "link.json"),
        ("count hf:tiny.json", "tiny.json"),
        ("count hf:pipe/unet", "pipe/model_index.json"),
        ("count hf:pipe --set subfolder=unet", "pipe/unet/config.json"),
        ("count hf:pipe/vae", "blobs/a1"),
        ("count hf:pipe --set subfolder=vae", "blobs/a1"),
        ("count package.net:build", "package/net.py"),
        ("count @mlp --rules package/net.py:RULES", "package/net.py"),
        ("count net.onnx", "net.onnx.data"),
    ],
)
def test_no_file_of_a_model_is_overwritten(run, folder, words, output):
    for name, text in MODEL_FILES.items():
        folder(name, text)
    os.mkdir("pipe/vae")
    os.symlink("../../blobs/a1", "pipe/vae/config.json")
    os.symlink("llama/config.json", "link.json")
    status, _, err = run(*words.split(), "-o", output, *JSON)
    assert (status, "would overwrite" in err) == (2, True)
    assert {name: Path(name).read_text() for name in MODEL_FILES} == MODEL_FILES


@pytest.mark.parametrize("output", ["report.json", "report.txt", "cost_config.json", "cost.out"])
def test_a_report_beside_a_model_is_written_and_overwritten(run, folder, output):
    folder("model/net.py", "from tests.command_line.nets import mlp")
    folder("model/config.json", "{}")
    format = "json" if output.endswith("json") else "text"
    for rows in 1, 3:
        words = "--shape", f"{rows},4", "-o", f"model/{output}", "--format", format
        assert run("count", "model/net.py:mlp", *words).status == 0
        assert str(rows * MACS) in Path("model", output).read_text(encoding="utf-8")
