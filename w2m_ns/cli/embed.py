"""``w2m embed``."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from tyro.conf import OmitArgPrefixes, Positional, UseAppendAction, arg

from w2m_ns.blind.config import PolicyName
from w2m_ns.cli.keygen import announce_key
from w2m_ns.cli.terminal import progress_bar, say
from w2m_ns.errors import W2MError
from w2m_ns.files.splat_formats import FORMATS
from w2m_ns.publish.options import EmbedConfig

if TYPE_CHECKING:
    from w2m_ns.api import Copy, Embedded

File = Annotated[Path | None, arg(metavar="FILE")]
Texts = Annotated[UseAppendAction[list[str]], arg(metavar="TEXT", help_behavior_hint="(repeatable)")]
BitStrings = Annotated[UseAppendAction[list[str]], arg(metavar="BITS", help_behavior_hint="(repeatable)")]


def _option(metavar: str, default: object) -> Any:
    """For an option that is None unless it is given."""
    return arg(metavar=metavar, help_behavior_hint=f"(default: {default})")


@dataclass(frozen=True)
class Blind:
    """The paper's mark: minutes of training a copy, read without the original. Each of these implies --blind."""

    blind: bool = False
    """Train the blind mark too."""
    message_bits: BitStrings = field(default_factory=list)
    """A literal string of 0 and 1, as long as the mark, which verify reads back."""
    bits: Annotated[int | None, _option("{16,32,48,64,128}", "the record's, or else 64")] = None
    """The size of the mark. 16 is for comparisons and proves nothing."""
    decoder: Annotated[Literal["keyed", "hidden"] | None, _option("{keyed,hidden}", "keyed")] = None
    """W2M's own decoder, or the paper's HiDDeN network from --decoder-file."""
    decoder_file: File = None
    """A HiDDeN checkpoint, in either published layout."""
    calibration_views: Annotated[int | None, _option("N", 64)] = None
    """How many renders a new decoder is fitted to. Fewer is quicker, and gives a weaker mark."""
    steps: Annotated[int | None, _option("N", EmbedConfig.steps)] = None
    """Marking steps, one view and one distortion each."""
    policy: Annotated[PolicyName | None, _option(f"{{{','.join(get_args(PolicyName))}}}", EmbedConfig.policy)] = None
    """What weights each anchor's update. fisher, frequency and sh-offset are the study's baselines."""
    robustness: Annotated[float | None, _option("WEIGHT", EmbedConfig.robustness)] = None
    """Of the cross-entropy on the distorted render."""
    invisibility: Annotated[float | None, _option("WEIGHT", EmbedConfig.invisibility)] = None
    """Of the difference from the clean render, at first; it then adapts to hold the PSNR. 0 lifts the limit."""
    size: Annotated[int | None, _option("PIXELS", EmbedConfig.size)] = None
    """The scale that the mark lives at: the root of a view's area. It is scaled to suit the scene."""
    seed: Annotated[int | None, _option("N", EmbedConfig.seed)] = None
    """Of the views, the distortions and the policy."""

    def config(self, psnr: float | None) -> EmbedConfig:
        given = {each.name: getattr(self, each.name) for each in fields(EmbedConfig) if each.name != "psnr"}
        return EmbedConfig(
            psnr, **{name: value for name, value in given.items() if value is not None and value is not False}
        )


@dataclass(frozen=True)
class Embed:
    """Give each recipient a copy of a splat with their own invisible fingerprint. It needs no photos."""

    input: Positional[Annotated[Path, arg(metavar="IN")]]
    """A splat file or SOG folder, which is never changed; or the record of one; or a w2m or splatfacto run."""
    output: Annotated[Path, arg(metavar="OUT")]
    """The marked file, in the format of its ending; or a folder, for a copy per message."""
    message: Texts = field(default_factory=list)
    """Any text, such as the recipient's name. With no message at all, an id is generated."""
    messages: File = None
    """A UTF-8 text file with one message a line, or a .csv, .tsv or .xlsx table."""
    column: Annotated[str | None, arg(metavar="HEADING")] = None
    """The table's column of messages; its number from 1, if the table has no headings."""
    record: File = None
    """The record to make or add to; by default, OUT with the ending .w2m."""
    name: Annotated[str | None, _option("TEXT", "the record's, or else the input's name")] = None
    """The asset's name, for `w2m list` and for reports."""
    owner: Annotated[str | None, _option("TEXT", "the record's, or else none")] = None
    """Whose asset it is, likewise. Neither is written into a copy."""
    key_file: File = None
    """A key from `w2m keygen`; by default, yours, which is made on first use."""
    format: Annotated[str | None, arg(metavar=f"{{{','.join(FORMATS)}}}")] = None
    """The format of the copies in a folder; by default, the input's."""
    psnr: Annotated[float | None, arg(metavar="DB")] = None
    """The copy's quality, as the mean over views on covered pixels. By default the worst view is held near 45 dB."""
    cameras: Annotated[Path | None, arg(metavar="PATH")] = None
    """A dataset folder, transforms.json or cameras.json in the splat's coordinates, for views to add to embed's own."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the blind mark is trained. The fingerprint needs only the CPU."""
    blind_mark: OmitArgPrefixes[Blind] = field(default_factory=Blind)

    def run(self) -> int:
        blind = self.blind_mark
        if (blind.decoder == "hidden") != (blind.decoder_file is not None):
            raise W2MError("--decoder hidden and --decoder-file go together.")
        if self.column is not None and self.messages is None:
            raise W2MError("--column chooses from the table given with --messages.")
        from w2m_ns.api import IncompleteBatch, Message, embed, read_recipients

        listed = [] if self.messages is None else read_recipients(self.messages, self.column)
        literals = [Message(bits, literal=True) for bits in blind.message_bits]
        try:
            with progress_bar() as progress:
                result = embed(
                    self.input,
                    self.output,
                    [*self.message, *listed, *literals] or None,
                    record=self.record,
                    name=self.name,
                    owner=self.owner,
                    key_file=self.key_file,
                    cameras=self.cameras,
                    format=self.format,
                    config=blind.config(self.psnr),
                    blind=blind.blind or blind.decoder is not None,
                    bits=blind.bits,
                    decoder_file=blind.decoder_file,
                    calibration_views=blind.calibration_views,
                    device=self.device,
                    progress=progress,
                    on_new_key=announce_key,
                    on_copy=_show,
                )
        except IncompleteBatch as error:
            self._conclude(error.result)
            raise
        self._conclude(result)
        return 0

    def _conclude(self, result: Embedded) -> None:
        from w2m_ns.mark.key import default_key_path

        key = [] if result.key_file == default_key_path() else ["--key-file", str(self.key_file or result.key_file)]
        say(f"Record: {result.record} (keep it with your key, and do not hand it out with a copy)")
        if result.proof_sheet is not None:
            say(f"Proof sheet: {result.proof_sheet} (it shows the unmarked scene, so keep it private)")
        say(f"Digest: {result.digest} (publish it, or run `w2m timestamp`, before a copy leaves your hands)")
        say(f"Next: {shlex.join(['w2m', 'verify', 'SUSPECT', '--record', str(result.record), *key])}")


def _show(copy: Copy) -> None:
    say(f'{"Kept" if copy.resumed else "Wrote"} {copy.path} for "{copy.message}"', "green")
    say(f"  {copy.summary}")
    if copy.ordered_again:
        say("  They had had this copy. The record has gained this order, and keeps the earlier ones.")
    if copy.losses:
        say(f"  This format does not keep {'; '.join(copy.losses)}.", "yellow")
