"""With `--strict-skips`, a test or module that skips for a reason not listed here fails."""

import re

import pytest

ALLOWED = [
    # `make test-full` runs these.
    "OPGEN_TEST_FULL=1",
    "slow to compile; their generated tests run these kernels",
    # What a machine may lack.
    "needs the simulated GPU",
    "needs a real GPU",
    "needs two GPUs",
    "needs ziglang",
    "aarch64-linux-gnu-gcc",
    "this processor has no ",
]


def pytest_addoption(parser):
    parser.addoption("--strict-skips", action="store_true", help=__doc__)


def _judged(report, config):
    if report.skipped and not hasattr(report, "wasxfail") and config.getoption("--strict-skips"):
        reason = report.longrepr[-1]
        if not any(re.search(pattern, reason) for pattern in ALLOWED):
            report.outcome, report.longrepr = "failed", f"this skip is not allowed: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _judged((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _judged((yield), collector.config)
