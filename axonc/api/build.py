"""A build: a folder with a manifest, the stored networks, and `target/`, which holds what the chip gets."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from axonc.api.manifest import (
    FORMAT,
    INTERFACE,
    LATER_KEYS,
    MANIFEST,
    NETWORKS,
    SUMMARY_KEYS,
    TARGET,
    VALIDATION,
    describe,
    describe_cores,
    read_manifest,
    require_unedited,
    write_manifest,
)
from axonc.api.migration import migrate, needs_migration
from axonc.api.subjects import require_argument
from axonc.compiler import store
from axonc.compiler.diagnostics import AxoncError, BuildFault, InputError
from axonc.compiler.files import ScratchFolder, note_input, plain, replacing_file, replacing_folder, require_no_input
from axonc.compiler.html_table import html_table
from axonc.compiler.ir.network import Network
from axonc.compiler.lowered import Interface, Lowered
from axonc.frontends.arrays import check_is_file
from axonc.targets import target_class
from axonc.targets.common.options import read_json
from axonc.targets.common.target import Emulator, Footprint

_COMPILED = (MANIFEST, NETWORKS, INTERFACE, TARGET)  # what compiling puts into a build's folder


class Build:
    """Opens a build folder, of this release or an earlier one."""

    def __init__(self, path: str | Path) -> None:
        require_argument(path, "path", str | os.PathLike, "name a build's folder, or make one with axonc.compile")
        self.path = Path(path)
        self.seconds: float | None = None  # what compiling took, if this process did it
        self.chip_seed: int | None = None  # of the virtual chip that it runs on, if not the ideal one
        self._temporary: ScratchFolder | None = None  # holds `path`, if the user named no folder
        self._unsaved_validation: dict[str, Any] | None = None  # of a build that is read-only
        self.manifest = read_manifest(self.path)
        self.target_folder = self.path / TARGET  # what the chip gets
        if needs_migration(self.manifest):
            self._migrate()
        for name in _COMPILED:
            note_input(self.path / name)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the same folder. A temporary one may be gone by then, so its files travel along."""
        facts = {"seconds": self.seconds, "chip_seed": self.chip_seed}
        if self._temporary is None:
            return Build, (self.path.absolute(),), facts
        files = (path for path in self.path.rglob("*") if path.is_file())
        contents = {file.relative_to(self.path): file.read_bytes() for file in files}
        return _from_contents, (contents,), facts

    @classmethod
    def _owning(cls, scratch: ScratchFolder, path: Path) -> "Build":
        """The build at `path`, inside a temporary folder that lasts as long as the result."""
        build = cls(path)
        build._temporary = scratch
        return build

    def _migrate(self) -> None:
        self._migrated = ScratchFolder()
        with self.reading_tables():
            self.manifest = migrate(self.path, self.manifest, self.network, self.lowered, self._migrated.path)
        self.target_folder = self._migrated.path / TARGET

    def _stored(self, name: str, expected: type[store.Stored]) -> store.Stored:
        check_is_file(self.path / name)
        require_unedited(self.path / name, self.manifest)
        return store.load(self.path / name, expected)

    def __repr__(self) -> str:
        return f"<Build for {self.target} in {self.path}: {self.core_word}={self.cores}, chips={self.chips}>"

    def _repr_html_(self) -> str:
        caption = f"{self.cores:,} {self.core_word} on {self.chips:,} chips of {self.target}"
        usage = [(use["resource"], round(use["used"]), round(use["capacity"])) for use in self.manifest["usage"]]
        usage_table = html_table(caption, ("resource", "most used", "capacity"), usage)
        changes_table = html_table("", ("changes to the model",), [(change,) for change in self.changes])
        return usage_table + changes_table

    @property
    def last_validation(self) -> dict[str, Any] | None:
        if self._unsaved_validation is not None:
            return self._unsaved_validation
        return read_json(self.path / VALIDATION) if (self.path / VALIDATION).exists() else None

    def keep_validation(self, results: Mapping[str, Any]) -> None:
        if os.access(self.path, os.W_OK):  # a build that is read-only can still be validated
            with replacing_file(self.path / VALIDATION) as file:
                file.write(json.dumps(plain(results)).encode())
        else:
            self._unsaved_validation = plain(results)

    @property
    def target(self) -> str:
        return str(self.manifest["target"])

    @property
    def core_word(self) -> str:
        return target_class(self.target).core_word

    @property
    def cores(self) -> int:
        return int(self.manifest["cores"])

    @property
    def chips(self) -> int:
        return int(self.manifest["chips"])

    @property
    def changes(self) -> list[str]:
        """Every way in which the build differs from the model as written."""
        return list(self.manifest["changes"])

    @property
    def summary(self) -> dict[str, Any]:
        return {key: self.manifest[key] for key in (*SUMMARY_KEYS, *LATER_KEYS)}

    @cached_property
    def interface(self) -> Interface:
        return self._stored(INTERFACE, Interface)

    @cached_property
    def _networks(self) -> tuple[Network, Lowered]:
        network, lowered = self._stored(NETWORKS, tuple)
        return network, lowered

    @property
    def network(self) -> Network:
        """The model as written."""
        return self._networks[0]

    @property
    def lowered(self) -> Lowered:
        return self._networks[1]

    def emulator(self) -> Emulator:
        """Reads the emitted files afresh. Use it within `reading_tables`."""
        if self.manifest["map_only"]:
            raise InputError(f"{self.path} has no synapses", help="compile it again without --map-only")
        try:
            ideal = target_class(self.target).load(self.target_folder, self.manifest["io_map"])
        except InputError as error:  # from a reader that users' files share with emitted ones
            raise BuildFault(error.message, error.span, notes=error.notes, help="compile the model again") from None
        return ideal if self.chip_seed is None else ideal.virtual_chip(self.chip_seed)

    def on_virtual_chip(self, seed: int) -> "Build":
        """The same build, for `run` and `Loop` to emulate on the analog chip that `validate` gives this number."""
        require_argument(seed, "seed", int, "number the chip from 0")
        chosen = object.__new__(Build)
        vars(chosen).update(vars(self), chip_seed=seed)
        return chosen

    @contextmanager
    def reading_tables(self) -> Iterator[None]:
        """Files can be damaged in more ways than a decoder checks for by name. Those too are a fault of the build."""
        try:
            yield
        except AxoncError:
            raise
        except (OSError, EOFError, ValueError, LookupError, TypeError, ArithmeticError, AttributeError) as error:
            raise BuildFault(
                f"the files in {self.target_folder} cannot be decoded",
                notes=[f"{type(error).__name__}: {error}"],
                help="if they were not edited, this is a bug in axonc",
            ) from error


