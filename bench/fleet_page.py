"""How smooth the fleet page is on a large cloud, beside a small one, in headless Chromium with no GPU.

The daemons are separate processes on RabbitMQ and PostgreSQL, with 20 instances a node, which the conductor builds.
Each action has two times: the CPU time of the page's main thread (parsing, script, layout and painting), and the wait
from the event to the frame that shows its result. A frame at 60 Hz has 16.7 ms.
"""

import argparse
import statistics
import time

from bench.cloud import await_nodes, private_cloud
from bench.timing import say
from tests.rig.browser import FleetPage, start_browser
from tests.rig.servers import PostgreSQL

SMALL = 100
ZONES = 4
RACK = 25
PER_NODE = 20
BATCH = 1000
REPEATS = 20
MACHINE = {"VCPU": 128, "MEMORY_MB": 524288, "DISK_GB": 4000}
FLAVORS = {f"c{cpus}": {"VCPU": cpus, "MEMORY_MB": 4096 * cpus, "DISK_GB": 20} for cpus in (8, 4, 2, 1)}

PRELUDE = """
const [turn, last] = arguments, $ = (selector) => document.querySelector(selector);
const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
const changed = () => new Promise((done) => addEventListener("hashchange", done, { once: true }));
const go = (hash) => ((location.hash = hash), changed());
const refresh = () => dispatchEvent(new Event("visibilitychange"));
const point = () => {
  const { x, y } = $("canvas").getBoundingClientRect();
  const place = { bubbles: true, clientX: x + 3 + 30 * (turn % 2), clientY: y + 3 };
  $("canvas").dispatchEvent(new MouseEvent("mousemove", place));
};
"""
UNTIL_SHOWN = """
await new Promise((done) => {
  const check = () => !$("[aria-busy=true]") && (watcher.disconnect(), done());
  const watcher = new MutationObserver(check);
  watcher.observe($("main"), { subtree: true, attributes: true, attributeFilter: ["aria-busy"] });
  check();
});
await frame();
"""
ACTIONS = {
    "The measuring alone": ("fleet", ""),
    "Pointing at a node": ("fleet", "point()"),
    "Opening a node": ("fleet", "await go(`fleet?node=r1-cn-${turn + 1}`)"),
    "Choosing a resource": ("fleet", "await go(`fleet?resource=${['VCPU', 'MEMORY_MB'][turn % 2]}`)"),
    "Finding a node": ("fleet", "await go(`fleet?search=cn-${turn + 1}`)"),
    "A refresh of the map": ("fleet", "refresh()"),
    "A page of instances": ("instances", "await go(`instances?offset=${50 * (turn + 1)}`)"),
    "One of the last pages": ("instances", "await go(`instances?offset=${last - 50 * (turn + 1)}`)"),
    "A search that finds nothing": ("instances", "await go(`instances?search=nothing-${turn}`)"),
    "Opening an instance": ("instance", "await go(`instance?id=batch0-${turn + 1}`)"),
}


def fleet_of(nodes):
    racks = [f"r{n + 1}" for n in range(nodes // RACK)]
    return {
        "nodes": [{"name": f"{r}-cn-{{n}}", "count": RACK, "resources": MACHINE, "aggregates": [r]} for r in racks],
        "aggregates": [{"name": r, "zone": f"az{n % ZONES}", "metadata": {"rack": r}} for n, r in enumerate(racks)],
    }


def build(api, instances):
    for name, resources in FLAVORS.items():
        api.post("flavors", body={"name": name, "resources": resources})
    for number in range(instances // BATCH):
        body = {"name": f"batch{number}", "flavor": list(FLAVORS)[number % len(FLAVORS)], "count": BATCH}
        rows = api.post("instances", body=body | {"project": f"team{number % 50}"})
        api.await_instances([rows[-1]["id"]], lambda row: row["state"] == "active")
    while api.get("instances", state="building", limit=1):
        time.sleep(1)


def timed(page, action, *arguments):
    """The main thread's time and the wait, in ms."""

    def main_thread_s():
        metrics = page.browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    before = main_thread_s()
    body = f"const start = performance.now(); {action}; {UNTIL_SHOWN} return performance.now() - start"
    wait_ms = page.run(f"{PRELUDE} return (async () => {{ {body} }})()", *arguments)
    assert not page.texts("[role=alert], #status.bad:not(:empty)"), page.texts("main")
    return 1000 * (main_thread_s() - before), wait_ms


def measure(nodes):
    """The medians of each action's two times."""
    with private_cloud(PostgreSQL) as (cloud, _):
        cloud.start_all(fleet_of(nodes), 0)
        await_nodes(cloud, nodes)
        build(cloud.api, PER_NODE * nodes)
        say(f"{PER_NODE * nodes:,} instances are built")
        with start_browser() as browser:
            (page := FleetPage(browser)).sign_in(cloud.urls["conductor"], cloud.token)
            browser.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
            browser.set_script_timeout(400)
            medians = {}
            for name, (view, action) in ACTIONS.items():
                page.open(view)
                times = [timed(page, action, turn, PER_NODE * nodes) for turn in range(REPEATS)]
                medians[name] = [statistics.median(each) for each in zip(*times, strict=True)]
            page.open("losses")
            medians["Losing each rack, once"] = timed(page, "await go('losses?each=rack')")
            assert page.texts(".verdict"), page.texts("main")
            return medians


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000, help="a multiple of 100")
    nodes = parser.parse_args().nodes
    small, large = measure(SMALL), measure(nodes)
    print(f"| Median ms | Main thread, {SMALL} nodes | {nodes:,} | Ratio | Wait, {SMALL} nodes | {nodes:,} |")
    for name, (few_ms, few_wait_ms) in small.items():
        many_ms, wait_ms = large[name]
        print(f"| {name} | {few_ms:.1f} | {many_ms:.1f} | {many_ms / few_ms:.1f} | {few_wait_ms:.0f} | {wait_ms:.0f} |")


if __name__ == "__main__":
    main()
