"""Finds Nova's tests, and runs one."""

import faulthandler
import functools
import importlib
import logging
import pkgutil
import queue
import shutil
import sys
import unittest
import warnings

import nova.test
import testtools
from nova.tests import fixtures
from nova.tests.functional.integrated_helpers import InstanceHelperMixin
from oslo_config import cfg
from sqlalchemy.exc import SADeprecationWarning

ROOT = "nova.tests.functional."
HUNG_S = 180
"""A test that takes longer ends the process, which prints the stack of each thread."""


def prepare(scratch):
    """Let the tests run from a wheel, with the newest libraries, on a busy machine."""
    shutil.copytree(f"{sys.prefix}/etc/nova", f"{scratch}/etc/nova")
    cfg.set_defaults(nova.conf.paths.ALL_OPTS, state_path=scratch)
    logging.getLogger().handlers.clear()
    set_filters, wait = fixtures.WarningsFixture.setUp, InstanceHelperMixin._wait_for_server_parameter

    def tolerate_deprecations(self):
        set_filters(self)
        warnings.simplefilter("ignore", SADeprecationWarning)

    def join_for_a_while(self):
        """futurist can lose a worker, and Nova's tear-down would then wait for ever."""
        with self.all_tasks_done:
            self.all_tasks_done.wait_for(lambda: not self.unfinished_tasks, 15)

    def wait_patiently(self, server, expected_params, max_retries=10, *arguments, **options):
        return wait(self, server, expected_params, 4 * max_retries, *arguments, **options)

    InstanceHelperMixin._wait_for_server_parameter = wait_patiently
    fixtures.WarningsFixture.setUp = tolerate_deprecations
    queue.Queue.join = join_for_a_while


def names_under(names):
    return list(dict.fromkeys(test for name in names for test in _names(name)))


def run(test):
    """Returns the verdict, and the output of a failure."""
    result = testtools.TestResult()
    faulthandler.dump_traceback_later(HUNG_S, exit=True, file=sys.__stderr__)
    _cases(_module_of(test)).pop(test).run(result)
    faulthandler.cancel_dump_traceback_later()
    if not result.wasSuccessful():
        return "failed", "\n".join(text for _, text in result.errors + result.failures)
    return "skipped" if result.skip_reasons else "passed", ""


def _names(name):
    module = importlib.import_module(ROOT + _module_of(name))
    if hasattr(module, "__path__"):
        inner = (each.name for each in pkgutil.iter_modules(module.__path__) if each.name.startswith("test_"))
        return [test for each in inner for test in _names(f"{name}.{each}")]
    found = [test for test in _cases(_module_of(name)) if f"{test}.".startswith(f"{name}.")]
    if not found and name != _module_of(name):
        raise SystemExit(f"Nova has no test named {name}")
    return found


def _module_of(name):
    parts = name.split(".")
    return ".".join(parts[: next((n + 1 for n, part in enumerate(parts) if part.startswith("test_")), None)])


@functools.cache
def _cases(module):
    """A class that the module only imports is left to its own module."""
    suite = unittest.TestLoader().loadTestsFromModule(importlib.import_module(ROOT + module))
    cases = {case.id().removeprefix(ROOT): case for case in testtools.iterate_tests(suite)}
    return {test: case for test, case in cases.items() if test.startswith(f"{module}.")}
