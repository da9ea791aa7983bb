"""``w2m embed``."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import OmitArgPrefixes, Positional, UseAppendAction, arg

from w2m_ns.blind.config import EmbedConfig
from w2m_ns.cli.keygen import announce_key
from w2m_ns.cli.terminal import progress_bar, say
from w2m_ns.errors import W2MError

if TYPE_CHECKING:
    from w2m_ns.mark.codeword import Message
    from w2m_ns.publish.marking import Copy

File = Annotated[Path | None, arg(metavar="FILE")]
Texts = Annotated[UseAppendAction[list[str]], arg(metavar="TEXT", help_behavior_hint="(repeatable)")]
BitStrings = Annotated[UseAppendAction[list[str]], arg(metavar="BITS", help_behavior_hint="(repeatable)")]


@dataclass(frozen=True)
class Embed:
    """Mark a finished splat file, with a copy per message. It needs no photos."""

    input: Positional[Annotated[Path, arg(metavar="IN")]]
    """A PLY, compressed PLY, SPZ, SOG or .splat file. It is never changed."""
    output: Annotated[Path, arg(metavar="OUT")]
    """The marked file, in the format of its ending; or a folder, for a copy per message."""
    message: Texts = field(default_factory=list)
    """Any text, such as the recipient's name. With no message at all, an id is generated."""
    messages: File = None
    """A UTF-8 text file with one message a line."""
    message_bits: BitStrings = field(default_factory=list)
    """A literal string of 0 and 1, as long as the mark, which verify reads back."""
    record: File = None
    """The record to make or add to; by default, OUT with the ending .w2m."""
    key_file: File = None
    """A key from `w2m keygen`; by default, yours, which is made on first use."""
    cameras: Annotated[Path | None, arg(metavar="PATH")] = None
    """A dataset folder or transforms.json in the splat's coordinates; by default, viewpoints come from the geometry."""
    bits: Annotated[int | None, arg(metavar="{32,48,64,128}")] = None
    """The size of the mark; by default, the existing record's, or else 64."""
    format: Literal["ply", "compressed.ply", "spz", "sog", "splat"] | None = None
    """The format of the copies in a folder; by default, the input's."""
    decoder: Literal["keyed", "hidden"] = "keyed"
    """The reader: W2M's own, or the paper's HiDDeN network from --decoder-file."""
    decoder_file: File = None
    """A HiDDeN checkpoint, in either published layout."""
    calibration_views: Annotated[int | None, arg(metavar="N")] = None
    """How many renders a new record's reader is fitted to. Fewer is quicker, and gives a weaker mark."""
    tuning: OmitArgPrefixes[EmbedConfig] = field(default_factory=EmbedConfig)

    def run(self) -> int:
        if (self.decoder == "hidden") != (self.decoder_file is not None):
            raise W2MError("--decoder hidden and --decoder-file go together.")
        from w2m_ns.api import embed

        with progress_bar() as progress:
            result = embed(
                self.input,
                self.output,
                [*self.message, *gathered(self.messages, self.message_bits)] or None,
                record=self.record,
                key_file=self.key_file,
                cameras=self.cameras,
                bits=self.bits,
                config=self.tuning,
                format=self.format,
                decoder_file=self.decoder_file,
                calibration_views=self.calibration_views,
                progress=progress,
                on_new_key=announce_key,
                on_copy=_show,
            )
        key = [] if self.key_file is None else ["--key-file", str(self.key_file)]
        say(f"Record: {result.record} (keep it with your key, and do not hand it out with a copy)")
        say(f"Digest: {result.digest} (publish or timestamp it before a copy leaves your hands)")
        say(f"Next: {shlex.join(['w2m', 'verify', 'SUSPECT', '--record', str(result.record), *key])}")
        return 0


def gathered(file: Path | None, literals: list[str]) -> list[Message]:
    """The messages of --messages and --message-bits."""
    from w2m_ns.mark.codeword import Message

    messages = [Message(bits, literal=True) for bits in literals]
    if file is None:
        return messages
    from w2m_ns.publish.batch import read_messages

    return read_messages(file) + messages


def _show(copy: Copy) -> None:
    say(f'{"Kept" if copy.resumed else "Wrote"} {copy.path} for "{copy.message}"', "green")
    say(f"  {copy.summary}")
