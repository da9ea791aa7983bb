"""Checkpoints, named and shaped as nerfstudio's commands expect, and holding only tensors and plain types."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import replacing
from w2m_ns.files.pointers import refuse_pointer
from w2m_ns.files.splats import is_splat
from w2m_ns.publish.run import load_tensors, private_folder, save_tensors
from w2m_ns.studio.stages import Stages

VERSION = 4
"""Version 1 held a blind decoder's arrays where version 2 holds the bytes of the whole record. Version 3 adds
the fit's settings, its poses and exposures, and the size at which it was scored. Version 4 holds the scene
once: its record lacks it, and of the marked scene there are only the fields that differ. It adds the anchors' worth."""


def latest(folder: Path) -> Path | None:
    return max(folder.glob("step-?????????.ckpt"), default=None)


def save(stages: Stages, extra: dict[str, Any], folder: Path, run_folder: Path, keep_older: bool) -> None:
    state = stages.state_dict()
    private_folder(folder, run_folder)
    path = folder / f"step-{stages.steps_done:09d}.ckpt"
    # nerfstudio parses every name in the checkpoint folder, so the draft is written one level up.
    finished = folder.with_name(".checkpoint")
    with replacing(finished, private=True) as draft:
        save_tensors(draft, {"step": stages.steps_done, "pipeline": {"w2m": VERSION, **extra, **state}})
    finished.replace(path)
    for older in [] if keep_older else folder.glob("step-?????????.ckpt"):
        if older != path:
            older.unlink()


def load(path: Path) -> dict[str, Any]:
    """The part that nerfstudio hands to a pipeline."""
    refuse_pointer(path)
    if is_splat(path):
        raise W2MError(f"{path} is a splat file, not a checkpoint; mark it with `w2m embed`.")
    return load_tensors(path).get("pipeline", {})


def restore(state: dict[str, Any], device: torch.device) -> Stages:
    if "w2m" not in state:
        raise W2MError("The checkpoint is from another method. To mark that scene, export it and use `w2m embed`.")
    if state["w2m"] > VERSION:
        raise W2MError("The checkpoint was made by a newer W2M. Upgrade to use it.")
    return Stages.restored(state, device)
