"""Replays one trace under several configurations."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from oslo_config import cfg
from tqdm import tqdm

from roost.agent.discovery import overcommit
from roost.agent.fleet_file import Fleet
from roost.cli.output import printable, warn
from roost.cli.replay.replay import Replay, Result, Sample
from roost.cli.replay.trace import Arrival
from roost.common import config, wire
from roost.common.errors import InvalidInput
from roost.common.files.text import read_text
from roost.common.instances import Flavor
from roost.common.shape import parse_shape
from roost.sched.decision.ignored_metadata import ignored_metadata
from roost.sched.decision.policy import Policy, load_policy

BASELINE = "(baseline)"


class Run(NamedTuple):
    name: str
    result: Result
    samples: Sequence[Sample]


def load_configurations(base: Sequence[str], others: Sequence[str]) -> dict[str, cfg.ConfigOpts]:
    """The `base` files alone, then with each of `others` on top. All are validated before any replay starts."""
    found = {BASELINE: load_configuration(base)}
    for path in others:
        try:
            found[path] = load_configuration([*base, path])
        except InvalidInput as error:
            raise InvalidInput(f"--compare {path}: {error.message}") from None
    return found


def read_flavors(path: str) -> list[Flavor]:
    """Read flavors from the output of `roost flavor list -f json`."""
    flavors = wire.decode(read_text(path), list[Flavor], path)
    for flavor in flavors:
        try:
            parse_shape(flavor.resources, flavor.extra_specs)
        except InvalidInput as error:
            raise InvalidInput(f"{path}, flavor {flavor.name}: {error.message}") from None
    return flavors


def compare(
    fleet: Fleet,
    arrivals: Sequence[Arrival],
    confs: Mapping[str, cfg.ConfigOpts],
    flavors: Sequence[Flavor] = (),
    *,
    queue: bool = False,
) -> Iterator[Run]:
    """Replay the trace under each configuration, with a progress bar if standard error is a terminal."""
    for name, conf in confs.items():
        replay = Replay(fleet, conf, flavors, queue=queue)
        warn_of_ignored_metadata(fleet, replay.policy, f"with {name}, " if len(confs) > 1 else "")
        with tqdm(arrivals, printable(name), leave=False, unit=" arrivals", disable=not sys.stderr.isatty()) as shown:
            result = replay.run(shown)
        yield Run(name, result, replay.samples)


def warn_of_ignored_metadata(fleet: Fleet, policy: Policy, prefix: str = "") -> None:
    keys = dict.fromkeys(key for aggregate in fleet.seeds.aggregates for key in aggregate.metadata)
    for warning in ignored_metadata(policy, keys):
        warn(prefix + warning)


def load_configuration(paths: Sequence[str]) -> cfg.ConfigOpts:
    conf = config.load([f"--config-file={path}" for path in paths], [overcommit.OPTIONS])
    load_policy(conf)
    for warning in config.warnings(conf):
        warn(warning)
    return conf
