"""What would differ if Roost served this Nova. It only reads: nova.conf, the broker and the databases."""

from collections.abc import Sequence

from roost.sched.nova.check.broker import check_broker
from roost.sched.nova.check.content import check_content
from roost.sched.nova.check.result import CheckResult
from roost.sched.nova.check.settings import check_settings
from roost.sched.nova.settings import read_nova_conf


def differences(paths: Sequence[str]) -> list[CheckResult]:
    conf = read_nova_conf(paths)
    found, policy = check_settings(conf, paths)
    return [*found, *check_broker(conf), *check_content(conf, policy)]
