"""Discovers a package's modules and classes, so that a new command, route or filter needs only a new file."""

import importlib
import pkgutil
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


def modules_of(package: ModuleType) -> list[ModuleType]:
    return [importlib.import_module(f"{package.__name__}.{m.name}") for m in pkgutil.iter_modules(package.__path__)]


def classes_of(package: ModuleType, base: type[T]) -> list[type[T]]:
    """The public, concrete subclasses of `base` that the package's modules define."""
    return [
        found
        for module in modules_of(package)
        for name, found in vars(module).items()
        if isinstance(found, type) and issubclass(found, base) and found.__module__.startswith(module.__name__)
        if not name.startswith("_") and not getattr(found, "__abstractmethods__", None)
    ]
