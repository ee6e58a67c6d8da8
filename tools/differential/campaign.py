"""Runs seeds in batches, whose kernels compile together, and shrinks what fails."""

from __future__ import annotations

import contextlib
import hashlib
import signal
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from opgen import SpecError
from opgen.runtime import engines
from opgen.testing.backends import DRY_RUN, load_backend, recorder
from tools.differential.experiment import Design, Experiment, NoPoint


class _TooSlow(BaseException):
    pass


@dataclass
class Outcome:
    seed: int
    search: bool = False
    status: str = "crashed"
    """Or passed, failed, refused (by the spec loader), no point, or too slow."""
    formula: str = ""
    """A digest of the spec."""
    backends: list[str] = field(default_factory=list)
    """Those that were tried. After a failure, the last is at fault."""
    judged: list[str] = field(default_factory=list)
    message: str = ""
    family: str = "general"


def run(
    seeds: Sequence[int],
    backends: Sequence[str],
    *,
    family: str = "general",
    search: bool = False,
    seconds: float = 0,
) -> list[Outcome]:
    """`seconds` limits the CPU time of each step of each seed; 0 does not."""
    outcomes, experiments = [Outcome(seed, search, "passed", family=family) for seed in seeds], {}
    launches = recorder().launches
    launches.clear()
    for outcome in outcomes:
        with _noting(outcome, seconds):
            design = Design.of(outcome.seed, family, search=search)
            outcome.formula = hashlib.sha256(str(design.spec).encode()).hexdigest()[:16]
            experiments[outcome.seed] = Experiment(design)
            # The real call reports whatever goes wrong here.
            with contextlib.suppress(Exception):
                experiments[outcome.seed].results(DRY_RUN)
    for backend in backends:
        name = _loaded(backend, family)
        if name != "numpy":
            # If one kernel does not compile, its own call will say so.
            with contextlib.suppress(Exception):
                engines.load(name).precompile(list(launches.values()))
        for outcome in (outcome for outcome in outcomes if outcome.status == "passed"):
            with _noting(outcome, seconds):
                outcome.backends.append(backend)
                outcome.judged = sorted(experiments[outcome.seed].check(name))
    return outcomes


def _loaded(backend: str, family: str) -> str:
    """CuPy's own arrays are slower to test, but products, lookups and scans need them."""
    return load_backend("cuda-host" if (backend, family) == ("cuda", "general") else backend)


@contextlib.contextmanager
def _noting(outcome: Outcome, seconds: float) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise _TooSlow

    previous = signal.signal(signal.SIGVTALRM, give_up)
    try:
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, previous)
    except _TooSlow:
        outcome.status = "too slow"
    except NoPoint:
        outcome.status = "no point"
    except SpecError as error:
        outcome.status, outcome.message = "refused", str(error)
    except AssertionError as error:
        outcome.status, outcome.message = "failed", str(error) or traceback.format_exc(-3)
    except Exception:
        outcome.status, outcome.message = "failed", traceback.format_exc(-3)


def report(outcome: Outcome) -> str:
    """A failure, on the smallest spec and arguments found that fail in the same way."""
    backend = (outcome.backends or ["numpy"])[-1]
    name = _loaded(backend, outcome.family)
    design = Design.of(outcome.seed, outcome.family, search=outcome.search)
    error = _error(design, name)
    while error is not None:
        tried = ((smaller, _error(smaller, name)) for smaller in design.smaller())
        found = next((pair for pair in tried if type(pair[1]) is type(error)), None)
        if found is None:
            break
        design, error = found
    message = "".join(traceback.format_exception(error, limit=-2)) if error else outcome.message
    if isinstance(error, AssertionError) and str(error):
        message = str(error)
    title = f"seed {outcome.seed} of {outcome.family}{' with --search' * outcome.search}"
    return f"{title}\n{design}\n{message}"


def _error(design: Design, backend: str) -> Exception | None:
    try:
        Experiment(design).check(backend)
    except Exception as error:
        return error
    return None
