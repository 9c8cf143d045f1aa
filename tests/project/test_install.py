"""Installed outside the checkout, from a wheel and from a git URL alike, the demo runs. Requirements have bounds."""

import configparser
import re
import shutil
import subprocess

import pytest

from roost.common.names import STANDARD_TRAITS
from tests.rig.checkout import borrowing_venv, copy_checkout
from tests.rig.needs import ROOT


def run(*command, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_the_demo_runs_from_an_installed_package(source, tmp_path):
    copy, venv = tmp_path / "copy", tmp_path / "venv"
    copy_checkout(copy)
    borrowing_venv(venv)
    pip, alone = (venv / "bin/python", "-m", "pip", "--quiet"), ("--no-deps", "--no-build-isolation", "--no-index")
    if source == "wheel":
        run(*pip, "wheel", *alone, "--wheel-dir", tmp_path, copy)
        [target] = tmp_path.glob("roost-*.whl")
    else:
        for words in ("init", "add .", "-c user.name=Test -c user.email=test@example.org commit -m Copy"):
            run("git", *words.split(), cwd=copy)
        target = f"git+file://{copy}"
    run(*pip, "install", "--ignore-installed", *alone, target)
    shutil.rmtree(copy)

    assert str(venv) in run(
        venv / "bin/python", "-c", "import roost.sched.ledger.cache as m; print(m.__file__)", cwd=venv
    )
    [etc] = venv.glob("lib/*/site-packages/roost/etc")
    for name in ("alerts.yml", "dashboard.json"):
        assert (etc / name).read_text() == (ROOT / "etc" / name).read_text()
    shown = run(venv / "bin/roost", "demo", cwd=venv)
    for expected in ("this-machine", "baremetal", "is short of 512 MEMORY_MB", "all agree"):
        assert expected in shown
    assert re.search(r"(?s)\n1 +tune-1 and 3 more .*room is held.*delete train.*tune-4 +active +ml", shown)
    assert re.search(r"(?s)room for 1, where 0 fit now.*\[1/1\] done=1.*create big", shown)


def test_all_that_users_install_has_a_lower_bound_for_test_lowest_to_pin():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    extras = [text for name, text in setup["options.extras_require"].items() if name not in ("test", "lint")]
    requirements = " ".join([setup["options"]["install_requires"], *extras]).split()
    assert [each for each in requirements if not re.match(r"[\w.-]+>=\d", each)] == []


def test_the_installed_os_traits_has_each_trait_that_the_source_names():
    folders = ("common", "sched", "agent", "conductor", "cli")
    source = "".join(path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py"))
    named = set(re.findall(r'"((?:COMPUTE|HW|MISC|OWNER|STORAGE)_[A-Z0-9_]+)"', source))
    assert "COMPUTE_SOUND_MODEL_VIRTIO" in named
    # Some are prefixes, to which the source adds a model's name.
    assert {name for name in named if not any(trait.startswith(name) for trait in STANDARD_TRAITS)} == set()
