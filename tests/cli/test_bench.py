"""What the benchmark runs and reports. No test here depends on how long anything takes."""

import importlib.util
import json
import os
from pathlib import Path

import numpy as np
import pytest

import opgen
from opgen.bench import built_ins, measures, processes, rounds
from opgen.bench.contenders import CONTENDERS
from opgen.bench.job import Case, Unsupported, compose
from opgen.bench.plan import Sizes, Subject
from opgen.cli.project import find_ops
from opgen.runtime.nests import leaves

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
stepped:
  inputs: [x]
  stabilize: false
  outputs: {y: "where(x >= 0, 1, 0)"}
  backward: {x: grad(y) / (1 + x**2)}
leaky_cell:
  inputs: [x, h, rate]
  stabilize: false
  outputs: {fired: stepped(h + x), h_next: tanh(rate) * h + x - fired}
leaky:
  scan: {cell: leaky_cell, over: x, axis: 1, carry: {h: h_next}, emit: fired}
weighed:
  inputs: {first: float, xs: {variadic: 2}, last: float}
  stabilize: false
  outputs: {y: first - last * total(xs)}
mixed:
  inputs:
    x: {type: "float[b, t, d]", outside: wrap}
    w: list(float[v, d], float[d])
    ids: int[b, t]
  stabilize: false
  let:
    score[b, t, v]: sum((x[b, t + 1, d] - x[b, t, (d + t) % 2]) * w[0], d)
    h[b, t, d]: tanh(h[b, t + 1, d] + w[0][ids, d] * w[1])
  outputs:
    y[t, b]: sum(where(v <= t, score, 0), v) + sum(h[..., ::2], d)
dense:
  inputs: {x: float, h: float, w: list(2), u: float}
  stabilize: false
  outputs: {y: "sin(x @ w[0].T + w[1]) * tanh(h @ u @ u) + h"}
dense_steps:
  scan: {cell: dense, over: x, carry: {h: y}, emit: y}
descend:
  inputs: {w: {const: true}, g: {const: true}}
  stabilize: false
  updates: {w: w - g / 4}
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


def job_of(found, lengths=(), **options):
    subject = Subject(found.declaration, found.source, found.shipped)
    (case,) = subject.cases(Sizes([4096], [16], [(3, 8)], 5, dict(lengths)), Case(0, **options))
    return subject.job(case)


def results_of(contender, job):
    with opgen.config(backend="numpy"):
        return CONTENDERS[contender].prepare(job).samples(job)


def test_the_table_has_each_contender_and_the_ratio(first_build):
    printed = first_build.opgen("bench", "cube", *QUICK, "--peers", "numpy")
    header, row = printed.splitlines()[-2:]
    assert header.split()[:4] == ["op", "elements", "native", "numpy"]
    assert row.startswith("cube") and row.count("±") == 2 and row.endswith("x")


def test_json_names_a_missing_peer_as_skipped(first_build):
    no_peers = "import sys; sys.modules.update(torch=None, jax=None)"
    printed = first_build.opgen("bench", "cube", *QUICK, "--json", prelude=no_peers)
    report = json.loads(printed[printed.index("{") :])
    assert report["skipped"] == {
        "torch": "torch is not installed",
        "torch.compile": "torch is not installed",
        "jax": "jax is not installed",
    }
    (case,) = report["cases"]
    assert (case["size"], case["fastest_peer"]) == (256, None)
    assert [len(timing["rounds"]) for timing in case["timings"].values()] == [2, 2]


@pytest.mark.parametrize(
    "option",
    [
        ("--sizes", "2^x"),
        ("--rows", "0"),
        ("--peers", "theano"),
        ("--peers", "cupy.fuse"),
        ("--scans", "0x4"),
        ("--lengths", "d"),
    ],
)
def test_bad_options(empty, option):
    assert option[1] in empty.opgen("bench", "elu", *option, status=2)


def test_lengths_choose_the_shapes(empty):
    printed = empty.opgen("bench", "rope", "--lengths", "t=8,d=2^2", "--peers", "none", *QUICK[2:])
    assert printed.splitlines()[-1].split()[:2] == ["rope", "t=8,d=4"]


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


def test_out_gives_the_same_results_in_the_same_arrays(own):
    job, fresh = job_of(own["ratio"], out=True), job_of(own["ratio"])
    assert rounds.agree(job, results_of("numpy", fresh), results_of("numpy", job))
    with opgen.config(backend="numpy"):
        step = CONTENDERS["numpy"].prepare(job).step
        assert all(a is b for a, b in zip(leaves([step()]), leaves([step()]), strict=True))


