"""What is evaluated: a finished run, or a marked file beside its original."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from w2m_ns.blind.decoders import open_decoder
from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.evaluate.quality import photograph, spread
from w2m_ns.files.datasets import Frame, read_cameras, read_dataset
from w2m_ns.files.splats import read_splat
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import load_key
from w2m_ns.mark.record import read_record, scene_digest
from w2m_ns.publish.run import Run, load_run
from w2m_ns.render.device import choose_device
from w2m_ns.verify import Verifier
from w2m_ns.viewpoints import focus_distance, survey
from w2m_ns.viewpoints.moves import swing

SURVEY_SEED = 7919
"""Unlike the seeds that marking draws its own viewpoints with."""
SWING_DEGREES = 5
TRAINING_VIEWS = 100


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    original: Gaussians
    marked: Gaussians
    """As read from the exported file."""
    verifier: Verifier
    message: Message
    cameras: Sequence[Camera]
    """Views that the mark was not trained on."""
    viewpoints: str
    """Where those come from, in words."""
    train_cameras: Sequence[Camera]
    weights: Tensor | None = None
    """The policy's weight for each Gaussian of the original."""
    photos: Sequence[Frame] = ()


def from_run(folder: Path, views: int, key_file: Path | None = None, decoder_file: Path | None = None) -> Subject:
    """At most `views` of the run's held-out views. The dataset is needed only for PSNR against the photos."""
    run, device = load_run(folder), choose_device()
    verifier = _verifier(run.record, key_file or run.key_file, decoder_file, device)
    try:
        photos = spread(read_dataset(run.data).held_out, views)
    except W2MError:
        photos = []
    return Subject(
        name=scene_name(run),
        original=run.original.to(device),
        marked=read_usable(run.splat, device),
        verifier=verifier,
        message=run.message,
        cameras=spread(run.held_out_cameras, views),
        viewpoints="held out from training",
        train_cameras=run.train_cameras,
        weights=run.weights,
        photos=photos,
    )


def from_files(
    original_file: Path,
    marked_file: Path,
    record_file: Path,
    views: int,
    key_file: Path | None = None,
    decoder_file: Path | None = None,
    cameras_file: Path | None = None,
    message: str | None = None,
    size: int = 800,
) -> Subject:
    """Without `message`, the marked file itself says which of the record's messages it carries."""
    device = choose_device()
    verifier = _verifier(record_file, key_file, decoder_file, device)
    original, marked = read_usable(original_file, device), read_usable(marked_file, device)
    if scene_digest(marked) == verifier.record.scene:
        raise W2MError(f"{marked_file} is the record's unmarked scene: give it as --original, the copy as --marked.")
    if cameras_file is None:
        cameras = survey(original, views, SURVEY_SEED, size)
        train_cameras = survey(original, TRAINING_VIEWS, SURVEY_SEED + 1, size)
        viewpoints = "drawn at random from the geometry"
    else:
        train_cameras = read_cameras(cameras_file)
        headings = np.random.default_rng(SURVEY_SEED).uniform(0, 360, views)
        cameras = [
            swing(camera, focus_distance(original, camera), SWING_DEGREES, heading)
            for camera, heading in zip(spread(train_cameras, views), headings, strict=False)
        ]
        viewpoints = f"each {SWING_DEGREES} degrees from one of the given cameras"
    carried = _carried(verifier, marked, cameras) if message is None else _listed(verifier, message)
    return Subject(marked_file.name, original, marked, verifier, carried, cameras, viewpoints, train_cameras)


def scene_name(run: Run) -> str:
    return (run.data.parent if run.data.suffix == ".json" else run.data).name


def evaluation_folder(run: Path) -> Path:
    """Where the reports on a run go, given its folder or its config.yml."""
    return (run.parent if run.is_file() else run) / "evaluation"


def _verifier(record_file: Path, key_file: Path | None, decoder_file: Path | None, device: torch.device) -> Verifier:
    record, key = read_record(record_file), load_key(key_file)
    return Verifier(record, key, reader=open_decoder(record, key, decoder_file).to(device))


def read_usable(path: Path, device: torch.device) -> Gaussians:
    splat = read_splat(path)
    return splat.gaussians.select(splat.usable).to(device)


def _listed(verifier: Verifier, text: str) -> Message:
    wanted = Message(text).text
    for message in verifier.record.messages:
        if message.text == wanted:
            return message
    raise W2MError(f"The record does not list the message {wanted[:80]!r}.")


def _carried(verifier: Verifier, marked: Gaussians, cameras: Sequence[Camera]) -> Message:
    if len(verifier.record.messages) == 1:
        return verifier.record.messages[0]
    verdict = verifier.pooled(photograph(marked, camera) for camera in spread(cameras, 8))
    if not verdict.found:
        raise W2MError("None of the record's messages is found in the marked file. Name its message with --message.")
    return verdict.closest
