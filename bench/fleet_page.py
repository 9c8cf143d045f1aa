"""How smooth the fleet page is on a large fleet, beside a small one, in headless Chromium with no GPU.

python -m bench.fleet_page [--nodes N] [--screenshot FILE]

Each action is timed by the CPU time of the page's main thread, from the event to the end of the frame that shows its
result: parsing, script, layout and painting, but not the wait for the conductor. A frame at 60 Hz has 16.7 ms.
The row `nothing` is what the measuring itself costs.
"""

import argparse
import statistics
import tempfile

from roost.common.context import Context
from roost.common.instances import Build
from roost.testing import Cloud, wait_until
from tests.rig.browser import start_browser

SMALL = 100
ZONES = 4
REPEATS = 30
INSTANCES = 1000
MACHINE = {"VCPU": 64, "MEMORY_MB": 262144, "DISK_GB": 2000}

PRELUDE = """
const [turn, token] = arguments, $ = (id) => document.getElementById(id);
const changed = (id) => new Promise((done) => new MutationObserver(done).observe($(id), { childList: true }));
const point = (type) => {
  const canvas = document.querySelector("canvas"), { x, y } = canvas.getBoundingClientRect();
  canvas.dispatchEvent(new MouseEvent(type, { clientX: x + 3 + 30 * (turn % 2), clientY: y + 3 }));
};
"""
ACTIONS = {
    "nothing": "",
    "point at a node": "point('mousemove')",
    "open a node": "point('click'); await changed('node')",
    "choose a resource": "$('resources').children[turn % 4].click()",
    # Signing in again runs the very refresh that the page's timer does.
    "refresh": "$('token').value = token; $('sign-in').requestSubmit(); await changed('status')",
}
NEXT_FRAME = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def fleet_of(nodes):
    names = [f"az{n + 1}" for n in range(ZONES)]
    counts = [len(range(n, nodes, ZONES)) for n in range(ZONES)]
    return {
        "nodes": [
            {"name": f"{zone}-cn-{{n}}", "count": count, "resources": MACHINE, "aggregates": [zone]}
            for zone, count in zip(names, counts, strict=True)
        ],
        "aggregates": [{"name": zone, "zone": zone} for zone in names],
    }


def load(cloud, instances):
    """Of several sizes, on nodes drawn at random, so that the map has many shades."""
    for eighths in (7, 5, 3, 1):
        resources = {name: total * eighths // 8 for name, total in MACHINE.items()}
        cloud.conductor.build_instances(Context(), Build(name=f"s{eighths}", resources=resources, count=instances // 4))
        cloud.settled(f"s{eighths}-{instances // 4}")
    wait_until(lambda: not any(each.state.busy for each in cloud.conductor.get_instances(Context())), 300)


def main_thread_ms(browser):
    metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
    return 1000 * next(each["value"] for each in metrics if each["name"] == "TaskDuration")


def measure(nodes, screenshot=None):
    """The median and the longest time of each action."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Cloud(folder, fleet_of(nodes), {"filter_scheduler": {"weight_classes": ""}}, transport="local") as cloud,
        start_browser() as browser,
    ):
        load(cloud, min(INSTANCES, nodes // 2))
        browser.get(cloud.url)
        browser.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})

        def timed(action, turn):
            start = main_thread_ms(browser)
            script = f"{PRELUDE} return (async () => {{ {ACTIONS[action]}; {NEXT_FRAME} }})()"
            browser.execute_script(script, turn, cloud.token)
            return main_thread_ms(browser) - start

        timed("refresh", 0)
        assert browser.find_element("css selector", "#totals strong").text == f"{nodes:,}"
        times = {action: [timed(action, turn) for turn in range(REPEATS)] for action in ACTIONS}
        if screenshot:
            browser.save_screenshot(screenshot)
    return {action: (statistics.median(each), max(each)) for action, each in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--screenshot", metavar="FILE", help="of the large fleet, as PNG")
    args = parser.parse_args()
    small, large = measure(SMALL), measure(args.nodes, args.screenshot)
    print(f"{'median ms':<18}{f'{SMALL} nodes':>12}{f'{args.nodes:,} nodes':>14}{'ratio':>7}{'longest':>9}")
    for action in ACTIONS:
        (few, _), (many, longest) = small[action], large[action]
        print(f"{action:<18}{few:>12.1f}{many:>14.1f}{many / few:>7.1f}{longest:>9.1f}")


if __name__ == "__main__":
    main()
