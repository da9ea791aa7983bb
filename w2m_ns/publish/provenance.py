"""Two mistakes that would cost a verdict: marking a copy again, and starting a new record in a lost one's place."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from w2m_ns.errors import W2MError
from w2m_ns.files.splats import is_splat
from w2m_ns.fingerprint.carrier import Carrier
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.ledger import read_note
from w2m_ns.mark.record import Record, read_record
from w2m_ns.mark.verdict import Verdict
from w2m_ns.progress import Progress
from w2m_ns.publish import register
from w2m_ns.publish.original import Original
from w2m_ns.publish.plan import Plan
from w2m_ns.verify import Verifier

_ALIKE = np.array([0.25] + [0.02] * 9)
"""How far two outlines of one scene may lie apart. A converter may drop faint Gaussians, and rounds positions."""
_BLIND_RECORDS = 3
"""A version 1 record tells nothing of its scene's shape, and takes seconds to test. So many of the likeliest are."""


def refuse_own_copy(source: Path, original: Original, plan: Plan, key: Key, progress: Progress) -> None:
    """A copy is known by its hash, or else by its mark. So an original is never refused, whatever its format."""
    checksum = register.checksum(source)
    if entry := register.copy_with(checksum):
        raise _own_copy(source, entry.message, entry.record)
    for path, record in _suspected(source, original, plan, key):
        progress("Making sure that the input is unmarked", 0, 1)
        if (message := recipient_of(original.gaussians, checksum, record, key)) is not None:
            raise _own_copy(source, message.text, path)


def recipient_of(scene: Gaussians, checksum: str, record: Record, key: Key) -> Message | None:
    """Whose copy this is, if anyone's."""
    try:
        if issued := next((each for each in record.copies() if each.sha256 == checksum), None):
            return issued.message
        if not record.messages or record.key_fingerprint != key.fingerprint:
            return None
        verdict = Verifier(record, key).scene(scene) if record.version == 1 else _by_twins(scene, record, key)
    except W2MError:  # a damaged record, or one whose decoder file is gone, must not stop other work
        return None
    return verdict.closest if verdict.found else None


def refuse_missing_record(plan: Plan) -> None:
    """A record may be started only where no copy is left of one that had its name."""
    if plan.record.exists():
        return
    known = (each.path for each in register.copies_under(plan.record) if register.checksum(each.path) == each.sha256)
    if earlier := next(known, None) or next(_orphans(plan), None):
        raise W2MError(
            f"The record {plan.record} is missing, but {earlier} is a copy that only it can trace. Put the record back "
            "or name it with --record; a new record needs another name, and another --output."
        )
    for path in filter(os.path.lexists, plan.copies.values()):
        raise W2MError(
            f"{path} already exists, and there is no record {plan.record}. If it is an earlier copy, name its record "
            "with --record; if not, name another --output."
        )


def _orphans(plan: Plan) -> Iterator[Path]:
    """Files in the output folder that are named like copies, and that no other record is known to account for."""
    if plan.folder is not None and plan.folder.is_dir() and not plan.record_named:
        for path in sorted(plan.folder.iterdir()):
            if re.fullmatch(r"[^.]+-[0-9a-f]{12}(\.\w+)*", path.name) and is_splat(path):
                entry = register.copy_with(register.checksum(path))
                if entry is None or not entry.record.exists():
                    yield path


def _suspected(source: Path, original: Original, plan: Plan, key: Key) -> list[tuple[Path, Record]]:
    """The records that the input could be a copy under. None, if one of them was made from it."""

    def alike(outline: Any) -> bool:
        return np.shape(outline) == _ALIKE.shape and bool((abs(np.subtract(outline, original.outline)) < _ALIKE).all())

    outlines, found, unknown = register.outlines(), [], 0
    registered = [path for path, outline in reversed(outlines.items()) if alike(outline)]
    for path in dict.fromkeys(
        [plan.record.resolve(), *registered, *(p for p in _nearby(source, plan) if p not in outlines)]
    ):
        with suppress(W2MError):
            record = read_record(path)
            if record.scene == original.digest or (path == plan.record.resolve() and original.is_of(record, key)):
                return []
            if record.database is not None:
                likely = alike(read_note(record.database, "outline"))
            else:
                likely = record.key_fingerprint == key.fingerprint and (unknown := unknown + 1) <= _BLIND_RECORDS
            if likely or path in registered:
                found.append((path, record))
    return found


def _nearby(source: Path, plan: Plan) -> list[Path]:
    """Records where embed or ns-train would have put the input's, then the others there and by the output's."""
    source = source.resolve()
    named = [path.parent / f"{path.stem}.w2m" for path in (source, *list(source.parents)[:2])]
    folders = [*list(source.parents)[:2], plan.record.resolve().parent]
    others = {path.resolve() for folder in folders for path in folder.glob("*.w2m") if path.is_file()}
    return [*filter(Path.is_file, named), *sorted(others, key=lambda path: -path.stat().st_mtime)]


def _by_twins(scene: Gaussians, record: Record, key: Key) -> Verdict:
    """A converted or moved copy still has the original's Gaussians, so no picture need be located."""
    from w2m_ns.fingerprint.detector import Evidence, Reference
    from w2m_ns.fingerprint.twins import twin_evidence

    parts = list(record.parts(key, record.levels[0], sh=False))
    carrier = Carrier.cat([Carrier.from_arrays(part.carrier) for part in parts])
    sums = twin_evidence(scene, Reference(Gaussians.cat([part.gaussians for part in parts]), carrier))
    return Verifier(record, key).judge(Evidence() if sums is None else Evidence(sums, located=True))


def _own_copy(source: Path, message: str, record: Path) -> W2MError:
    return W2MError(
        f'{source} is the copy that you issued to "{message}", and would still be traced to them. '
        f"Give the unmarked original, or its record, {record}."
    )
