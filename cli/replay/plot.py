"""Draws replays side by side: how full the scarcest resource class was, and how much of it had been refused."""

from collections.abc import Sequence
from pathlib import Path

from roost.cli.output import printable
from roost.cli.replay.comparison import Run
from roost.cli.replay.replay import Result
from roost.common.errors import InvalidInput, RoostError, quoted

FORMATS = (".png", ".svg", ".pdf")
_DASHES = ("-", "--", "-.", ":")


def check_plot(path: str) -> None:
    """Fail now on whatever would fail after a long replay."""
    if Path(path).suffix.lower() not in FORMATS:
        raise InvalidInput(f"the name of a plot ends in {', '.join(FORMATS)}, and {quoted(path)} does not")
    if not Path(path).parent.is_dir():
        raise InvalidInput(f"cannot write {path}: there is no such folder")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise RoostError("--plot needs matplotlib: install Roost with its extra `plot`") from None


def draw(runs: Sequence[Run], path: str) -> None:
    from matplotlib.figure import Figure

    name = _scarcest([run.result for run in runs])
    timed = any(run.samples and run.samples[0].at < run.samples[-1].at for run in runs)
    figure = Figure(figsize=(8, 6), layout="constrained")
    used, refused = figure.subplots(2, sharex=True)
    lines = []
    for index, (_, result, samples) in enumerate(runs):
        across = [sample.at / 3600 if timed else sample.arrivals for sample in samples]
        percent = [100 * sample.used.get(name, 0) / (result.capacity.get(name) or 1) for sample in samples]
        dashes = _DASHES[index % len(_DASHES)]
        lines += used.plot(across, percent, linestyle=dashes)
        refused.plot(across, [sample.refused.get(name, 0) for sample in samples], linestyle=dashes)
    used.set(ylabel=f"{name} in use (%)", ylim=(0, 102))
    refused.set(ylabel=f"{name} refused so far", xlabel="Hours" if timed else "Arrivals")
    for text in refused.legend(lines, [printable(run.name) for run in runs]).get_texts():
        text.set_parse_math(False)
    for axes in (used, refused):
        axes.grid(alpha=0.3)
    try:
        figure.savefig(path, dpi=120)
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from None


def _scarcest(results: Sequence[Result]) -> str:
    """The resource class that came nearest to running out."""
    peaks = [(used / result.capacity[name], name) for result in results for name, used in result.peak_used.items()]
    return max(peaks, default=(0, "Capacity"))[1]
