"""The same random trees, writes and queries go to the real Placement and to Roost."""

import json
import random
import uuid
from urllib.parse import urlencode

import pytest

from tests.rig.placement import written

pytestmark = pytest.mark.peers

CLASSES = ["VCPU", "MEMORY_MB", "DISK_GB"]
TRAITS = ["HW_CPU_X86_AVX", "STORAGE_DISK_SSD", "HW_NUMA_ROOT"]
AGGREGATES = [str(uuid.UUID(int=n)) for n in (1, 2, 3)]
SHARING = "MISC_SHARES_VIA_AGGREGATE"


class World:
    def __init__(self, seed, servers):
        self.chance, self.servers = random.Random(seed), servers
        self.providers, self.pools = [], set()
        self.consumers = [self.new_id() for _ in range(6)]
        for _ in range(4):
            tree = [self.add(None)]
            for _ in range(self.chance.choice([0, 0, 2, 3])):
                tree.append(self.add(self.chance.choice(tree)))
        for _ in range(seed % 3):
            self.pools.add(self.add(None, [SHARING]))

    def new_id(self):
        return str(uuid.UUID(int=self.chance.getrandbits(128)))

    def some(self, items, odds):
        return [item for item in items if self.chance.random() < odds]

    def amounts(self, classes=CLASSES):
        chosen = self.chance.sample(classes, self.chance.randint(1, min(2, len(classes))))
        return {name: self.chance.choice([1, 2, 2, 4]) for name in chosen}

    def add(self, parent, traits=()):
        pick, key = self.chance.choice, self.new_id()
        inventories = {
            name: {
                "total": pick([4, 8, 12]),
                "reserved": pick([0, 0, 1]),
                "allocation_ratio": pick([1.0, 1.5]),
                "max_unit": pick([3, 100, 100]),
                "step_size": pick([1, 1, 1, 2]),
            }
            for name in self.some(CLASSES, 0.7)
        }
        traits, aggregates = [*traits, *self.some(TRAITS, 0.5)], self.some(AGGREGATES, 0.45)
        for server in self.servers:
            server.provider(key, inventories, traits, aggregates, parent, key)
        self.providers.append(key)
        return key

    def write(self):
        """The body of a POST /allocations, which is often refused."""
        body = {}
        for key in self.chance.sample(self.consumers, self.chance.choice([1, 1, 2])):
            generation = self.servers[0].get(f"/allocations/{key}").get("consumer_generation")
            providers = self.chance.sample(self.providers, self.chance.choice([1, 1, 2] + [0] * bool(generation)))
            allocations = {provider: self.amounts() for provider in providers}
            body[key] = written(allocations, generation=generation if self.chance.random() < 0.9 else 7)
        return body

    def conditions(self, suffix, version):
        pick, chance = self.chance.choice, self.chance.random
        (a, b), (x, y) = self.chance.sample(TRAITS, 2), self.chance.sample(AGGREGATES, 2)
        if chance() < 0.35:
            yield f"required{suffix}", pick([a, f"!{a}", f"{a},!{b}", f"{a},{b}", *[f"in:{a},{b}"] * (version == 39)])
        for _ in range(pick([0, 0, 0, 0, 1, 1, 2])):
            yield f"member_of{suffix}", pick([x, y, f"in:{x},{y}", *[f"!{x}"] * (version >= 32)])
        if version >= 31 and chance() < 0.12:
            yield f"in_tree{suffix}", pick(self.providers)

    def query(self):
        """Returns its parameters and its microversion."""
        pick, version = self.chance.choice, self.chance.choice([39, 39, 39, 36, 28])
        named, policy = pick([[], [], ["1"], ["1", "2"]]), pick(["none", "isolate"])
        # Under isolate, Placement inflates a class that is in both the unnamed group and a named one.
        apart = policy == "isolate" and named
        groups = {suffix: self.amounts(CLASSES[1:] if apart else CLASSES) for suffix in named}
        if not named or self.chance.random() < 0.6:
            groups[""] = self.amounts(CLASSES[:1] if apart else CLASSES)
        pairs = [("group_policy", policy)]
        for suffix, amounts in groups.items():
            pairs += [(f"resources{suffix}", as_text(amounts)), *self.conditions(suffix, version)]
        if version >= 36 and self.chance.random() < 0.2:
            pairs.append(("root_required", pick(["", "!"]) + pick(TRAITS)))
        if version >= 36 and named and self.chance.random() < 0.4:
            bare = [("required_bare", pick(TRAITS))] if len(named) == 1 else []
            pairs += [*bare, ("same_subtree", ",".join(named + ["_bare"] * len(bare)))]
        return pairs, version


def as_text(amounts):
    return ",".join(f"{name}:{amount}" for name, amount in amounts.items())


def unordered(value):
    if isinstance(value, list):
        return sorted(map(unordered, value), key=json.dumps)
    return {key: unordered(value[key]) for key in sorted(value)} if isinstance(value, dict) else value


def compare_candidates(world, pairs, version):
    """Returns how many candidates were compared."""
    path = f"/allocation_candidates?{urlencode(pairs)}"
    theirs, ours = (unordered(server.get(path, version)) for server in world.servers)
    if world.pools and {"resources", "resources1"} <= dict(pairs).keys():
        # Placement loses, at random, some of the candidates in which pools alone serve the unnamed group.
        lost = [each for each in ours["allocation_requests"] if each not in theirs["allocation_requests"]]
        if lost:
            assert all(each in ours["allocation_requests"] for each in theirs["allocation_requests"]), path
            assert version < 34 or all(set(each["mappings"][""]) <= world.pools for each in lost), path
        if lost or version < 34:
            return 0
    assert ours == theirs, (path, version)
    return len(ours["allocation_requests"])


@pytest.mark.parametrize("seed", range(3))
def test_roost_answers_as_placement_does(seed, placement, view):
    world = World(seed, (placement, view))
    statuses = set()
    for _ in range(25):
        body = world.write()
        theirs, ours = (server.call("POST", "/allocations", body) for server in world.servers)
        assert ours.status_code == theirs.status_code, (body, ours.text, theirs.text)
        assert ours.ok or ours.json()["errors"][0]["code"] == theirs.json()["errors"][0]["code"]
        statuses.add(ours.status_code)
    assert statuses == {204, 409}
    parts = ("", "/usages", "/allocations", "/inventories")
    paths = [f"/resource_providers/{key}{part}" for key in world.providers for part in parts]
    paths += [f"/allocations/{key}" for key in world.consumers] + ["/usages?project_id=p"]
    for _ in range(15):
        pairs = [("resources", as_text(world.amounts())), *world.conditions("", 39)]
        paths.append(f"/resource_providers?{urlencode(pairs)}")
    for path in paths:
        assert unordered(view.get(path)) == unordered(placement.get(path)), path
    assert sum(compare_candidates(world, *world.query()) for _ in range(80)) > 40
