"""GLB with ``KHR_gaussian_splatting``: as ratified, as its drafts had it, or with an SPZ inside.

A copy is built anew from the splats' attributes and the nodes, so meshes, images and spare bytes stay behind.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from w2m_ns.files.splats import gltf
from w2m_ns.files.splats.frames import FAR, transformed
from w2m_ns.files.splats.gltf import Accessor
from w2m_ns.files.splats.limits import COEFFICIENTS, MAX_PARTS, FormatError, check_count, malformed, whole
from w2m_ns.files.splats.remnants import pruned, repeating
from w2m_ns.files.splats.spz import Spz
from w2m_ns.files.splats.stored import Blob, Change, Changes, Pieces, Tags
from w2m_ns.files.splats.values import OPAQUE, from_arrays, to_byte, to_colour, to_logit, to_opacity, to_sh0
from w2m_ns.gaussians import Gaussians, rotation_matrices

EXTENSION = "KHR_gaussian_splatting"
COMPRESSION = "KHR_gaussian_splatting_compression_spz_2"
BASE = "SH_DEGREE_0_COEF_0"
HIGHER = [f"SH_DEGREE_{degree}_COEF_{index}" for degree in (1, 2, 3) for index in range(2 * degree + 1)]
WIDTHS = {"POSITION": 3, "ROTATION": 4, "SCALE": 3, "OPACITY": 1, BASE: 3} | dict.fromkeys(HIGHER, 3)
HALF_TURN = np.diag([-1.0, -1, 1, 1])
"""Between glTF's axes (left, up, forward) and PLY's (right, down, forward)."""
_FROM_SPZ = np.diag([-1.0, 1, -1, 1])  # right, up, back to glTF's
_MALFORMED = "is damaged: its glTF document lacks a field or has a malformed one"


def _short(attribute: str) -> str:
    return re.sub(f"^({EXTENSION}:|_)", "", attribute)


@dataclass(frozen=True, eq=False)
class Primitive:
    stated: dict[str, Any]
    mesh: int
    placing: np.ndarray
    """[4, 4], to PLY's axes."""
    attributes: dict[str, Accessor]
    """By their names without the extension's prefix."""
    indices: Accessor | None = None
    spz: Spz | None = None

    @staticmethod
    def load(reader: gltf.Reader, stated: dict[str, Any], mesh: int, placing: np.ndarray) -> Primitive:
        if compression := stated["extensions"][EXTENSION].get("extensions", {}).get(COMPRESSION):
            spz = Spz.load(bytes(reader.view(compression["bufferView"])))
            return Primitive(stated, mesh, placing @ _FROM_SPZ, {}, spz=spz)
        attributes = {_short(name): reader.accessor(index) for name, index in stated["attributes"].items()}
        widths = {name: accessor.rows.shape[1] for name, accessor in attributes.items()}
        needed = ["POSITION", "ROTATION", "SCALE"] + ([] if widths.get("COLOR_0") == 4 else ["OPACITY", BASE])
        if missing := [name for name in needed if name not in widths]:
            raise FormatError(f"is not a complete Gaussian splat: it lacks {', '.join(missing)}")
        indices = reader.accessor(stated["indices"]) if "indices" in stated else None
        (count,) = {len(accessor.rows) for accessor in attributes.values()}
        if (
            any(width != WIDTHS.get(name, width) or (name == "COLOR_0" and width < 3) for name, width in widths.items())
            or (BASE in attributes and attributes[BASE].rows.dtype.kind != "f")
            or (indices and (indices.rows.dtype.kind != "u" or indices.rows.max() >= count))
        ):
            raise ValueError
        return Primitive(stated, mesh, placing, attributes, indices)

    @property
    def count(self) -> int:
        return self.spz.count if self.spz else len(self.attributes["POSITION"].rows)

    @property
    def _is_linear(self) -> bool:
        return bool(self.stated["extensions"][EXTENSION].get("colorSpace") == "lin_rec709_display")

    def colours(self) -> np.ndarray:
        """For display: linear light is put through sRGB's curve."""
        if self.spz:
            sh0 = self.spz.colours()
        elif BASE in self.attributes:
            sh0 = self.attributes[BASE].floats()
        else:
            sh0 = to_sh0(self.attributes["COLOR_0"].floats()[:, :3])
        if not self._is_linear:
            return sh0
        light = to_colour(sh0)
        return to_sh0(np.where(light > 0.0031308, 1.055 * np.abs(light) ** (1 / 2.4) - 0.055, 12.92 * light))

    def decode(self) -> Gaussians:
        sh0 = torch.from_numpy(self.colours())
        gaussians = replace(self.spz.decode(), sh0=sh0) if self.spz else self._from_attributes(sh0.numpy())
        if not self._is_linear:
            return gaussians
        slope = 1.055 / 2.4 * (((0.555 + 0.2820948 * sh0) / 1.055).clamp(min=0.09)) ** -1.4  # of sRGB's curve
        return replace(gaussians, sh_rest=gaussians.sh_rest * slope[:, None])

    def _from_attributes(self, sh0: np.ndarray) -> Gaussians:
        held = self.attributes
        higher = HIGHER[: max(count for count in COEFFICIENTS if held.keys() >= set(HIGHER[:count]))]
        rest = np.empty((self.count, len(higher), 3), np.float32)
        for index, name in enumerate(higher):
            rest[:, index] = held[name].floats()
        logits = to_logit(held["OPACITY" if "OPACITY" in held else "COLOR_0"].floats()[:, -1])
        if self.indices:
            logits[~np.isin(np.arange(self.count), self.indices.rows)] = -OPAQUE
        scales = held["SCALE"].floats()
        return from_arrays(
            means=held["POSITION"].floats(),
            log_scales=scales if (scales < 0).mean() > 0.5 else np.log(np.abs(scales)),  # a draft stored logarithms
            quats=np.roll(held["ROTATION"].floats(), 1, axis=1),
            opacity_logits=logits,
            sh0=sh0,
            sh_rest=rest,
        )

    @cached_property
    def _dropped(self) -> set[str]:
        extra = {name: held for name, held in self.attributes.items() if name not in WIDTHS and name != "COLOR_0"}
        columns = {f"{axis}{name}": column for name, held in extra.items() for axis, column in enumerate(held.rows.T)}
        return {name[1:] for name in repeating(columns, self.colours())} if columns else set()

    def write(self, writer: gltf.Writer, accessors: list[dict[str, Any]], sh0: np.ndarray) -> dict[str, Any]:
        if self._is_linear:
            shown = to_colour(sh0)
            sh0 = to_sh0(np.where(shown > 0.04045, (np.abs(shown + 0.055) / 1.055) ** 2.4, shown / 12.92))
        extension = pruned(self.stated["extensions"][EXTENSION])
        copy: dict[str, Any] = {"attributes": {}, "mode": 0, "extensions": {EXTENSION: extension}}
        if self.spz:  # its accessors only describe what the SPZ holds
            view = writer.view(b"".join(self.spz.revise({"sh0": Change(sh0)})))
            extension["extensions"] = {COMPRESSION: {"bufferView": view}}
            for name, index in self.stated["attributes"].items():
                kept = {"componentType", "count", "type", "normalized"} | (
                    {"min", "max"} if name == "POSITION" else set()
                )
                copy["attributes"][name] = writer.stated({k: v for k, v in accessors[index].items() if k in kept})
            return copy
        fresh = {BASE: Accessor(sh0.astype("<f4"))}
        if old := self.attributes.get("COLOR_0"):
            rows, colours = old.rows.copy(), np.nan_to_num(to_colour(sh0)).clip(0, 1)
            rows[:, :3] = colours if rows.dtype.kind == "f" else np.rint(colours * np.iinfo(rows.dtype).max)
            fresh["COLOR_0"] = replace(old, rows=rows)
        for name in self.stated["attributes"]:
            if (short := _short(name)) not in self._dropped:
                copy["attributes"][name] = writer.accessor(fresh.get(short, self.attributes[short]), name)
        return copy | ({"indices": writer.accessor(self.indices, "indices")} if self.indices else {})


