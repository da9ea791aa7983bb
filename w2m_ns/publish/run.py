"""The folder that `ns-train w2m` leaves, readable without nerfstudio."""

from __future__ import annotations

import json
import pickle
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.files import torch_files
from w2m_ns.files.atomic import replacing
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key, default_key_path, load_key
from w2m_ns.mark.record import dump_record, load_record, read_head
from w2m_ns.mark.record.database import MALFORMED
from w2m_ns.mark.record.ledger import Client

SPLAT = Path("export/splat.ply")
RECORD = Path("mark.w2m")
SUMMARY = Path("summary.json")
UNMARKED = Path("private/unmarked-scene.pt")
PROOF = Path("private/proof.png")

_VERSION = 2
"""Version 1 always held the unmarked scene. Version 2 leaves that to a record that has it."""
_NOTICE = """\
Publish export/splat.ply and nothing else from this folder.

private/ and the checkpoints hold the scene WITHOUT its mark: whoever gets them has a clean copy.
Back up mark.w2m with your key: a mark cannot be read without both.
"""


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run. Its cameras have the size of the dataset's photos."""

    original: Gaussians
    """The unmarked scene, row for row as in `splat`."""
    anchor_of: Tensor
    weights: Tensor
    """The policy's last weight for each Gaussian."""
    train_cameras: list[Camera]
    held_out_cameras: list[Camera]
    data: Path
    key_file: Path
    message: Message
    splat: Path
    record: Path


def private_folder(path: Path, run_folder: Path) -> None:
    """Make a folder for unmarked data that only its owner can open, and say so in the run."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    (run_folder / "README.txt").write_text(_NOTICE)


def scene_name(data: Path) -> str:
    return (data.parent if data.suffix == ".json" else data).name


def find_key(stored: Path) -> Path:
    """The key file that a run names. On another machine, where that path leads nowhere, it is the user's own."""
    return stored if stored.exists() or not default_key_path().exists() else default_key_path()


def write_run(folder: Path, run: Run) -> None:
    private_folder((folder / UNMARKED).parent, folder)
    stored = {
        "version": _VERSION,
        "original": None if read_head(run.record).has_fingerprint else run.original.to("cpu").tensors(),
        "anchor_of": run.anchor_of.cpu(),
        "weights": run.weights.cpu(),
        "train_cameras": [camera.plain() for camera in run.train_cameras],
        "held_out_cameras": [camera.plain() for camera in run.held_out_cameras],
        "data": str(run.data),
        "key_file": str(run.key_file),
        "message": asdict(run.message),
    }
    with replacing(folder / UNMARKED, private=True) as draft:
        save_tensors(draft, stored)


def load_run(path: Path | str, key_file: Path | None = None) -> Run:
    """A run from its folder or its config.yml. The folder may have been moved, and so may its key."""
    folder = Path(path).parent if Path(path).is_file() else Path(path)
    if not (folder / UNMARKED).is_file():
        why = "it is unfinished, or its mark was unreadable" if (folder / "config.yml").is_file() else "no config.yml"
        raise W2MError(f"{path} is not a finished `ns-train w2m` run: {why}.")
    stored = load_tensors(folder / UNMARKED)
    if stored.get("version") not in range(1, _VERSION + 1):
        raise W2MError(f"The run {folder} was made by a newer W2M. Upgrade to use it.")
    key_file = key_file or find_key(Path(stored["key_file"]))
    if stored["original"]:
        original = Gaussians(**stored["original"])
    else:
        original = next(read_head(folder / RECORD).parts(load_key(key_file))).gaussians
    return Run(
        original=original,
        anchor_of=stored["anchor_of"],
        weights=stored["weights"],
        train_cameras=[Camera.of_plain(camera) for camera in stored["train_cameras"]],
        held_out_cameras=[Camera.of_plain(camera) for camera in stored["held_out_cameras"]],
        data=Path(stored["data"]),
        key_file=key_file,
        message=Message(**stored["message"]),
        splat=folder / SPLAT,
        record=folder / RECORD,
    )


def forget_in_run(record: Path, key: Key, whose: Callable[[str], Client | None]) -> None:
    """Wherever the run beside this record has a text that ``whose`` knows, put that erased client's number."""
    import yaml

    folder = record.parent
    if record.name != RECORD.name or not (folder / UNMARKED).is_file():
        return

    def replaced(holder: dict[str, Any], field: str) -> Client | None:
        if (client := whose(holder[field] or "")) is None or client.message.literal:
            return None
        holder[field] = client.message.text
        return client

    for path in [*folder.glob("nerfstudio_models/*.ckpt"), folder / UNMARKED]:
        stored = load_tensors(path)
        state = stored.get("pipeline", {})
        if client := replaced(state["settings"], "message") if state else replaced(stored["message"], "text"):
            if isinstance(state.get("record"), Tensor):
                inner = load_record(state["record"].numpy().tobytes()).unlocked(key)
                if inner.has_fingerprint and inner.book.client(client.handle):
                    inner.book.erase(client.handle)
                    inner.database.compact()
                    state["record"] = torch.frombuffer(bytearray(dump_record(inner)), dtype=torch.uint8)
            with replacing(path, private=True) as draft:
                save_tensors(draft, stored)
    if (folder / SUMMARY).exists() and replaced(summary := json.loads((folder / SUMMARY).read_bytes()), "message"):
        with replacing(folder / SUMMARY, private=True) as draft:
            draft.write_text(json.dumps(summary, indent=2) + "\n")
    config = yaml.compose((folder / "config.yml").read_text("utf-8"))  # its nodes, so that no object is made
    for name, node in config.value:
        if name.value == "message" and replaced(vars(node), "value"):
            with replacing(folder / "config.yml", private=True) as draft:
                draft.write_text(yaml.serialize(config), "utf-8")


def save_tensors(path: Path, content: Mapping[str, Any]) -> None:
    try:
        with path.open("wb") as file:
            torch.save(content, file)
    except RuntimeError as error:  # how torch reports a full disk
        raise OSError("the disk is full or cannot be written") from error


def load_tensors(path: Path) -> dict[str, Any]:
    """A file of tensors and plain types. Nothing in it is run."""
    try:
        with path.open("rb") as file:
            content = torch_files.load(file)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError, *MALFORMED) as error:
        cause = "is missing" if isinstance(error, FileNotFoundError) else "is damaged or cannot be read"
        raise W2MError(f"{path} {cause}.") from error
    if not isinstance(content, dict):
        raise W2MError(f"{path} was not written by W2M.")
    return content
