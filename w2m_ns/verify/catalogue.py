"""The records that are searched, and what their detectors get from each suspect."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from w2m_ns.blind.decoders import open_decoder
from w2m_ns.errors import W2MError
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key, load_key
from w2m_ns.mark.record import read_record
from w2m_ns.progress import Progress, silent
from w2m_ns.verify.observation import Observation
from w2m_ns.verify.suspects import naming, suspects
from w2m_ns.verify.verifier import Suspect, Verifier
from w2m_ns.verify.walk import Entry, walk

KEPT_ORIGINALS = 2
"""With more originals than this, each is decrypted for a suspect and freed again."""
_LEAST_SIZE = 48
"""The root of the smallest area that is tested: an eighth of the default blind decoder's working size."""


@dataclass(frozen=True)
class Search:
    """All that opens a catalogue. It holds paths and no key, so it can be sent to another process."""

    record: Path
    key_files: tuple[Path | None, ...] = (None,)
    messages: tuple[Message | str, ...] | None = None
    digest: str | None = None
    decoder_file: Path | None = None
    device: str = "auto"


@dataclass(frozen=True)
class Examined:
    """One suspect's observations by record, or why there are none."""

    name: Path
    file: Path
    """What holds it on disk: itself, or a ZIP file."""
    observations: Mapping[Path, Observation] = field(default_factory=dict)
    error: str | None = None
    faults: tuple[str, ...] = ()
    """Why some records could not be used after all."""


class Catalogue:
    """A verifier for the record, or for each usable one in a folder, and why the others are not usable."""

    def __init__(self, search: Search, progress: Progress = silent) -> None:
        self.search, path = search, search.record
        keys = {key.fingerprint: key for key in map(load_key, search.key_files)}
        entries = [Entry(path)]
        if path.is_dir():
            visible = (e for e in walk([path]) if not any(p.startswith(".") for p in e.path.relative_to(path).parts))
            entries = [entry for entry in visible if entry.error or entry.path.suffix.lower() == ".w2m"]
        self.verifiers: dict[Path, Verifier] = {}
        self.skipped: list[str] = []
        for entry in entries:
            try:
                if entry.error:
                    raise W2MError(entry.error)
                if verifier := self._open(entry.path, keys, progress):
                    self.verifiers[entry.path] = verifier
            except W2MError as error:
                self.skipped.append(naming(entry.path, error))
        if not self.verifiers:
            none = f"No record at {path} ever had the digest {search.digest}."
            raise W2MError(self.skipped[0] if self.skipped else none if entries else f"{path} holds no .w2m record.")
        self.crowded = sum(verifier.has_fingerprint for verifier in self.verifiers.values()) > KEPT_ORIGINALS

    def learn_landmarks(self) -> None:
        """Fill the cache for other processes, here where progress shows. Of many records, they share that work too."""
        for verifier in () if self.crowded else self.verifiers.values():
            if verifier.has_fingerprint:
                with suppress(W2MError):  # A damaged record is reported when a suspect is tested against it.
                    _ = verifier.fingerprint.landmarks
                verifier.release()

    def examine(self, entry: Entry) -> Iterator[Examined]:
        # The blind detector enlarges a picture to its smallest scale only if it has an eighth of the working size.
        sizes = (v.reader.size // 8 if v.has_blind else _LEAST_SIZE for v in self.verifiers.values())
        for name, suspect in suspects(entry, max(_LEAST_SIZE, *sizes), self.search.device):
            try:
                if isinstance(suspect, str):
                    raise W2MError(suspect)
                yield self._observe(name, entry.path, suspect)
            except W2MError as error:
                yield Examined(name, entry.path, error=naming(name, error))
            except MemoryError:
                yield Examined(name, entry.path, error=f"There is not enough memory to test {name}.")
            except Exception as error:  # One odd suspect must not cost the findings of a thousand others.
                yield Examined(name, entry.path, error=f"Testing {name} failed with {type(error).__name__}: {error}")

    def _observe(self, name: Path, file: Path, suspect: Suspect) -> Examined:
        observations, faults = {}, []
        for path, verifier in self.verifiers.items():
            try:
                verifier.load()
            except W2MError as error:  # Kept apart from the suspect's errors, which a report quotes.
                faults.append(naming(path, error))
                continue
            try:
                observations[path] = verifier.observe(suspect)
            finally:
                if self.crowded:
                    verifier.release()
        reason = None if observations else f"{name} was not tested, since no record could be used."
        return Examined(name, file, observations, reason, tuple(faults))

    def _open(self, file: Path, keys: Mapping[str, Key], progress: Progress) -> Verifier | None:
        search, whole = self.search, read_record(file)
        record = whole if search.digest is None else whole.as_of(search.digest)
        if record is None:
            return None
        key = keys.get(record.key_fingerprint) or next(iter(keys.values()))
        reader = None if record.bits is None else open_decoder(record, key, search.decoder_file)
        return Verifier(record, key, search.messages, reader=reader, issued=whole.messages, progress=progress)
