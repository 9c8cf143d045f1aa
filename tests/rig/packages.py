"""Third parties' packages, for tests of plug-ins."""

import sys

import pytest
from stevedore import ExtensionManager


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a module and its package's metadata on the path, as pip would. `entry_points` is in the INI form."""
    installed = []

    def put(name, source, entry_points):
        (tmp_path / f"{name}.py").write_text(source)
        (info := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(entry_points)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(ExtensionManager, "ENTRY_POINT_CACHE", {})  # stevedore looks once in each process
        installed.append(name)

    yield put
    for name in installed:
        sys.modules.pop(name, None)