@dataclass(frozen=True, eq=False)
class Glb:
    data: bytes
    document: dict[str, Any]
    primitives: list[Primitive]
    revisable = frozenset({"sh0"})

    @staticmethod
    def load(blob: Blob) -> Glb:
        gltf.json_size(blob.start, blob.size)
        data, primitives, count, used = blob.read(), list[Primitive](), 0, 0
        with malformed(_MALFORMED):
            reader = gltf.Reader(data)
            for mesh, placing in _placed(reader):
                for stated in _splats(reader.item("meshes", mesh)):
                    primitives.append(part := Primitive.load(reader, stated, mesh, placing))
                    count += part.count
                    used += (
                        len(part.spz.data) if part.spz else sum(held.rows.nbytes for held in part.attributes.values())
                    )
                    check_count(count, blob.size)
                    if len(primitives) > MAX_PARTS or used > 4 * blob.size:
                        raise FormatError(
                            f"is past the limit of {MAX_PARTS:,} primitives, or of four uses of its bytes"
                        )
            if not primitives:
                raise FormatError(f"is a glTF mesh or scene, not a Gaussian splat: nothing in it uses {EXTENSION}")
            glb = Glb(data, reader.document, primitives)
            glb.tags, glb._frame  # noqa: B018 (so that what is malformed is refused here)
        return glb

    @property
    def count(self) -> int:
        return sum(part.count for part in self.primitives)

    @cached_property
    def tags(self) -> Tags:
        asset, first = self.document.get("asset", {}), self.primitives[0]
        comments = asset["extras"].get("comments", []) if isinstance(asset.get("extras"), dict) else []
        tags = Tags.from_comments(map(str, [*comments, *str(asset.get("copyright", "")).splitlines()]))
        shift = first.placing[:3, 3]
        origin = tuple(np.rint(shift).tolist()) if np.abs(shift).max() > FAR else tags.origin
        return replace(tags, model=first.spz.tags.model if first.spz else tags.model, origin=origin)

    def content(self) -> bytes:
        return self.data

    def colours(self) -> np.ndarray:
        return np.concatenate([part.colours() for part in self.primitives])

    def decode(self) -> Gaussians:
        parts = []
        for part in self.primitives:
            gaussians = transformed(part.decode(), part.placing[:3, :3])
            gaussians.means.add_(torch.from_numpy(part.placing[:3, 3] - self.tags.origin).float())
            parts.append(gaussians)
        most = max(part.sh_rest.shape[1] for part in parts)
        padded = [torch.nn.functional.pad(p.sh_rest, (0, 0, 0, most - p.sh_rest.shape[1])) for p in parts]
        return Gaussians.cat([replace(part, sh_rest=rest) for part, rest in zip(parts, padded, strict=True)])

    @cached_property
    def _frame(self) -> dict[str, Any]:
        """The document without its meshes and whatever refers to a buffer or a picture."""
        meshes = {mesh: index for index, mesh in enumerate(dict.fromkeys(part.mesh for part in self.primitives))}
        frame = pruned({key: self.document[key] for key in ("asset", "scene", "extras") if key in self.document})
        frame["asset"] = frame.get("asset", {}) | {"version": "2.0"}
        for table in self.document.keys() & {"nodes", "scenes", "cameras"}:
            items = [pruned(item, ("children", "nodes")) for item in self.document[table]]
            gone = "extensions", "skin", "weights", "mesh"
            frame[table] = [
                {key: value for key, value in item.items() if key not in gone}
                | ({"mesh": meshes[item["mesh"]]} if item.get("mesh") in meshes else {})
                for item in items
            ]
        for table in self.document.keys() & {"extensionsUsed", "extensionsRequired"}:
            if names := [
                name for name in self.document[table] if name in (EXTENSION, COMPRESSION, "KHR_mesh_quantization")
            ]:
                frame[table] = names
        return dict(sorted(frame.items()))

    def revise(self, changed: Changes) -> Pieces:
        sh0 = changed["sh0"].values if changed else self.colours()
        writer, meshes, start = gltf.Writer(), dict[int, list[dict[str, Any]]](), 0
        with malformed(_MALFORMED):
            for part in self.primitives:
                copy = part.write(writer, self.document.get("accessors", []), sh0[start : start + part.count])
                meshes.setdefault(part.mesh, []).append(copy)
                start += part.count
        return writer.finish(self._frame | {"meshes": [{"primitives": parts} for parts in meshes.values()]})


