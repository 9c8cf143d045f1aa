"""Maps each top-level folder into the `roost` namespace; all else is in setup.cfg.

`sched` is also a module of the standard library, which would win over a package of that name.
"""

from setuptools import find_packages, setup

FOLDERS = ("common", "sched", "agent", "conductor", "cli", "testing", "etc")

setup(
    package_dir={f"roost.{folder}": folder for folder in FOLDERS},
    packages=[
        *(f"roost.{folder}" for folder in FOLDERS),
        *(f"roost.{folder}.{inner}" for folder in FOLDERS for inner in find_packages(folder)),
    ],
)
