"""Compute the study's cells. Each is a JSON file named after all its inputs, so it is made once."""

from __future__ import annotations

import functools
import hashlib
import json
import math
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from benchmarks.study_paper import SingleGaussians, frozen_scaffold, levelled
from benchmarks.study_plan import Cell
from w2m_ns.blind.calibrate import calibrate
from w2m_ns.blind.config import LoopConfig
from w2m_ns.blind.decoders import Decoder, open_decoder
from w2m_ns.blind.decoders.hidden import HiddenDecoder
from w2m_ns.blind.loop import Embedder
from w2m_ns.blind.paper import PaperEmbedder
from w2m_ns.evaluate.quality import measure_quality, photograph
from w2m_ns.evaluate.robustness import Bench
from w2m_ns.evaluate.subject import from_run, read_usable
from w2m_ns.evaluate.suites import NONE, PAPER, STRICT, Row
from w2m_ns.files.atomic import replacing
from w2m_ns.files.pictures import is_picture, read_picture
from w2m_ns.files.splats import write_splat
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.codeword import Message, signs
from w2m_ns.mark.key import Key
from w2m_ns.mark.reading import pool
from w2m_ns.mark.record import Record, read_record, scene_digest, v1, write_record
from w2m_ns.publish.run import Run, load_run, scene_name
from w2m_ns.render import render
from w2m_ns.render.device import choose_device
from w2m_ns.sampling import spread
from w2m_ns.scene.grouping import group
from w2m_ns.verify import Verifier

Marking = tuple[Gaussians, dict[str, float]]
KEY = Key(b"The study's key, which is no secret")
OTHER_MESSAGES = 20
ROWS: dict[str, dict[str, tuple[Row, ...]]] = {
    "undistorted": {"paper": (NONE,)},
    "few": {
        "paper": (NONE, *(row for row in PAPER if row.name == "JPEG")),
        "strict": tuple(row for row in STRICT if row.name in ("JPEG", "combined")),
    },
    "paper": {"paper": PAPER},
    "suites": {"paper": PAPER, "strict": STRICT},
}


@dataclass(frozen=True)
class Effort:
    views: int
    lpips_views: int
    calibration_views: int | None


