"""Spares work that Nova's tests repeat, and that no test looks at."""

import functools
import gc
from unittest import mock

from futurist._thread import ThreadWorker
from nova.api.openstack.compute import routes
from nova.compute import api
from oslo_policy import policy
from sqlalchemy import Engine
from sqlalchemy.dialects.sqlite.base import SQLiteDialect
from sqlalchemy.util import LRUCache


def install():
    gc.disable()  # the runner replaces this process before it grows large
    _compile_sql_once()
    _let_idle_threads_sleep()
    _parse_policies_once()
    _share_the_compute_api()


def _compile_sql_once():
    """Each test has new engines, and SQLAlchemy keeps compiled statements by engine and by dialect object."""
    compiled = LRUCache(5000)
    Engine._compiled_cache = property(lambda self: compiled, lambda self, own: None)
    SQLiteDialect.__hash__ = lambda self: 0
    SQLiteDialect.__eq__ = lambda self, other: type(self) is type(other)


def _let_idle_threads_sleep():
    """Each test sets this limit to 0.01 s, so that dozens of workers wake a hundred times a second."""
    build = ThreadWorker.__init__

    def build_patient(self, *arguments, **options):
        build(self, *arguments, **options)
        self.MAX_IDLE_FOR = 0.05

    ThreadWorker.__init__ = build_patient


def _parse_policies_once():
    parse = functools.cache(policy.parse_file_contents)
    policy.parse_file_contents = lambda data: dict(parse(data))


def _share_the_compute_api():
    """Each of some fifty controllers builds the same one."""
    build_router, build_api = routes.APIRouterV21.__init__, api.API.__init__

    def build_sharing(router, *arguments, **options):
        first = {}

        def build_or_copy(self):
            if not first:
                build_api(self)
                first.update(vars(self))
            vars(self).update(first)

        with mock.patch.object(api.API, "__init__", build_or_copy):
            build_router(router, *arguments, **options)

    routes.APIRouterV21.__init__ = build_sharing
