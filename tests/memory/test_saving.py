"""An estimate as text, in files, and from the command."""

import copy
import json
import pickle

import pytest

import flopcore
from flopcore.output.units import readable_bytes
from tests.contract.kit import TORCH
from tests.hf.tiny import tiny

NAME, SHAPE = "tests.memory.test_saving:network", (4096, 8)


def network():
    return TORCH.sequence(TORCH.linear(8, 512), TORCH.nn.Tanh(), TORCH.linear(512, 2))


def unpriced():
    return TORCH.function(TORCH.unpriced)


@pytest.fixture(scope="module", params=["plain", "training", "generation"])
def result(request):
    if request.param == "generation":
        options = {"prompt": 4, "new_tokens": 3, "hardware": "l4", "kv_dtype": "int8"}
        options |= {"shards": 2}
        return flopcore.estimate_generation(tiny("LlamaForCausalLM"), **options)
    options = {"training": True, "hardware": "t4", "autocast": "float16", "shards": 2}
    return flopcore.estimate(network(), SHAPE, **options if request.param == "training" else {})


def test_it_reads_as_an_answer():
    result = flopcore.estimate(network(), SHAPE, training=True, hardware="t4")
    text = " ".join(str(result).split())
    for words in "Weights", "Gradients", "Optimiser", "Activations", "Fits t4", "90%":
        assert words in text
    assert f"Largest batch {result.max_batch:,}" in text
    assert "The peak is in the backward pass of 1. Most is then held by: 1 " in text


@pytest.mark.parametrize("suffix", ["txt", "md", "csv", "tex", "html", "json"])
def test_every_format_has_the_peak(result, tmp_path, suffix):
    result.save(path := tmp_path / f"estimate.{suffix}")
    text, peak = path.read_text(encoding="utf-8"), result.memory.peak
    assert (str(peak) if suffix in ("csv", "json") else readable_bytes(peak).split()[0]) in text
    assert ("Memory over the step" in text) == (suffix == "html")


def test_it_loads_back(result, tmp_path):
    result.save(path := tmp_path / "estimate.json")
    assert max(result.to_dict()["peak"]["curve"]) == result.memory.peak
    for twin in flopcore.load(path), pickle.loads(pickle.dumps(result)), copy.deepcopy(result):
        assert (twin.memory, twin.layers) == (result.memory, result.layers)
        assert (twin.to_dict(), str(twin)) == (result.to_dict(), str(result))


@pytest.mark.parametrize("suffix", ["txt", "md", "csv", "tex", "html", "json"])
def test_a_loaded_one_saves_as_the_original(result, tmp_path, suffix):
    result.save(path := tmp_path / "estimate.json")
    flopcore.load(path).save(second := tmp_path / f"second.{suffix}")
    result.save(first := tmp_path / f"first.{suffix}")
    assert second.read_bytes() == first.read_bytes()


def test_a_file_without_the_kinds_of_operation_still_loads(result, tmp_path):
    data = result.to_dict()
    del data["kinds"]
    (path := tmp_path / "earlier.json").write_text(json.dumps(data))
    assert "By layer type" in flopcore.load(path).table(top=1)


def places(data, path=()):
    items = data.items() if isinstance(data, dict) else enumerate(data[:1])
    for key, value in items:
        yield (*path, key)
        if isinstance(value, (dict, list)) and key != "report":
            yield from places(value, (*path, key))


@pytest.mark.parametrize(
    "damage", [None, -1, "text", [], {}, 1e999, 10**400], ids=lambda it: str(it)[:5]
)
def test_a_damaged_file_is_refused_or_still_prints(tmp_path, damage):
    result = flopcore.estimate(network(), SHAPE, training=True, hardware="t4")
    refused = []
    for *parents, key in places(result.to_dict()):
        inner = data = result.to_dict()
        for parent in parents:
            inner = inner[parent]
        inner[key] = damage
        (path := tmp_path / "damaged.json").write_text(json.dumps(data))
        try:
            loaded = flopcore.load(path)
        except flopcore.InputError:
            refused.append(key)
        else:
            assert str(loaded)
            loaded.save(tmp_path / "page.html")
    assert {"memory", "layers", "report"} <= set(refused)


def test_the_command_keeps_a_budget(run, tmp_path):
    peak = flopcore.estimate(network(), SHAPE, training=True, optimizer="sgd").memory.peak
    words = "estimate", NAME, "--shape", "1,8", "--batch", 4096, "--training", "--optimizer", "sgd"
    within = run(*words, "--max-memory", peak, "--output", tmp_path / "saved.json")
    assert (within.status, within.err) == (0, "")
    over = run(*words, "--max-memory", peak - 1)
    assert over.status == 1
    assert "over budget" in over.err
    assert run("estimate", tmp_path / "saved.json", "--max-memory", "1MiB").status == 1
    assert run("estimate", tmp_path / "saved.json", "--max-memory", "1GiB").status == 0


def test_an_incomplete_estimate_passes_no_budget(run):
    words = "estimate", "tests.memory.test_saving:unpriced", "--shape", "2,3"
    assert (run(*words).status, run(*words, "--max-memory", "1GiB").status) == (0, 3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--max-memory lots", "--max-memory"),
        ("--max-memory -1GiB", "--max-memory"),
        ("--hardware a1000", "a100"),
        ("--hardware memory=0", "memory"),
        ("--training --optimizer lion", "adamw"),
        ("--optimizer sgd", "--training"),
        ("--shards 0", "--shards"),
        ("--kv-dtype int8", "--prompt"),
    ],
)
def test_the_command_names_a_bad_option(run, words, message):
    outcome = run("estimate", NAME, "--shape", "1,8", *words.split())
    assert outcome.status == 2
    assert message in outcome.err