def test_inputs_beside_a_variadic_one_keep_their_places(own):
    job = job_of(own["weighed"])
    first, a, b, last = job.stored_inputs()
    (seed,) = job.seeds()
    expected = [first - last * (a + b), seed, -seed * last, -seed * last, -seed * (a + b)]
    np.testing.assert_allclose(results_of("numpy", job), expected, atol=1e-5)


def test_unnamed_products_get_square_matrices(own):
    job = job_of(own["dense"], dtype="float64")
    assert [block.shape for block in job.inputs.values()] == [(3, 8), (3, 8), (8, 8), (8,), (8, 8)]
    x, h, w, b, u = job.stored_inputs()
    expected = np.sin(x @ w.T + b) * np.tanh(h @ u @ u) + h
    np.testing.assert_allclose(results_of("numpy", job)[0], expected.ravel())
    extra = {"permute_dims": np.transpose}
    np.testing.assert_allclose(compose(job.formula, np, extra)(x, h, w, b, u)[0], expected)


def test_an_op_with_no_outputs_is_timed_on_its_updates(own):
    job = job_of(own["descend"])
    w, g = job.stored_inputs()
    written = compose(job.formula, np, {"stop_gradient": np.asarray})
    for (found,) in (results_of("numpy", job), written(w, g)):
        np.testing.assert_allclose(found, w - g / 4, 1e-6)


def test_a_copy_moves_the_bytes_of_both_passes(own):
    arrays = [job_of(own["elu"], order=order).moved_bytes / (4 * 4096) for order in range(3)]
    assert arrays == [2, 5, 4]


def test_only_slow_contenders_that_cannot_matter_lose_rounds():
    times = {"native": [9, 9], "numpy": [9], "torch": [3, 3], "jax": [2, 2], "copy": [9, 9]}
    times["torch.compile"] = [2.2, 9]
    race = rounds.Race("native", {n: rounds.Timing("", rounds=t) for n, t in times.items()})
    assert list(filter(race.is_settled, times)) == ["numpy", "torch"]


def test_yardsticks_are_not_peers(own):
    with processes.started(["numpy", "copy", "np.exp"], threads=2) as (running, _):
        race = rounds.race(job_of(own["elu"]), running, 1)
    assert list(race.timings) == ["numpy", "copy", "np.exp"] and race.fastest_peer is None


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs /proc")
def test_peak_memory_counts_the_results(first_build):
    printed = first_build.opgen("bench", "cube", "--sizes", "2^23", "--measure", "memory", "--json")
    sizes = json.loads(printed[printed.index("{") :])["cases"][0]["bytes"]
    assert sizes["results"] == 2 * 4 * 2**23
    assert 0.95 < sizes["peak with no pool"] / sizes["results"] < 1.25


def test_the_first_calls_start_with_an_empty_cache_and_a_full_one(own, monkeypatch, tmp_path):
    def ask_once(method, job, threads, environment):
        folder = Path(environment.get("OPGEN_CACHE_DIR", tmp_path))
        existed = folder.exists()
        folder.mkdir(exist_ok=True)
        return {"value": 1 + existed}

    monkeypatch.setattr(measures, "_ask_once", ask_once)
    timings = measures.first_call(job_of(own["elu"]), 1, rounds=2)["timings"]
    assert [timings[f"{cache} value"]["rounds"] for cache in ("cold", "warm")] == [[1, 1], [2, 2]]


def test_the_fused_peer_computes_the_same_gradients(own):
    """With NumPy in CuPy's place."""
    job = job_of(own["ratio"], device="cuda")
    inputs, seeds = job.stored_inputs(), job.seeds()
    results = [
        *compose(job.formula, np, {})(*inputs),
        *compose(job.gradients, np, {})(*inputs, *seeds),
    ]
    assert rounds.agree(job, results_of("numpy", job_of(own["ratio"])), results)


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
    jobs = [
        job_of(found)
        for found in find_ops([*table, "gaussian", "zoneout", "rope", "n_step_gru", "n_step_lstm"])
    ]
    jobs += [job_of(own[name]) for name in ("elu", "ratio", "scaled", "stepped", "leaky")]
    jobs += [job_of(own[name], dtype="float64") for name in ("dense", "dense_steps", "descend")]
    jobs += [job_of(own["scaled"], layout="strided"), job_of(own["ratio"], order=0)]
    jobs += [job_of(own["ratio"], layout="broadcast", order=2)]
    jobs += [job_of(own["mixed"], {"b": 2, "t": 5, "d": 4, "v": 3})]
    # In a process of its own, as the benchmark changes a framework's settings.
    with processes.started([peer], threads=1) as (running, _):
        for job in jobs:
            ready = running[peer].ask("prepare", job)
            assert job.layered or (ready.form == "built-in") == (job.shipped and job.name in table)
            assert rounds.agree(job, results_of("numpy", job), ready.samples), job.name