def _from_contents(contents: Mapping[Path, bytes]) -> Build:
    scratch = ScratchFolder()
    for name, content in contents.items():
        file = scratch.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return Build._owning(scratch, scratch.path)


def require_replaceable(path: Path) -> None:
    for name in (*_COMPILED, VALIDATION):
        require_no_input(path / name)
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    try:
        ours = read_json(path / MANIFEST).get("format") == FORMAT
    except InputError:
        ours = False
    if not ours:
        raise InputError(f"{path} exists and is not a build, so it is left alone", help="choose another folder with -o")


@contextmanager
def writing_build(path: Path) -> Iterator[Path]:
    """Yields a draft that replaces the build at `path`. Files that the user put beside the manifest are kept."""
    require_replaceable(path)
    with replacing_folder(path) as draft:
        (draft / TARGET).mkdir()
        yield draft
        if path.exists():
            _copy_users_files(path, draft)


def _copy_users_files(build: Path, draft: Path) -> None:
    def own_files(folder: str, _: list[str]) -> tuple[str, ...]:
        return (*_COMPILED, VALIDATION) if Path(folder) == build else ()

    shutil.copytree(build, draft, symlinks=True, dirs_exist_ok=True, ignore=own_files)


def write_description(
    folder: Path, network: Network, lowered: Lowered, footprint: Footprint, facts: Mapping[str, Any]
) -> None:
    """Writes all but `target/`. `facts` are the manifest's entries that the other arguments do not give."""
    stored = lowered
    if facts["map_only"]:  # it cannot be run, so its lowered projections would only double what a large model stores
        stored = replace(lowered, network=replace(lowered.network, projections=()))
    store.save((network, stored), folder / NETWORKS)
    store.save(Interface.of(network, lowered), folder / INTERFACE)
    description = describe(network, lowered, footprint, map_only=facts["map_only"])
    write_manifest(folder, {**description, **describe_cores(footprint), **facts})