def _splats(mesh: dict[str, Any]) -> list[dict[str, Any]]:
    return [stated for stated in mesh["primitives"] if EXTENSION in stated.get("extensions", {})]


def _placed(reader: gltf.Reader) -> Iterator[tuple[int, np.ndarray]]:
    """Each mesh that has splats, with the product of its nodes' transforms."""
    nodes = reader.document.get("nodes", [])
    meshes = [index for index, mesh in enumerate(reader.document.get("meshes", [])) if _splats(mesh)]
    if meshes and len(nodes) > MAX_PARTS:
        raise FormatError(f"has {len(nodes):,} nodes, past the limit of {MAX_PARTS:,}")
    children = [whole(child) for node in nodes for child in node.get("children", ())]
    if len(set(children)) < len(children):
        raise ValueError
    pending = [(root, HALF_TURN) for root in set(range(len(nodes))).difference(children)] if meshes else []
    placings: dict[int, list[np.ndarray]] = {}
    while pending:
        index, above = pending.pop()
        placing = above @ _matrix(nodes[index])
        placings.setdefault(nodes[index].get("mesh"), []).append(placing)
        pending += [(child, placing) for child in nodes[index].get("children", ())]
    for mesh in meshes:
        placing, *others = placings.get(mesh, [HALF_TURN])
        squares = placing[:3, :3].T @ placing[:3, :3]
        if not (np.isfinite(placing).all() and 1e-20 < squares[0, 0] < 1e20):
            raise ValueError
        if others or not np.allclose(squares / squares[0, 0], np.eye(3), atol=1e-3):
            raise FormatError(
                "places a splat twice, or stretches it unevenly. Apply its transforms and export it again"
            )
        yield mesh, placing


