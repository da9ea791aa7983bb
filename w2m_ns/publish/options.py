"""What a copy is to be like. Importing this loads neither torch nor NumPy."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from w2m_ns.blind import config
from w2m_ns.errors import W2MError

MAX_LABEL_CHARS = 1000


class EmbedConfig(config.EmbedConfig):
    """``psnr`` is the whole copy's. Any other setting is the blind mark's, and giving it asks for that mark."""

    named_blind_setting: bool

    def __new__(cls, *values: Any, **named: Any) -> EmbedConfig:
        self = super().__new__(cls)
        self.named_blind_setting = len(values) > 1 or bool(named.keys() - {"psnr"})
        return self


@dataclass(frozen=True)
class BlindOptions:
    """The paper's mark. A record that has a decoder keeps it, and these must agree with it."""

    config: config.EmbedConfig = field(default_factory=config.EmbedConfig)
    """Its ``psnr`` is replaced: the blind mark gets a share of the whole copy's."""
    bits: int | None = None
    decoder_file: Path | None = None
    """A HiDDeN decoder, to use in place of the keyed one."""
    calibration_views: int | None = None


@dataclass(frozen=True)
class Options:
    psnr: float | None = None
    """Of the copy as a whole: the mean over views, on covered pixels."""
    blind: BlindOptions | None = None
    device: Any = None
    """Where the blind mark is trained: a torch device or its name; by default the GPU, if it works."""

    as_before: bool = False
    """If nothing else is asked for, a recipient who has had a copy gets the same one, whatever its options were."""

    def __post_init__(self) -> None:
        replace((self.blind or BlindOptions()).config, psnr=self.psnr).check()

    @staticmethod
    def implied(choice: BlindOptions, blind: bool = False, device: Any = None) -> Options:
        """With a blind mark if ``blind`` says so, or if any of its options was given."""
        given = getattr(choice.config, "named_blind_setting", False) or _changed(choice.config)
        given = given or any(each is not None for each in (choice.bits, choice.decoder_file, choice.calibration_views))
        return Options(choice.config.psnr, choice if blind or given else None, device)

    def recipe(self) -> dict[str, Any]:
        """All that was asked for and that shapes a copy under a given record."""
        blind = {} if self.blind is None else {"blind": True, **_changed(self.blind.config)}
        blind.pop("size", None)  # the record's decoder fixes it
        return blind if self.psnr is None else {"psnr": self.psnr, **blind}


def check_label(option: str, text: str | None) -> None:
    """For the asset's name or owner."""
    if text and (len(text) > MAX_LABEL_CHARS or re.search("[\ud800-\udfff]", text)):
        raise W2MError(f"The {option} must be valid UTF-8 text of at most {MAX_LABEL_CHARS:,} characters.")


def _changed(settings: config.EmbedConfig) -> dict[str, Any]:
    defaults = asdict(config.EmbedConfig())
    return {name: value for name, value in asdict(settings).items() if name != "psnr" and value != defaults[name]}
