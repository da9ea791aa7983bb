"""Times the first copy of a splat, further copies, and verifying a picture. Run it on an idle machine."""

from __future__ import annotations

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import tyro

from w2m_ns import api
from w2m_ns.files.pictures import read_picture
from w2m_ns.files.splats import read_splat, write_splat
from w2m_ns.gaussians import Gaussians
from w2m_ns.kernels import keep_freed_memory
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import create_key
from w2m_ns.mark.record import read_record, store
from w2m_ns.verify import Verifier


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def crowded(scene: Gaussians, times: int) -> Gaussians:
    """Each Gaussian as several smaller ones, scattered within it."""
    scene, rng = scene.map(lambda values: values.repeat_interleave(times, 0)), torch.Generator().manual_seed(0)
    scatter = torch.randn(len(scene), 3, generator=rng) * scene.log_scales.median(1, keepdim=True).values.exp()
    return replace(
        scene, means=scene.means + 0.7 * scatter, log_scales=scene.log_scales - torch.tensor(times).log() / 2
    )


def main(
    splat: Path, /, times: int = 1, formats: tuple[str, ...] = ("ply", "spz", "sog"), picture: Path | None = None
) -> None:
    """Print each time.

    Args:
        splat: The unmarked file.
        times: Split each of its Gaussians into so many first.
        formats: Those of the further copies.
        picture: A screenshot of the scene, to time verify with.
    """
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as name:
        folder, scene = Path(name), read_splat(splat).gaussians
        key, record, count = create_key(folder / "key"), folder / "copies.w2m", times * len(scene)
        if times > 1:
            write_splat(splat := folder / "crowded.ply", crowded(scene, times))
        options = "--output", folder / "copies", "--message", "first", "--key-file", folder / "key"
        command = [sys.executable, "-m", "w2m_ns.cli", "embed", splat, *options]
        first = seconds(partial(subprocess.run, command, check=True))
        memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
        print(f"{count:,} Gaussians: the first copy takes {first:.1f} s and {memory:.1f} GB, with start-up")

        issuer = api.Issuer(record, key_file=folder / "key")
        for kind in formats:
            issue = partial(issuer.issue, output=folder / "copies", format=kind)
            opening, *rest = (seconds(partial(issue, f"{kind} {number}")) for number in range(4))
            each = statistics.median(rest)
            print(f"{kind}: {opening:.1f} s for one, then {each:.2f} s each, or {each / count * 1e6:.2f} s a million")

        for listed in (1_000, 100_000) if picture else ():
            store(record, read_record(record).adding((Message(f"client {n}") for n in range(listed)), key))
            verifier = Verifier(read_record(record), key)
            print(f"Landmarks: {seconds(lambda: verifier.fingerprint.landmarks):.1f} s")  # noqa: B023
            verifier.picture(read_picture(picture))
            whole = seconds(partial(api.verify, picture, record, key_file=folder / "key"))
            again = seconds(lambda: verifier.picture(read_picture(picture)))  # noqa: B023
            print(f"{listed:,} recipients: {whole:.1f} s from the closed record, {again:.1f} s for a further picture")


if __name__ == "__main__":
    tyro.cli(main)