class Scene:
    """A finished run, and the cells made from it. Work that another process holds raises `filelock.Timeout`."""

    def __init__(self, folder: Path, output: Path, effort: Effort) -> None:
        self.folder, self.output, self.effort = folder, output, effort
        self.run: Run = load_run(folder)
        self.name = scene_name(self.run.data)
        self.digest = scene_digest(self.run.original)

    def marking(self, cell: Cell) -> Path:
        inputs = {"cell": asdict(cell), "effort": asdict(self.effort)}
        return self._once("cells", ".json", inputs, lambda path: write_json(path, inputs | self._mark(cell)))

    def false_claims(self, photos: Path | None) -> Path:
        inputs = {"record": read_record(self.run.record).digest, "photos": photos, "views": self.effort.views}
        return self._once("cells", ".json", inputs, lambda path: write_json(path, inputs | self._claims(photos)))

    def _once(self, kind: str, ending: str, inputs: dict[str, Any], make: Callable[[Path], None]) -> Path:
        digest = hashlib.sha256(json.dumps([self.digest, inputs], default=str).encode()).hexdigest()[:12]
        path = self.output / kind / f"{self.name}-{digest}{ending}"
        if not path.exists():
            with FileLock(self.output / "locks" / path.name, timeout=0):
                if not path.exists():
                    make(path)
        return path

    def _reader(self, cell: Cell, salt: bytes) -> Decoder:
        size, views = (
            cell.config.size if cell.algorithm else cell.config.calibration_size,
            self.effort.calibration_views,
        )
        if cell.decoder_file:
            return HiddenDecoder.load(cell.decoder_file, cell.config.size)

        def make(path: Path) -> None:
            fit = functools.partial(calibrate, views=views) if views else calibrate
            reader = fit(self.run.original.to(choose_device()), self.run.train_cameras, KEY, salt, cell.bits, size=size)
            write_record(path, _blind_record(salt, reader))

        inputs = {"salt": salt.decode(), "size": size, "views": views}
        return open_decoder(read_record(self._once("readers", ".w2m", inputs, make)), KEY)

    def _config(self, cell: Cell) -> LoopConfig:
        if not cell.whole_picture or cell.config.psnr is None:
            return cell.config
        covered = (
            render(self.run.original, each.sized(200)).alpha.mean() for each in spread(self.run.train_cameras, 16)
        )
        return replace(cell.config, psnr=cell.config.psnr + fmean(10 * math.log10(share) for share in covered))

    def _by_loop(self, cell: Cell, reader: Decoder, codeword: np.ndarray, original: Gaussians) -> Marking:
        anchor_of = self.run.anchor_of if cell.group_size is None else group(original, cell.group_size)
        started = time.perf_counter()
        marked = Embedder(original, anchor_of, self.run.train_cameras, reader, codeword, self._config(cell)).run()
        return marked, {"anchors": len(anchor_of.unique()), "seconds": time.perf_counter() - started}

    def _by_algorithm(self, cell: Cell, reader: Decoder, codeword: np.ndarray, original: Gaussians) -> Marking:
        """Cells that differ only in their PSNR share one training."""
        config, cameras = cell.algorithm, self.run.train_cameras
        field = (
            SingleGaussians(original) if cell.group_size else frozen_scaffold(self.run.record.parent, original.device)
        )

        def train(path: Path) -> None:
            started, embedder = time.perf_counter(), PaperEmbedder(field, cameras, reader, codeword, config)
            for _ in range(config.steps):
                embedder.step()
            weights = embedder.weights()
            figures = {"anchors": len(field.features), "seconds": time.perf_counter() - started}
            figures |= {"weight_mean": float(weights.mean()), "weight_spread": float(weights.std())}
            with replacing(path) as draft:
                torch.save((embedder.features, figures), draft)

        inputs = {"config": asdict(config), "single": cell.group_size, "bits": cell.bits, "size": reader.size}
        features, figures = torch.load(self._once("features", ".pt", inputs, train), original.device)
        level, features = cell.config.psnr, features.where(features.isfinite(), field.features)  # if it diverged
        return field(features) if level is None else levelled(field, features, spread(cameras, 8), level), figures

    def _mark(self, cell: Cell) -> dict[str, Any]:
        device, salt = choose_device(), f"{self.name} {cell.bits} {cell.config.seed}".encode()
        reader, original = self._reader(cell, salt).to(device), self.run.original.to(device)
        message = Message(f"copy {cell.config.seed}")
        mark = self._by_algorithm if cell.algorithm else self._by_loop
        marked, figures = mark(cell, reader, signs(KEY, salt, message, cell.bits), original)
        with tempfile.TemporaryDirectory() as folder:
            write_splat(Path(folder) / "marked.ply", marked.to("cpu"))
            marked = read_usable(Path(folder) / "marked.ply", device)

        cameras = spread(self.run.held_out_cameras, self.effort.views)
        bench = Bench(cameras, Verifier(_blind_record(salt, reader, message), KEY, reader=reader), message)
        suites = ROWS[cell.rows]
        return {
            "views": len(cameras),
            **figures,
            "quality": asdict(measure_quality(original, marked, cameras, self.effort.lpips_views)),
            "suites": {suite: [*map(asdict, rows)] for suite, rows in bench.suites(marked, suites).items()},
            "controls": [*map(asdict, bench.controls(original, marked))] if cell.controls else [],
        }

    def _claims(self, photos: Path | None) -> dict[str, Any]:
        """The run's own record and key, against inputs that do not carry what is tested."""
        subject = from_run(self.folder, self.effort.views)
        own = subject.verifier
        others = [
            Verifier(own.record, own.key, [Message(f"someone else {index}")], reader=own.reader)
            for index in range(OTHER_MESSAGES)
        ]

        def tally(pictures: Iterable[Tensor], verifiers: list[Verifier]) -> dict[str, float]:
            readings = [*map(own.read, pictures)]
            verdicts = [verifier.judge(reading) for reading in (*readings, pool(readings)) for verifier in verifiers]
            least = min(verdict.p_value for verdict in verdicts)
            return {"tests": len(verdicts), "claims": sum(verdict.found for verdict in verdicts), "least_p": least}

        claims = {
            "the unmarked scene": tally((photograph(subject.original, c) for c in subject.cameras), [own]),
            "a copy with another message": tally((photograph(subject.marked, c) for c in subject.cameras), others),
        }
        if photos:
            claims["unrelated photos"] = tally(map(read_picture, sorted(filter(is_picture, photos.iterdir()))), [own])
        return {"claims": claims}


def _blind_record(salt: bytes, reader: Decoder, *messages: Message) -> Record:
    return v1.chained(Record(KEY.key_id, salt, reader.bits, reader.kind, reader.state(), messages=messages))


def write_json(path: Path, content: object) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=1, default=str) + "\n", encoding="utf-8")
