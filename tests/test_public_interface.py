"""The public names, signatures, result fields and flags are pinned in `public_interface.txt`.

A released line may only gain options. After adding to the interface, run this file as a script.
"""

import argparse
import dataclasses
import inspect
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

import linlens
import linlens.compat
import linlens.records
import linlens.torch
from linlens.cli.commands import COMMANDS
from linlens.records.result import Result

PINNED = Path(__file__).with_name("public_interface.txt")
MODULES = (linlens, linlens.torch, linlens.compat)


def signature(function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([p for p in parameters if p.name != "self"]))


def members(name, kind):
    """Those that linlens defines, not those inherited from scikit-learn or torch."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("linlens")]
    for member in sorted({key for base in ours for key in vars(base) if not key.startswith("_")}):
        value = getattr(kind, member, None)
        if isinstance(value, property):
            yield f"{name}.{member}"
        elif inspect.isroutine(value) and not member.startswith("set_"):
            yield f"{name}.{member}{signature(value)}"


def python_names():
    for module in MODULES:
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value) and issubclass(value, Exception):
                yield f"{path}: {', '.join(base.__name__ for base in value.__bases__)}"
            else:
                yield path + (signature(value) if callable(value) else "")
                yield from members(path, value) if inspect.isclass(value) else ()


def result_fields():
    """They are also the JSON keys. A record that was renamed is listed under its old name too."""
    for found in pkgutil.walk_packages(linlens.records.__path__, "linlens.records."):
        module = import_module(found.name)
        for name, kind in inspect.getmembers(module, inspect.isclass):
            if kind.__module__ == module.__name__ and dataclasses.is_dataclass(kind):
                names = [field.name for field in dataclasses.fields(kind)]
                names += kind.json_properties if issubclass(kind, Result) else ()
                yield f"record {name}: {' '.join(names)}"


def flags():
    for command in COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        COMMANDS[command][0](parser)
        for action in parser._actions:
            default = "" if action.default in (None, False, (), []) else f" = {action.default}"
            yield f"linlens {command} {' '.join(action.option_strings) or action.dest.upper()}{default}"


def current():
    return [*python_names(), *result_fields(), *flags()]


def test_the_interface_is_the_pinned_one():
    assert current() == PINNED.read_text(encoding="utf-8").splitlines()


def test_the_api_page_lists_every_public_name():
    page = (PINNED.parent.parent / "docs" / "reference" / "api.md").read_text(encoding="utf-8")
    assert [name for module in MODULES for name in module.__all__ if f"`{name}" not in page] == []


def test_importing_linlens_loads_nothing_heavy():
    script = "import sys, linlens.cli; print(*{'numpy', 'sklearn', 'torch', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_a_dense_fit_loads_no_package_that_it_does_not_use():
    script = (
        "import sys, linlens; linlens.LinearSVM().fit([[0.0], [1.0]], [0, 1]);"
        "print(*{'ml_dtypes', 'numba', 'torch', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_bfloat16_is_read_in_a_process_that_has_not_met_it(tmp_path):
    np.save(tmp_path / "x.npy", np.array([[0x3F80, 0xC000]], "<u2").view("V2"))
    script = f"import linlens; print(linlens.read({str(tmp_path / 'x.npy')!r}).X.astype(float).tolist())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[[1.0, -2.0]]"


if __name__ == "__main__":
    PINNED.write_text("\n".join(current()) + "\n", encoding="utf-8")
