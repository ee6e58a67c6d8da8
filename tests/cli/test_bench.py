"""What the benchmark runs and reports. No test here depends on how long anything takes."""

import importlib.util
import json
import os
from pathlib import Path

import numpy as np
import pytest

import opgen
from opgen.bench import built_ins, cases, processes, rounds
from opgen.bench.contenders import CONTENDERS
from opgen.bench.job import Unsupported
from opgen.cli.project import find_ops

QUICK = ("--sizes", "2^8", "--rounds", "2")
OWN = """\
elu:
  inputs: [x]
  outputs: {y: 2 * x}
ratio:
  inputs: [a, b]
  params: {p: {range: 0 < p < 1}}
  domain: [a > 1, b < a]
  stabilize: false
  outputs: {y: log(a - 1) * sqrt(a - b) * p, z: "maximum(a, p)"}
scaled:
  inputs: {x: "float[batch, k]", w: "float[k]", t: "int[batch]"}
  stabilize: false
  outputs: {y: "pick(x * w, t, k) / sum(exp(x), k) / size(x, k)"}
nowhere:
  inputs: [x]
  stabilize: false
  outputs: {y: sqrt(-1 - x**2)}
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "own.yaml"
    path.write_text(OWN)
    return {found.declaration.name: found for found in find_ops([], [path])}


def job_of(found, layout="contiguous", order=1):
    op = found.load()
    ((size, row),) = cases.sizes_for(op, [4096], [16], layout)
    case = cases.Case(size, row, "float32", layout, order)
    return cases.job_for(found.declaration, op, found.source, found.shipped, case)


def results_of(contender, job):
    with opgen.config(backend="numpy"):
        return CONTENDERS[contender].prepare(job).samples()


def test_the_table_has_each_contender_and_the_ratio(first_build):
    printed = first_build.opgen("bench", "cube", *QUICK, "--peers", "numpy")
    header, row = printed.splitlines()[-2:]
    assert header.split()[:4] == ["op", "elements", "native", "numpy"]
    assert row.startswith("cube") and row.count("±") == 2 and row.endswith("x")


def test_json_names_a_missing_peer_as_skipped(first_build):
    no_peers = "import sys; sys.modules.update(torch=None, jax=None)"
    printed = first_build.opgen("bench", "cube", *QUICK, "--json", prelude=no_peers)
    report = json.loads(printed[printed.index("{") :])
    assert report["skipped"] == {"torch": "torch is not installed", "jax": "jax is not installed"}
    (case,) = report["cases"]
    assert (case["size"], case["fastest_peer"]) == (256, None)
    assert [len(timing["rounds"]) for timing in case["timings"].values()] == [2, 2]


@pytest.mark.parametrize("option", [("--sizes", "2^x"), ("--rows", "0"), ("--peers", "theano")])
def test_bad_options(empty, option):
    assert option[1] in empty.opgen("bench", "elu", *option, status=2)


def test_inputs_and_params_come_from_the_domain(own):
    job = job_of(own["ratio"])
    a, b = (job.inputs[name].filled() for name in "ab")
    assert a.shape == (4096,) and np.all((a > 1) & (b < a))
    assert 0 < job.params["p"] < 1
    with pytest.raises(Unsupported, match="no inputs were found"):
        job_of(own["nowhere"])


def test_results_that_differ_are_noticed(own):
    job = job_of(own["ratio"])
    results = results_of("numpy", job)
    assert rounds.agree(job, results, results)
    assert not rounds.agree(job, results, [*results[:-1], results[-1] * 1.01])
    random = job._replace(random=True)
    assert rounds.agree(random, results, [result[::-1] for result in results])
    assert not rounds.agree(random, results, [result * 2 for result in results])


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs /proc")
def test_an_idle_contender_is_stopped(own):
    with processes.started(["numpy"], threads=1) as (running, _):
        assert rounds.race(job_of(own["elu"]), running, 1).timings["numpy"].median > 0
        pid = running["numpy"].pid
        assert len(os.sched_getaffinity(pid)) == 1
        assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
    assert not Path(f"/proc/{pid}").exists()


@pytest.mark.parametrize(("peer", "table"), [("torch", built_ins.TORCH), ("jax", built_ins.JAX)])
def test_peers_compute_the_same_ops(own, empty, peer, table, monkeypatch):
    if importlib.util.find_spec(peer) is None:
        pytest.skip(f"{peer} is not installed")
    monkeypatch.chdir(empty.path)
    jobs = [job_of(found) for found in find_ops([*table, "gaussian", "zoneout"])]
    jobs += [job_of(own[name]) for name in ("elu", "ratio", "scaled")]
    jobs += [job_of(own["scaled"], "strided"), job_of(own["ratio"], "broadcast", order=2)]
    # In a process of its own, as the benchmark changes a framework's settings.
    with processes.started([peer], threads=1) as (running, _):
        for job in jobs:
            ready = running[peer].ask("prepare", job)
            assert (ready.form == "built-in") == (job.shipped and job.name in table)
            assert rounds.agree(job, results_of("numpy", job), ready.samples), job.name
