"""axonc compiles one neural network to several chips, and checks every build.

import axonc

net = axonc.load("cuba.nn", params={"n": 2000})
recording = axonc.run(net, steps=1000)
build = axonc.compile(net, target="loihi", out="build/cuba")
report = axonc.validate(build)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from axonc import algorithms as algorithms
    from axonc import nn as nn
    from axonc.api.build import Build as Build
    from axonc.api.compiling import check as check
    from axonc.api.compiling import compile as compile
    from axonc.api.loading import load as load
    from axonc.api.loading import loads as loads
    from axonc.api.loading import save as save
    from axonc.api.loop import Loop as Loop
    from axonc.api.loop import freeze as freeze
    from axonc.api.measuring import metrics as metrics
    from axonc.api.running import accuracy as accuracy
    from axonc.api.running import run as run
    from axonc.api.sampling import samples as samples
    from axonc.api.torch_export import to_torch as to_torch
    from axonc.api.torch_import import from_torch as from_torch
    from axonc.api.validating import Validation as Validation
    from axonc.api.validating import validate as validate
    from axonc.compiler.diagnostics import AxoncError as AxoncError
    from axonc.compiler.diagnostics import AxoncWarning as AxoncWarning
    from axonc.compiler.diagnostics import BuildFault as BuildFault
    from axonc.compiler.diagnostics import DoesNotFit as DoesNotFit
    from axonc.compiler.diagnostics import InputError as InputError
    from axonc.compiler.diagnostics import OverflowFault as OverflowFault
    from axonc.compiler.ir.network import Network as Network
    from axonc.frontends.builder.network import Builder as Builder
    from axonc.frontends.builder.values import units as units
    from axonc.report.page import write_report as write_report
    from axonc.runtime.recording.recording import Recording as Recording

# Each name is imported on first use, so that the command line starts without NumPy.
_HOMES = {
    "api.build": ["Build"],
    "api.compiling": ["check", "compile"],
    "api.loading": ["load", "loads", "save"],
    "api.loop": ["Loop", "freeze"],
    "api.measuring": ["metrics"],
    "api.running": ["accuracy", "run"],
    "api.sampling": ["samples"],
    "api.torch_export": ["to_torch"],
    "api.torch_import": ["from_torch"],
    "api.validating": ["Validation", "validate"],
    "compiler.diagnostics": ["AxoncError", "AxoncWarning", "BuildFault", "DoesNotFit", "InputError", "OverflowFault"],
    "compiler.ir.network": ["Network"],
    "frontends.builder.network": ["Builder"],
    "report.page": ["write_report"],
    "runtime.recording.recording": ["Recording"],
}
_MODULES = {"algorithms": "algorithms", "nn": "nn", "units": "frontends.builder.values.units"}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*_MODULES, *(name for names in _HOMES.values() for name in names)]