def _matrix(node: dict[str, Any]) -> np.ndarray:
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T
    x, y, z, w = np.array(node.get("rotation", (0, 0, 0, 1)), float)
    matrix = np.eye(4)
    matrix[:3, :3] = rotation_matrices(torch.tensor([w, x, y, z])).numpy() * np.array(node.get("scale", 1), float)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix


def encode(gaussians: Gaussians, tags: Tags) -> bytes:
    """The origin becomes the node's translation, which JSON holds in double precision."""
    turned = transformed(gaussians, HALF_TURN[:3, :3])
    sh0, opacity = turned.sh0.numpy(), to_opacity(turned.opacity_logits.numpy())[:, None]
    quats = torch.nn.functional.normalize(turned.quats).roll(-1, 1).numpy()
    own = {"ROTATION": quats, "SCALE": turned.log_scales.exp().numpy(), "OPACITY": opacity, BASE: sh0}
    own |= dict(zip(HIGHER, turned.sh_rest.numpy().swapaxes(0, 1), strict=False))
    accessors = {"POSITION": Accessor(turned.means.numpy())}
    accessors["COLOR_0"] = Accessor(to_byte(np.c_[to_colour(sh0), opacity]), normalized=True)  # for other viewers
    accessors |= {f"{EXTENSION}:{name}": Accessor(rows) for name, rows in own.items()}
    writer = gltf.Writer()
    primitive = {
        "attributes": {name: writer.accessor(accessor, name) for name, accessor in accessors.items()},
        "mode": 0,
        "extensions": {EXTENSION: {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}},
    }
    shift = {"translation": (HALF_TURN[:3, :3] @ tags.origin).tolist()} if any(tags.origin) else {}
    document = {
        "asset": {"version": "2.0", **({"extras": {"comments": tags.lines()}} if tags.lines() else {})},
        "extensionsUsed": [EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0, **shift}],
        "meshes": [{"primitives": [primitive]}],
    }
    return b"".join(writer.finish(document))
