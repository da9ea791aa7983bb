"""The command line of `ns-train w2m`, checked and completed before anything is written."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import yaml
from nerfstudio.engine.trainer import TrainerConfig
from tyro.conf import Suppress, arg

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import replacing
from w2m_ns.files.datasets import Dataset, read_dataset
from w2m_ns.mark.key import default_key_path, ensure_key
from w2m_ns.render.device import choose_device, default_device
from w2m_ns.sampling import spread
from w2m_ns.scene.config import FitConfig, detail, training_scale
from w2m_ns.studio import checkpoints
from w2m_ns.studio.console import command, one_line, say
from w2m_ns.studio.data import dataset_of
from w2m_ns.studio.exposure import LOOPBACK, typed
from w2m_ns.studio.pipeline import W2MPipelineConfig
from w2m_ns.studio.settings import Flags, Settings, defaults, paper_defaults, resolve
from w2m_ns.studio.stages import Stages
from w2m_ns.studio.trainer import W2MTrainer

VERSION = 1
PAPER = "w2m-paper"
MIN_TRAINING_PIXELS = 32
_SAMPLED_PHOTOS = 12


@dataclass
class W2MConfig(TrainerConfig, Flags):
    """Fit a Scaffold-GS scene, mark it, and verify the exported splat."""

    _target: type = field(default_factory=lambda: W2MTrainer)
    data: Path | None = None
    """A nerfstudio, COLMAP, Blender or instant-ngp dataset."""
    max_num_iterations: Annotated[int | None, arg(help_behavior_hint="(default: their sum)")] = None  # type: ignore[assignment]
    """Steps in all, to be shared between --fit-steps and --mark-steps."""
    w2m_version: Suppress[int] = VERSION
    schedule: Suppress[str] = "w2m"
    """The method whose steps and anchor budget are the defaults."""

    # Stock options that would do nothing here are kept off the command line.
    pipeline: Suppress[W2MPipelineConfig] = field(default_factory=W2MPipelineConfig)
    optimizers: Suppress[dict[str, Any]] = field(default_factory=dict)
    gradient_accumulation_steps: Suppress[dict[str, int]] = field(default_factory=dict)
    prompt: Suppress[str | None] = None
    load_scheduler: Suppress[bool] = False
    mixed_precision: Suppress[bool] = False
    use_grad_scaler: Suppress[bool] = False
    log_gradients: Suppress[bool] = False
    steps_per_eval_batch: Suppress[int] = 0
    steps_per_eval_all_images: Suppress[int] = 0

    def __post_init__(self) -> None:
        given = [flag.name for flag in fields(Flags) if getattr(self, flag.name) is not None]
        with one_line():
            if self.machine.device_type not in ("cpu", default_device().type):  # git main would end in a traceback
                choose_device(self.machine.device_type)
            if self.load_config and given:  # ns-train would drop them without a word
                raise W2MError(
                    f"--load-config would ignore --{given[0].replace('_', '-')}. Use --load-dir RUN instead."
                )

    def __setstate__(self, state: dict[str, Any]) -> None:
        with one_line():
            if state.get("w2m_version", VERSION) > VERSION:
                raise W2MError("This config.yml was made by a newer W2M. Upgrade to use it.")
        vars(self).update(state)
        self.pipeline.key_file, self.pipeline.decoder_file = self.key_file, self.decoder_file

    def __setattr__(self, name: str, value: Any) -> None:
        """`ns-viewer` replaces the stored viewer settings by its own, which listen on every interface by default."""
        if name == "viewer" and "viewer" in vars(self) and not typed("--viewer.websocket-host"):
            value = replace(value, websocket_host=LOOPBACK)
        super().__setattr__(name, value)

    @property
    def logs_remotely(self) -> bool:
        return self.is_wandb_enabled() or self.is_comet_enabled()

    def print_to_terminal(self) -> None:
        """The trainer prints the few settings that matter."""

    def save_config(self) -> None:
        """`ns-train` calls this first. The file gets every choice made and absolute paths."""
        with one_line():
            self._prepared = self._prepare()
            stored = copy.copy(self)
            del stored._prepared
            with replacing(self.get_base_dir() / "config.yml", private=True) as draft:
                draft.write_text(yaml.dump(stored), "utf-8")

    def setup(self, **kwargs: Any) -> Any:
        if not hasattr(self, "_prepared"):
            self.set_timestamp()
            self.save_config()
        return W2MTrainer(self, *vars(self).pop("_prepared"))

    def _prepare(self) -> tuple[Dataset, Stages]:
        if self.machine.num_devices * self.machine.num_machines != 1:
            raise W2MError("W2M trains on one device. Leave --machine.num-devices and --machine.num-machines at 1.")
        if self.is_viewer_legacy_enabled():
            raise W2MError("The legacy viewer cannot show Gaussian splats. Use --vis viewer.")
        # The default is a guess made at import, so only a device that was asked for has to work.
        asked = self.machine.device_type != "cuda" or typed("--machine.device-type")
        device = choose_device(self.machine.device_type if asked else "auto")
        self.machine.device_type = "cuda" if device.type == "cuda" else "cpu"

        checkpoint = self._named_checkpoint()
        state = checkpoints.load(checkpoint) if checkpoint else None
        stages = None if state is None else checkpoints.restore(state, device)
        self._fix_paths(Path(state["data"]) if state else None)
        if own := checkpoints.latest(self.get_checkpoint_dir()):
            state = checkpoints.load(own)
            stages = checkpoints.restore(state, device)
        if stages and (paper := stages.settings.paper) != (self.schedule == PAPER):
            raise W2MError(f"That checkpoint goes on only with `ns-train {PAPER if paper else 'w2m'}`.")
        assert self.data is not None
        dataset = read_dataset(self.data) if state is None else dataset_of(state, self.data)

        largest = max((frame.camera for frame in dataset.train), key=lambda camera: max(camera.width, camera.height))
        base = stages.settings if stages else self._defaults(dataset, device.type, training_scale(largest))
        settings = resolve(self, base, self.max_num_iterations, fitted=bool(stages and stages.stage != "fitting"))
        side = min(min(frame.camera.width, frame.camera.height) for frame in dataset.train + dataset.held_out)
        if side / settings.downscale_factor < MIN_TRAINING_PIXELS:
            raise W2MError(f"At training size a photo would be under {MIN_TRAINING_PIXELS} px on one side.")
        if own and stages and not (settings.same_mark(stages.settings)):
            raise W2MError(
                f"{self.get_base_dir()} holds a run with another mark, which is never overwritten. Choose another "
                f"--timestamp, and add `{command('--load-dir', self.get_checkpoint_dir())}` to reuse its scene."
            )
        stages = stages or Stages(settings, device)
        if stages.change(settings):
            say("The mark's settings differ from the checkpoint's, so stage two starts afresh on its fitted scene.")
        if stages.record:
            stages.verifier()
        elif (created := ensure_key(settings.key_file))[2]:
            say(f"Made your key at {created[1]}. Back it up: without it your marks cannot be read.", "bold yellow")

        vars(self).update({flag.name: settings.stored()[flag.name] for flag in fields(Flags)})
        self.key_file, self.decoder_file = settings.key_file, settings.decoder_file
        self.max_num_iterations = stages.total_steps
        self.pipeline.datamanager.dataparser.downscale_factor = settings.downscale_factor
        self.pipeline.model.sh_degree, self.pipeline.model.near = settings.fit.sh_degree, largest.near
        # Stock commands would look for --load-step among this run's own checkpoints.
        self.load_dir = self.load_step = self.load_checkpoint = None
        return dataset, stages

    def _defaults(self, dataset: Dataset, device: str, scale: float) -> Settings:
        photos = len(dataset.train)
        sample = (frame.load(scale) for frame in spread(dataset.train, _SAMPLED_PHOTOS))
        fit = FitConfig.scheduled(self.schedule, device, photos, fmean(map(detail, sample)))
        settings = defaults(default_key_path(), fit, 1 / scale, self.machine.seed)
        return paper_defaults(settings) if self.schedule == PAPER else settings

    def _named_checkpoint(self) -> Path | None:
        if self.load_dir is None:
            return self.load_checkpoint
        folder = self.load_dir / self.relative_model_dir if (self.load_dir / "config.yml").is_file() else self.load_dir
        path = checkpoints.latest(folder) if self.load_step is None else folder / f"step-{self.load_step:09d}.ckpt"
        if path is None:
            raise W2MError(f"There is no checkpoint in {self.load_dir}.")
        return path

    def _fix_paths(self, earlier_data: Path | None) -> None:
        data = self.data or earlier_data
        if data is None:
            raise W2MError("Name a dataset with --data.")
        self.data = self.pipeline.datamanager.data = data.expanduser().resolve()
        self.output_dir = self.output_dir.expanduser().resolve()
