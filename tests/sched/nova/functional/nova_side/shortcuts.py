"""Spares work that Nova's tests repeat, and that no test looks at."""

import functools
import gc
from unittest import mock

from nova.api.openstack.compute import routes
from nova.compute import api
from oslo_policy import policy


def install():
    gc.set_threshold(50_000, 20, 100)
    _parse_policies_once()
    _share_the_compute_api()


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
