"""Good files: agreement with splat-transform, and what survives a rewrite."""

import gzip
import struct
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from splat_samples import (
    ENDINGS,
    assert_close,
    largest_errors,
    ply_bytes,
    properties_of,
    random_gaussians,
    splat_transform,
)

from w2m_ns.errors import W2MError
from w2m_ns.files.splats import is_splat, read_splat, write_splat
from w2m_ns.files.splats.codebooks import codebook, palette
from w2m_ns.gaussians import SH_C0

PRECISION = {
    ".ply": dict(default=0),
    ".compressed.ply": dict(means=4e-3, log_scales=1.1e-3, quats=6e-3, opacity_logits=2e-3, sh0=6e-3, sh_rest=0.016),
    ".spz": dict(means=1.3e-4, log_scales=0.032, quats=6e-3, opacity_logits=2e-3, sh0=0.0131, sh_rest=0.067),
    ".sog": dict(means=3e-4, log_scales=0.01, quats=0.025, opacity_logits=2e-3, sh0=0.015, sh_rest=1e-3),
    ".glb": dict(default=1e-6),
    ".splat": dict(quats=0.025, opacity_logits=2e-3, sh0=0.007),
}


def check_against_reference(path, folder):
    splat_transform(path / "meta.json" if path.is_dir() else path, folder / "reference.ply")
    reference, ours = read_splat(folder / "reference.ply").gaussians, read_splat(path).gaussians
    assert ours.sh_degree == reference.sh_degree
    # Readers of .splat differ over whether byte 128 or 127.5 is zero.
    assert_close(ours, reference, opacity_logits=1.1e-3, quats=0.03 if path.suffix == ".splat" else 1e-4)


def marked(gaussians):
    noise = torch.randn(gaussians.sh0.shape, generator=torch.Generator().manual_seed(1))
    return replace(gaussians, sh0=gaussians.sh0 + 0.03 * noise)


def saved(path, gaussians):
    write_splat(path, gaussians)
    return read_splat(path)


@pytest.mark.parametrize("degree", range(4))
@pytest.mark.parametrize("ending", ENDINGS)
def test_round_trip_is_as_exact_as_the_format(tmp_path, capfd, ending, degree):
    gaussians = random_gaussians(degree=degree, seed=degree)
    splat = saved(tmp_path / f"a{ending}".upper(), gaussians)
    assert is_splat(tmp_path / f"a{ending}".upper())
    assert (splat.ending, splat.gaussians.sh_degree) == (ending, 0 if ending == ".splat" else degree)
    assert_close(splat.gaussians, gaussians, **PRECISION[ending])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("ending", ENDINGS[1:])
def test_splat_transform_reads_our_files_as_we_do(tmp_path, ending):
    source = saved(tmp_path / f"a{ending}", random_gaussians())
    write_splat(tmp_path / f"b{ending}", marked(source.gaussians), source)
    check_against_reference(tmp_path / f"b{ending}", tmp_path)


@pytest.mark.parametrize("target", ["b.compressed.ply", "b.sog", "3.spz", "4.spz"])
def test_we_read_and_revise_what_splat_transform_writes(tmp_path, target):
    gaussians = random_gaussians()
    (tmp_path / "a.ply").write_bytes(ply_bytes(properties_of(gaussians)))
    splat_transform(*(["--spz-version", 3] if target == "3.spz" else []), tmp_path / "a.ply", tmp_path / target)
    source = read_splat(tmp_path / target)
    assert_close(source.gaussians, gaussians, default=0.07)
    write_splat(tmp_path / f"c{target}", marked(source.gaussians), source)
    check_against_reference(tmp_path / f"c{target}", tmp_path)


@pytest.mark.parametrize(
    "name", ["angel.compressed.ply", "guitar.compressed.ply", "angel.sog", "playbot", "chair_gaussian.splat"]
)
def test_real_files(tmp_path, data, name):
    source = read_splat(data / "splats" / name)
    wanted = marked(source.gaussians)
    write_splat(tmp_path / name, wanted, source)
    got = read_splat(tmp_path / name).gaussians
    assert source.usable.all()
    assert {field for field, error in largest_errors(got, source.gaussians).items() if error} == {"sh0"}
    assert (got.sh0 - wanted.sh0).std() < 0.012
    check_against_reference(tmp_path / name, tmp_path)


