"""What a copy adds to the original: the fingerprint at a strength that its recipient may have, and any blind mark."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.record.ledger import Issued
from w2m_ns.mark.record.vault import Vault
from w2m_ns.publish.fingerprints import Fingerprints
from w2m_ns.publish.masters import Change

_STRONGER = 1.5, 2.25
"""Factors on a blind mark that cannot be read back. The last brings its CIEDE2000 to about release 0.1.0's."""


@dataclass(frozen=True)
class Edition:
    """What a copy is, but for its fingerprint's recipient."""

    ending: str
    gain: float
    """The fingerprint's."""
    blind: Change
    """Empty without a blind mark."""

    @staticmethod
    def of_training(ending: str, gain: float, original: Gaussians, trained: Gaussians | None) -> Edition:
        """The blind mark is taken in half precision, which is what the record keeps of it."""
        blind = {}
        for name, after in ({} if trained is None else trained.tensors()).items():
            change = after.detach().cpu() - getattr(original, name)
            if name == "sh0" or change.any():
                blind[name] = change.half()
        return Edition(ending, gain, blind)

    @staticmethod
    def of_entry(ending: str, issued: Issued, vault: Vault) -> Edition:
        arrays = vault.get_all(issued.change)
        return Edition(ending, issued.gain, {name: torch.from_numpy(array) for name, array in arrays.items()})

    def stronger(self) -> list[Edition]:
        """To try in turn, if the blind mark is too faint. The fingerprint stays as it is."""
        marks = ({name: factor * each for name, each in self.blind.items()} for factor in _STRONGER if self.blind)
        return [Edition(self.ending, self.gain, blind) for blind in marks]

    def change(self, message: Message, fingerprints: Fingerprints) -> Change:
        change = {name: values.float() for name, values in self.blind.items()}
        return change | {"sh0": change.get("sh0", 0) + fingerprints.shift(message, self.gain)}
