"""`w2m embed` on a run that nerfstudio's own config, dataparsers, model and trainer wrote. Only its steps need CUDA."""

import copy
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from nerfstudio.configs.method_configs import method_configs
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer
from nerfstudio.scripts.exporter import ExportGaussianSplat
from publishing import DESIGN, complaint, copy_of, even_design, w2m
from scenes import textured_ball

from w2m_ns import api
from w2m_ns.demo.capture import write_capture
from w2m_ns.files.splatfacto import SplatfactoRun
from w2m_ns.files.splats import read_splat
from w2m_ns.gaussians import SH_C0
from w2m_ns.studio.data import from_nerfstudio

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def workshop(tmp_path, monkeypatch):
    """A capture as `ns-process-data` leaves it, with a transform applied."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity", torch.nn.Identity)
    write_capture(Path("capture"), photos=12, size=96, points=100)
    meta = json.loads(Path("capture/transforms.json").read_text())
    meta["applied_transform"] = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]
    Path("capture/transforms.json").write_text(json.dumps(meta))


def trained(data="capture", parser=None, **model):
    """The run's folder, its model, and the cameras that it was trained with."""
    config = copy.deepcopy(method_configs["splatfacto"])
    config.data, config.timestamp = Path(data), "run"
    config.pipeline.datamanager.data = config.data
    config.pipeline.model = replace(config.pipeline.model, random_init=True, num_random=3000, **model)
    config.save_config()
    outputs = replace(parser or NerfstudioDataParserConfig(), data=config.data).setup().get_dataparser_outputs()
    outputs.save_dataparser_transform(config.get_base_dir() / "dataparser_transforms.json")

    pipeline, ball = torch.nn.Module(), textured_ball(3000)
    pipeline._model = config.pipeline.model.setup(scene_box=outputs.scene_box, num_train_data=len(outputs.cameras))
    params = pipeline._model.gauss_params
    with torch.no_grad():
        params["means"][:], params["scales"][:] = 0.3 * ball.means, ball.log_scales + np.log(0.3)
        params["features_dc"][:], params["opacities"][:, 0] = ball.sh0, ball.opacity_logits
        params["features_rest"].normal_(0, 0.01, generator=torch.Generator().manual_seed(0))
        params["opacities"][7], params["scales"][11, 0] = -6, torch.nan
    optimizers = Optimizers(config.optimizers, pipeline._model.get_param_groups())
    optimizers.optimizers["means"].step()
    optimizers.scheduler_step("means")
    parts = {"pipeline": pipeline, "optimizers": optimizers, "grad_scaler": torch.cuda.amp.GradScaler(enabled=False)}
    Trainer.save_checkpoint(SimpleNamespace(config=config, checkpoint_dir=config.get_checkpoint_dir(), **parts), 29_999)
    return config.get_base_dir().resolve(), pipeline._model, outputs.cameras


@pytest.mark.parametrize("sh_degree", [0, 3])
def test_the_gaussians_are_those_that_ns_export_writes(monkeypatch, sh_degree):
    folder, model, _ = trained(sh_degree=sh_degree)
    loaded = None, SimpleNamespace(model=model), None, None
    monkeypatch.setattr("nerfstudio.scripts.exporter.eval_setup", lambda *_, **__: loaded)
    ExportGaussianSplat(folder / "config.yml", Path("out")).main()
    ours, theirs = SplatfactoRun.at(folder).gaussians(), read_splat("out/splat.ply").gaussians
    assert len(ours) == 2998
    torch.testing.assert_close(ours.tensors(), theirs.tensors(), rtol=0, atol=1e-6)


def assert_same_cameras(folder, theirs):
    run = SplatfactoRun.at(folder)
    ours = np.array([camera.world_to_camera for camera in run.cameras(run.dataset())])
    for index in range(len(theirs)):
        assert np.abs(ours - from_nerfstudio(theirs[index], 0.01).world_to_camera).max((1, 2)).min() < 1e-4


def test_the_cameras_are_the_runs_own_from_any_folder(tmp_path_factory):
    folder, _, cameras = trained()
    os.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert_same_cameras(folder, cameras)


@pytest.mark.parametrize(
    "scene, parser",
    [
        ("fern", ColmapDataParserConfig(colmap_path=Path("sparse/0"), load_3D_points=False)),
        ("mic", BlenderDataParserConfig(scale_factor=0.5)),
        ("bonsai", NerfstudioDataParserConfig(orientation_method="vertical")),
    ],
)
def test_the_cameras_of_real_datasets(data, scene, parser):
    folder, _, cameras = trained(data / "scenes" / scene, parser)
    assert_same_cameras(folder, cameras)


def test_a_table_of_clients_gets_copies_designed_for_the_runs_cameras(monkeypatch):
    folder, _, _ = trained(rasterize_mode="antialiased")
    given = []
    monkeypatch.setattr(DESIGN, lambda scene, key, salt, views, _: given.append(views) or even_design(scene, key, salt))
    Path("clients.csv").write_text("name,order\nAnn,1\nBob,2\n")
    options = "--messages", "clients.csv", "--column", "name"
    assert w2m("embed", folder, "--output", "copies", *options, "--format", "sog") == 0
    assert api.verify([copy_of("Bob", ".sog")], "copies.w2m").findings[0].verdict.message == "Bob"

    shutil.rmtree("capture")
    assert w2m("embed", folder / "config.yml", "--output", "lone.ply") == 0
    assert [len(views) for views in given] == [10, 0]
    change = read_splat("lone.ply").gaussians.sh0 - SplatfactoRun.at(folder).gaussians().sh0
    assert 0 < SH_C0 * change.abs().max() < 0.1 and read_splat("lone.ply").antialiased


class Payload:
    def __reduce__(self):
        return Path("ran").touch, ()


def test_nothing_in_a_run_is_run_and_a_bad_one_gets_one_line(capsys):
    folder, _, _ = trained()
    (checkpoint,) = folder.glob("nerfstudio_models/*")

    def refused(cause):
        capsys.readouterr()
        assert w2m("embed", folder, "--output", "copy.ply") == 2
        assert cause in complaint(capsys) and not Path("copy.w2m").exists()

    with (folder / "config.yml").open("a") as config:
        config.write("extra: !!python/object/apply:os.mkdir [ran]\n")
    torch.save({"pipeline": Payload()}, checkpoint)
    refused("holds more than tensors")
    assert not Path("ran").exists()
    torch.save({"pipeline": {"_model.field.aabb": torch.zeros(2, 3)}}, checkpoint)
    refused("no splat to mark")
    checkpoint.write_bytes(checkpoint.read_bytes()[:300])
    refused("damaged")
    checkpoint.unlink()
    refused("no checkpoint")
    (folder / "config.yml").write_text("")
    refused("damaged")