@pytest.mark.parametrize(
    ("ending", "field"), [*product(ENDINGS[:-1], ["sh0", "opacity_logits", "log_scales"]), (".glb", "sh0")]
)
def test_only_the_changed_field_is_quantised_again(tmp_path, ending, field):
    source = saved(tmp_path / f"a{ending}", random_gaussians())
    wanted = replace(source.gaussians, **{field: 0.9 * getattr(source.gaussians, field)})
    write_splat(tmp_path / f"b{ending}", wanted, source)
    got = read_splat(tmp_path / f"b{ending}").gaussians
    assert [name for name, value in got.tensors().items() if not value.equal(getattr(source.gaussians, name))] == [
        field
    ]
    assert_close(got, wanted, **PRECISION[ending])


@pytest.mark.parametrize("ending", ENDINGS)
def test_moved_or_fewer_rows_are_written_in_full(tmp_path, ending):
    source = saved(tmp_path / f"a{ending}", random_gaussians())
    for wanted in replace(source.gaussians, means=-source.gaussians.means), source.gaussians.select(torch.arange(99)):
        write_splat(tmp_path / f"b{ending}", wanted, source)
        assert_close(read_splat(tmp_path / f"b{ending}").gaussians, wanted, default=0.07)


def odd_properties():
    properties = properties_of(random_gaussians(degree=1))
    properties["x"].view(np.uint32)[0] = 0x7FA00123  # a signalling NaN with a payload
    properties["f_dc_1"][1] = properties["f_rest_4"][2] = np.nan
    properties["scale_0"][3], properties["scale_2"][4], properties["opacity"][5] = np.inf, -np.inf, np.inf
    for index in range(4):
        properties[f"rot_{index}"][6:8] *= 0, 1e-25
    return properties


