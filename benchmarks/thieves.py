"""What a buyer who knows the method can do, and who is named afterwards among 1,000 recipients.

    python -m benchmarks.thieves OUT DATA SCENE... [--fitted FITS] [--others FILE]

The scenes, cameras and records are those of benchmarks.tracing, whose OUT may be shared. Each edited copy is written
as a PLY and read back. Pictures are PlayCanvas's, and PSNR is against the copy, on covered pixels.
"""

from __future__ import annotations

import json
import math
import runpy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
import tyro

from benchmarks.tracing import scenes
from benchmarks.tracing.case import RECIPIENTS, Case
from benchmarks.tracing.viewers import screenshots
from w2m_ns import api
from w2m_ns.evaluate import tampering
from w2m_ns.evaluate.attacks import refit
from w2m_ns.evaluate.quality import measure_quality
from w2m_ns.files.pictures import from_bytes
from w2m_ns.files.splats import as_ply, read_splat, splat_from_files, write_splat
from w2m_ns.gaussians import Gaussians, rotation_matrices
from w2m_ns.mark.key import create_key
from w2m_ns.mark.verdict import Verdict
from w2m_ns.viewpoints import Viewpoints

Attack = Callable[[Gaussians], Gaussians]


def attacks(case: Case, others: Path | None) -> dict[str, Attack]:
    """`others` is a Python file with functions of these names, from a PLY's rows and a NumPy generator to rows."""
    own: dict[str, Attack] = {
        "unquantise": partial(tampering.round_back, levels=case.original.sh0.unique()),
        "decoy": partial(tampering.hide_decoy, seed=case.seed),
        "warp": partial(tampering.bend, share=0.02, seed=case.seed),
        "launder": partial(tampering.smooth_brightness, share=1),
        "jitter": partial(tampering.jitter, std=0.1, seed=case.seed),
    }

    def on_rows(attack: Callable[..., np.ndarray], scene: Gaussians) -> Gaussians:
        stored = as_ply(scene).stored
        rows = attack(stored.rows, np.random.default_rng(case.seed))
        head = stored.content()[: -stored.rows.nbytes].replace(b"vertex %d" % len(scene), b"vertex %d" % len(rows))
        return splat_from_files({"a.ply": head + rows.tobytes()}).usable_rows()

    given = runpy.run_path(str(others)) if others else {}
    return {name: partial(on_rows, given[name]) if name in given else attack for name, attack in own.items()}


def split(gaussians: Gaussians) -> Gaussians:
    """Replace each Gaussian by two along its longest axis, with the same second moments and cover."""
    longest = torch.nn.functional.one_hot(gaussians.log_scales.argmax(1), 3).to(gaussians.means)
    half = (rotation_matrices(gaussians.quats) * (longest * gaussians.log_scales.exp())[:, None]).sum(2) * 0.6
    opacity = (1 - (1 - gaussians.opacity_logits.sigmoid()) ** 0.625).logit(1e-6)
    halves = replace(gaussians, log_scales=gaussians.log_scales + math.log(0.8) * longest, opacity_logits=opacity)
    return Gaussians.cat([replace(halves, means=gaussians.means + sign * half) for sign in (1, -1)])


def stolen(case: Case, others: Path | None) -> Iterator[tuple[str, int, Gaussians]]:
    """What was done, how many took part, and what came of it."""
    marked, do = read_splat(case.copy).usable_rows(), attacks(case, others)
    issuer = api.Issuer(case.record, key_file=case.key)

    @cache
    def floats(number: int) -> Gaussians:
        return read_splat(issuer.issue(RECIPIENTS[number], case.folder / "floats", format="ply").path).usable_rows()

    starts = {"": marked}
    if len(case.original.sh0.unique()) <= 256:
        yield "unquantise", 1, starts.setdefault("unquantise, ", do["unquantise"](floats(0)))
    for name, start in starts.items():
        yield f"{name}decoy", 1, do["decoy"](start)
        yield f"{name}warp", 1, do["warp"](start)
    yield "warp, decoy", 1, do["decoy"](do["warp"](marked))
    views = Viewpoints(marked).visitors(24, seed=5)
    yield "launder", 1, (laundered := do["launder"](marked))
    yield "launder, refit", 1, refit(laundered, marked, views)
    yield "launder, jitter", 1, do["jitter"](laundered)
    yield "launder, jitter, warp, decoy", 1, do["decoy"](do["warp"](do["jitter"](laundered)))
    yield "launder, smooth hues, jitter", 1, (scrubbed := do["jitter"](tampering.smooth_hue(laundered)))
    yield "launder, smooth hues, jitter, split", 1, split(scrubbed)
    yield "decimate to a tenth", 1, tampering.decimate(marked, 0.1)
    for count in 2, 3:
        fields = {name: torch.stack([getattr(floats(n), name) for n in range(count)]) for name in marked.tensors()}
        donors, rows = np.random.default_rng(case.seed).integers(count, size=len(marked)), np.arange(len(marked))
        mixed = Gaussians(**{name: each.mean(0) if count == 3 else each[donors, rows] for name, each in fields.items()})
        yield (
            f"{count} copies {'averaged' if count == 3 else 'mixed'}, launder, jitter",
            count,
            do["jitter"](do["launder"](mixed)),
        )


def rows(case: Case, others: Path | None) -> Iterator[dict[str, object]]:
    marked, cameras, path = read_splat(case.copy).usable_rows(), case.cameras["view"][:2], case.folder / "stolen.ply"

    def row(name: str, guilty: int, verdict: Verdict, psnr: float) -> dict[str, object]:
        named = {match.message.text for match in verdict.matches}
        counts = {"named": len(named & {*RECIPIENTS[:guilty]}), "innocents": len(named - {*RECIPIENTS[:guilty]})}
        return {"scene": case.name, "row": name, "psnr": round(psnr, 1), "z": round(verdict.z or 0, 1), **counts}

    for name, guilty, scene in stolen(case, others):
        write_splat(path, scene)
        scene = read_splat(path).usable_rows()
        left = [measure_quality(marked, scene, [camera]).covered_psnr for camera in cameras]
        yield row(name, guilty, case.verifier.scene(scene), float(np.mean(left)))
        if name in ("launder", "launder, refit"):
            for psnr, shot in zip(
                left, screenshots("playcanvas", path, [(each, 0.25) for each in cameras]), strict=True
            ):
                picture = from_bytes(np.array(shot.convert("RGB")))
                yield row(f"a picture after {name}", guilty, case.verifier.picture(picture), psnr)


def main(
    out: Path, data: Path, names: list[str], /, fitted: Path | None = None, others: Path | None = None, seed: int = 1
) -> None:
    """Print a line of JSON for each trial."""
    if not (key := out / "key").exists():
        create_key(key)
    for name in names:
        source = (fitted or out) / f"{name}.ply" if name in scenes.TRAINED else data / "splats" / scenes.SPLATS[name]
        case = Case(name, source, data, out / name, key, seed, 4, {})
        for row in rows(case, others):
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
