"""``w2m evaluate``."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import Positional, arg

from w2m_ns.cli.arguments import File
from w2m_ns.cli.terminal import complain, progress_bar, say
from w2m_ns.errors import W2MError

if TYPE_CHECKING:
    from w2m_ns.evaluate.results import Evaluation
    from w2m_ns.evaluate.subject import Subject
    from w2m_ns.progress import Progress

MAX_VIEWS = 1000
SIZES = range(64, 4097)

Suite = Literal["paper", "strict", "wild", "collusion", "removal", "theft", "attacks"]
Count = Annotated[int, arg(metavar="N")]
Steps = Annotated[int | None, arg(metavar="N")]


@dataclass(frozen=True)
class Evaluate:
    """Measure how visible and how robust a mark is, and write JSON, Markdown and HTML reports."""

    folder: Positional[Annotated[Path | None, arg(metavar="RUN")]] = None
    """A finished `ns-train w2m` run, or its config.yml. For a file, give --marked and --record instead."""
    original: File = None
    """The splat file before marking. Only a version 1 record needs it; later ones hold it."""
    marked: File = None
    """A marked copy of it, in the same coordinates."""
    record: File = None
    """The copy's .w2m record."""
    output: Annotated[Path | None, arg(metavar="DIR")] = None
    """Where the reports go; by default, RUN/evaluation, or for a file your private data folder."""
    suites: tuple[Suite, ...] = ("paper", "strict", "wild", "collusion", "removal", "theft")
    """What to run. Collusion and theft are for the fingerprint. The attacks train, so they are slow."""
    views: Count = 16
    """The most held-out views to measure on."""
    fingerprint_views: Count = 8
    """How many of those are traced by the fingerprint, which takes about a second of a core a view for each row."""
    lpips_views: Count = 4
    """How many of those get LPIPS, which downloads VGG16 (530 MB) once. 0 leaves it out."""
    seed: int = 0
    """Seeds the distortions."""
    key_file: File = None
    """The key that made the mark; by default, the run's, or else yours."""
    decoder_file: File = None
    """Where the HiDDeN decoder of the record is, if it has moved."""
    message: Annotated[str | None, arg(metavar="TEXT")] = None
    """For a file: which of the record's messages it carries; by default, the one that is found in it."""
    cameras: Annotated[Path | None, arg(metavar="PATH")] = None
    """For a file: a dataset folder or transforms.json; by default, viewpoints come from the geometry."""
    size: Annotated[int, arg(metavar="PIXELS")] = 800
    """For a file without --cameras: the side of each view."""
    attack_steps: Steps = None
    """Steps of each further mark in the attacks; by default, as many as marking takes."""
    retrain_steps: Steps = None
    """Steps of the new scene in the attacks; by default, as many as fitting takes."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to render; by default the GPU, if it works."""
    json: bool = False
    """Print JSON instead of tables."""

    def run(self) -> int:
        self._check()
        from w2m_ns.evaluate.protocol import evaluate
        from w2m_ns.files.atomic import check_writable
        from w2m_ns.imaging.metrics import load_lpips
        from w2m_ns.report.robustness import write_reports

        with progress_bar() as progress:
            subject, output = self._subject(progress)
            output.mkdir(mode=0o700, parents=True, exist_ok=True)
            check_writable(output)
            if not subject.verifier.has_fingerprint and set(self.suites) <= {"collusion", "theft"}:
                raise W2MError("Collusion and theft test the fingerprint, which a version 1 record lacks.")
            lpips_views = self.lpips_views
            try:
                if lpips_views:
                    load_lpips(subject.marked.device)
            except W2MError as error:
                complain(f"{error} Going on without LPIPS.")
                lpips_views = 0
            steps = self.attack_steps, self.retrain_steps
            result = evaluate(subject, self.suites, lpips_views, self.seed, *steps, progress, self.fingerprint_views)
        paths = write_reports(result, output)
        if self.json:
            print(json.dumps(result.to_json(), indent=2))
        else:
            _show(result)
            for path in paths:
                say(f"Wrote {path}", "green")
        return 0

    def _check(self) -> None:
        files = (self.original, self.marked, self.record)
        if any(files) if self.folder else not (self.marked and self.record):
            raise W2MError("Give either a RUN, or --marked and --record.")
        if self.folder and (self.cameras or self.message is not None or self.size != Evaluate.size):
            raise W2MError("A run has its own cameras and message: --cameras, --message and --size are for files.")
        if not self.suites:
            raise W2MError("--suites needs at least one of paper, strict, wild, collusion, removal, theft and attacks.")
        if not all(1 <= count <= MAX_VIEWS for count in (self.views, self.fingerprint_views)):
            raise W2MError(f"--views and --fingerprint-views are between 1 and {MAX_VIEWS}.")
        if self.size not in SIZES:
            raise W2MError(f"--size is between {SIZES[0]} and {SIZES[-1]}.")
        if min(self.lpips_views, self.seed) < 0 or self.seed >= 2**31:
            raise W2MError(f"--lpips-views and --seed are not negative, and a seed is below {2**31}.")
        if any(steps is not None and steps < 1 for steps in (self.attack_steps, self.retrain_steps)):
            raise W2MError("--attack-steps and --retrain-steps are at least 1.")

    def _subject(self, progress: Progress) -> tuple[Subject, Path]:
        from w2m_ns.evaluate.subject import Access, evaluation_folder, from_files, from_run, private_evaluation_folder

        reading = self.views, Access(self.key_file, self.decoder_file, self.device, progress)
        if self.folder:
            return from_run(self.folder, *reading), self.output or evaluation_folder(self.folder)
        assert self.marked and self.record
        subject = from_files(self.original, self.marked, self.record, *reading, self.cameras, self.message, self.size)
        return subject, self.output or private_evaluation_folder(self.marked)


def _show(result: Evaluation) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from w2m_ns.report import answers, tables
    from w2m_ns.report.page import printable

    for label, value in tables.subject_facts(result) + tables.quality_facts(result):
        say(f"{label}: {value}")
    for section in tables.sections(result):
        table = Table(title=f"\n{section.title}", title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
        # Beside both marks' figures a terminal has no room for the definitions.
        columns = [index for index in range(len(section.header)) if index != 1 or len(section.header) < 7]
        for index in columns:
            cells = (row[index] for row in (section.header, *section.rows, *section.controls))
            widest = max(len(word) for cell in cells for word in cell.split())
            figures = {"justify": "right", "width": widest} if index > 1 and section.controls else {}
            table.add_column(section.header[index], **figures)  # type: ignore[arg-type]
        for row in section.rows + section.controls:
            texts = (Text(printable(row[index])) for index in columns)
            table.add_row(*texts, style="dim" if row in section.controls else "")
        Console().print(table)
    say(f"Can it be seen? {answers.visibility(result)}")
    say(f"What removes it? {answers.cheapest(result)}")
    for line in answers.robustness(result):
        say(line)
    say(answers.controls(result), "red" if answers.false_claims(result) else "")