@pytest.mark.parametrize("seed", range(6))
def test_ply_variants_read_alike_and_keep_every_untouched_byte(tmp_path, seed):
    rng = np.random.default_rng(seed)
    clean = odd_properties()
    (tmp_path / "clean.ply").write_bytes(ply_bytes(clean))
    properties = clean | {"label": rng.integers(255, size=600).astype("u1"), "nx": rng.normal(size=600)}
    properties["y"] = properties["y"].astype("f8") * (1 + 1e-10)
    properties = {name: properties[name] for name in rng.permutation(list(properties)).tolist()}
    layout = dict(
        order="<>"[seed % 2],
        newline=["\n", "\r\n"][seed // 3],
        before=["comment end_header is not here, café", "obj_info anything"],
        after=["element face 0", "property list uchar int vertex_indices"],
        tail=rng.bytes(seed),
    )
    (tmp_path / "a.ply").write_bytes(ply_bytes(properties, **layout))
    source, expected = read_splat(tmp_path / "a.ply"), read_splat(tmp_path / "clean.ply")
    torch.testing.assert_close(source.gaussians.tensors(), expected.gaussians.tensors(), rtol=0, atol=0, equal_nan=True)
    assert (~source.usable).nonzero()[:, 0].tolist() == [0, 1, 2, 3]
    assert source.gaussians.quats[6:8].norm(dim=1).tolist() == pytest.approx([1, 1])

    wanted = marked(source.gaussians)
    write_splat(tmp_path / "b.ply", wanted, source)
    properties |= {f"f_dc_{index}": wanted.sh0[:, index].numpy() for index in range(3)}
    assert (tmp_path / "b.ply").read_bytes() == ply_bytes(properties, **layout)


@pytest.mark.parametrize("ending", ENDINGS[1:])
def test_nan_rows_become_transparent_in_lossy_formats(tmp_path, ending):
    (tmp_path / "a.ply").write_bytes(ply_bytes(odd_properties()))
    source = read_splat(tmp_path / "a.ply")
    write_splat(tmp_path / f"b{ending}", source.gaussians, source)
    got = read_splat(tmp_path / f"b{ending}").gaussians
    shown = got.opacity_logits > -6
    assert (len(got), int(shown.sum())) == (600, 596)
    assert_close(got.select(shown), source.gaussians.select(source.usable), default=0.07, log_scales=21)


def test_ply_with_byte_colours(tmp_path):
    properties = {name: v for name, v in properties_of(random_gaussians(degree=0)).items() if "f_dc" not in name}
    properties |= {name: np.full(600, level, "u1") for name, level in (("red", 51), ("green", 0), ("blue", 255))}
    (tmp_path / "a.ply").write_bytes(ply_bytes(properties))
    source = read_splat(tmp_path / "a.ply")
    assert (0.5 + SH_C0 * source.gaussians.sh0[0]).tolist() == pytest.approx([0.2, 0, 1], abs=1e-6)
    write_splat(tmp_path / "b.ply", replace(source.gaussians, sh0=source.gaussians.sh0 + 0.03), source)
    properties |= {"red": properties["red"] + 2, "green": properties["green"] + 2}
    assert (tmp_path / "b.ply").read_bytes() == ply_bytes(properties)


@pytest.mark.parametrize("version", [1, 2])
def test_early_spz_versions(tmp_path, version):
    place = struct.pack("<3e", 1, 2, -3) if version == 1 else bytes.fromhex("001000 002000 00d0ff")
    head = b"NGSP" + struct.pack("<II4B", version, 1, 0, 12, 1, 0) + place + bytes([128])
    rest = bytes([96, 112, 128]) + bytes([255, 128, 128])
    (tmp_path / "a.spz").write_bytes(gzip.compress(head + bytes([100, 150, 200]) + rest))
    source = read_splat(tmp_path / "a.spz")
    assert source.gaussians.means.tolist() == [[1, 2, -3]]
    assert source.gaussians.log_scales.tolist() == [[-4, -3, -2]]
    assert source.gaussians.quats[0].tolist() == pytest.approx([0, 1, 0, 0], abs=0.01)
    write_splat(tmp_path / "b.spz", replace(source.gaussians, sh0=source.gaussians.sh0 + 0.03), source)
    assert gzip.decompress((tmp_path / "b.spz").read_bytes()) == head + bytes([101, 151, 201]) + rest


def in_units(scale):
    gaussians = random_gaussians(degree=0)
    return replace(gaussians, means=gaussians.means * scale, log_scales=gaussians.log_scales + np.log(scale))


@pytest.mark.parametrize("scale", [0.01, 1000])
def test_spz_positions_in_other_units(tmp_path, scale):
    gaussians = in_units(scale)
    assert_close(saved(tmp_path / "a.spz", gaussians).gaussians, gaussians, default=0.04, means=2e-3 * scale)
    check_against_reference(tmp_path / "a.spz", tmp_path)


@pytest.mark.parametrize("scale", [1e-4, 1e6])
def test_spz_refuses_what_it_would_ruin(tmp_path, scale):
    with pytest.raises(W2MError, match="outside SPZ's range"):
        write_splat(tmp_path / "a.spz", in_units(scale))
    assert not list(tmp_path.iterdir())


def test_sog_folders(tmp_path):
    source = saved(tmp_path / "a.sog", random_gaussians())
    write_splat(tmp_path / "folder", source.gaussians, source)
    for path in tmp_path / "folder", tmp_path / "folder" / "meta.json":
        assert is_splat(path)
        assert_close(read_splat(path).gaussians, source.gaussians, default=0)
    with pytest.raises(W2MError, match="in the way"):
        write_splat(tmp_path / "folder", source.gaussians, source)
    (tmp_path / "meta.json").write_text('{"album": "holiday"}')
    assert not is_splat(tmp_path)


@pytest.mark.parametrize("name", ["a.obj", "a", "meta.json"])
def test_unknown_output_names(tmp_path, name):
    with pytest.raises(W2MError, match="name ends in"):
        write_splat(tmp_path / name, random_gaussians())


def test_codebook_nears_the_optimum_despite_a_stray_value():
    values = np.r_[np.random.default_rng(0).normal(size=200_000), 500]
    levels, index = codebook(values)
    optimum = np.sqrt(np.sqrt(3) * np.pi / 2) / 256  # Panter and Dite's, for a normal distribution
    assert (np.array(levels)[index] - values).std() < 1.1 * optimum


def test_palette_keeps_most_of_the_variance():
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(5000, 4)) @ rng.normal(size=(4, 24))).astype(np.float32)
    centres, labels = palette(vectors, np.ones(5000), 2500)
    assert len(centres) < 0.6 * len(vectors)
    assert (centres[labels] - vectors).var() < 0.03 * vectors.var()
