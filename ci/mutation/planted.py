"""Reads planted.toml: faults of the kinds that ship in real kernels."""

import re
import tomllib
from pathlib import Path

from mutant import KERNELS, Edit, Mutant


def locate(file: str, old: str, new: str) -> Edit:
    """Ignores how the source is wrapped, and insists on one match, so that a stale fault cannot go unnoticed."""
    matches = list(re.finditer(r"\s+".join(map(re.escape, old.split())), (KERNELS / file).read_text()))
    if len(matches) != 1:
        raise ValueError(f"planted.toml: {file} has {len(matches)} places that read: {old}")
    return Edit(file, *matches[0].span(), new)


def all_mutants() -> list[Mutant]:
    classes = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    return [
        Mutant(kind, name, tuple(locate(*edit) for edit in edits))
        for kind, faults in classes.items()
        for name, edits in faults.items()
    ]
