"""yolort's required packages: the extra "full", or with YOLORT_INSTALL=serve the extra "serve".

An extra can only add packages, so an install that is smaller than the default has to be chosen when the wheel is built.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

CHOICES = "full", "serve"


def requirements_of(extra: str, extras: Mapping[str, Sequence[str]]) -> list[str]:
    """With each `yolort[...]` written out, so that no installer looks for that name on PyPI."""
    found = []
    for requirement in extras[extra]:
        if requirement.startswith("yolort["):
            for inner in requirement.removeprefix("yolort[").removesuffix("]").split(","):
                found += requirements_of(inner, extras)
        else:
            found.append(requirement)
    return found


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, list[str]]:
    choice = os.environ.get("YOLORT_INSTALL") or "full"
    if choice not in CHOICES:
        raise SystemExit(f"YOLORT_INSTALL is {choice!r}. Use {' or '.join(CHOICES)}.")
    return {"dependencies": requirements_of(choice, project["optional-dependencies"])}


def dynamic_wheel(settings: Mapping[str, Any]) -> dict[str, bool]:
    """A wheel's dependencies may differ from those of the source archive that it is built from."""
    return {"dependencies": True}
