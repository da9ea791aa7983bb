"""What a run says when it starts and when it ends, and its summary.json."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch

from w2m_ns.files.atomic import replacing
from w2m_ns.files.datasets import Dataset
from w2m_ns.mark.key import default_key_path
from w2m_ns.publish import run
from w2m_ns.publish.summary import Summary
from w2m_ns.studio.console import command, say
from w2m_ns.studio.settings import Settings
from w2m_ns.studio.stages import Stages

VERSION = 1
WITHHELD = "see config.yml"


def announce(dataset: Dataset, stages: Stages, overheard: bool) -> None:
    """Remote loggers upload the console too: where it is `overheard`, the message is not printed."""
    settings, camera = stages.settings, dataset.train[0].camera
    start = f"{len(dataset.points[0]):,} seed points" if dataset.points else "no seed points"
    say(f"{dataset.kind} dataset: {len(dataset.train)} photos to train on, {len(dataset.held_out)} held out, {start}.")
    frames = dataset.train + dataset.held_out
    say(f"{sum(frame.mask_path is not None for frame in frames)} of the {len(frames)} photos have a mask.")
    for note in dataset.notes:
        say(note)
    if dataset.skipped:
        say(f"Skipped {dataset.skipped} listed frame(s) whose photo is missing.", "yellow")
    width, height = _training_size(dataset, settings)
    say(f"Training at {width}x{height} (photos are {camera.width}x{camera.height}) on the {stages.device.type}.")
    if stages.device.type == "cpu" and torch.cuda.is_available():
        say("The GPU is not used. `--machine.device-type cuda` uses it, or says what is missing.", "yellow")
    say(f"Message: {WITHHELD if overheard else settings.message} ({settings.bits} bits)")
    if stages.steps_done:
        say(f"Resuming at step {stages.steps_done} of {stages.total_steps}.")


def write(folder: Path, dataset: Dataset, stages: Stages, mark: Summary) -> dict[str, Any]:
    scene, settings = stages.snapshot(), stages.settings
    assert scene is not None and stages.record is not None
    result = {
        "version": VERSION,
        "message": settings.message.text,
        "bits": settings.bits,
        "policy": settings.policy,
        "record_digest": stages.record.digest,
        "device": stages.device.type,
        "origin": dataset.origin.tolist(),
        "seconds": stages.seconds,
        "fit": {
            "psnr": stages.fit_psnr,
            "held_out_photos": len(dataset.held_out),
            "size": stages.fit_size or _training_size(dataset, settings),
            "steps": settings.fit.steps,
            "gaussians": len(scene.original),
        },
        "mark": {
            **{name: getattr(mark, name) for name in ("views", "bit_accuracy", "found_rate", "psnr", "covered_psnr")},
            "worst_psnr": mark.worst_psnr,
            "worst_ciede2000_p99": mark.worst_colour_difference,
            "pooled_p_value": mark.pooled.p_value,
            "steps": settings.mark_steps,
            "text": str(mark),
        },
    }
    with replacing(folder / run.SUMMARY, private=True) as draft:
        draft.write_text(json.dumps(result, indent=2) + "\n")
    return result


def show(result: dict[str, Any], folder: Path, stages: Stages, overheard: bool) -> None:
    settings, copies = stages.settings, stages.record and stages.record.has_fingerprint
    fit, config = result["fit"], folder / "config.yml"
    key = () if settings.key_file == default_key_path() else ("--key-file", settings.key_file)
    rows = {
        "Message": f"{WITHHELD if overheard else result['message']} ({result['bits']} bits)",
        "Fit": f"{fit_score(fit['psnr'])} on {fit['held_out_photos']} held-out photos "
        f"at {fit['size'][0]}x{fit['size'][1]}; {fit['gaussians']:,} Gaussians",
        "Mark": result["mark"]["text"],
        "Time": ", ".join(f"{part} {seconds:.0f} s" for part, seconds in result["seconds"].items()),
        "Splat": f"{folder / run.SPLAT} (the only file to publish; the run also holds the unmarked scene)",
        "Record": f"{folder / run.RECORD} (back it up with your key)",
        "Digest": result["record_digest"],
    }
    if (folder / run.PROOF).exists():
        rows["Proof"] = f"{folder / run.PROOF} (original beside marked, the worst views first; keep it private)"
    say()
    say("Marked and verified.", "bold green")
    for name, value in rows.items():
        say(f"  {name:<8} {value}")
    say("Next:", "bold")
    say("  " + command("w2m", "verify", "PICTURE", "--record", folder / run.RECORD, *key))
    if copies:
        say("  " + command("w2m", "embed", folder / run.RECORD, "--output", "COPY.ply", "--message", "NAME", *key))
    say("  " + command("w2m", "evaluate", folder))
    say("  " + command("ns-viewer", "--load-config", config))


def fit_score(psnr: float | None) -> str:
    return "no PSNR, since all is masked" if psnr is None else f"{psnr:.2f} dB"


def _training_size(dataset: Dataset, settings: Settings) -> tuple[int, int]:
    camera = dataset.train[0].camera.scaled(1 / settings.downscale_factor)
    return camera.width, camera.height
