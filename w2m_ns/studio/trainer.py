"""The loop of `ns-train w2m`: steps, logs, the viewer, checkpoints and Ctrl-C."""

from __future__ import annotations

import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

import torch
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer
from nerfstudio.utils import writer
from nerfstudio.utils.misc import step_check
from nerfstudio.utils.rich_utils import CONSOLE

from w2m_ns.files.datasets import Dataset
from w2m_ns.imaging.distortions import rescale
from w2m_ns.progress import Progress
from w2m_ns.publish.summary import UnreadableMark
from w2m_ns.report.bars import showing
from w2m_ns.studio import checkpoints, summary
from w2m_ns.studio.console import command, log_tenths, one_line, say
from w2m_ns.studio.data import camera_positions
from w2m_ns.studio.exposure import Audience, command_line_hidden
from w2m_ns.studio.pipeline import W2MPipeline
from w2m_ns.studio.stages import Stages

if TYPE_CHECKING:
    from w2m_ns.studio.config import W2MConfig


STEPS_APART = 500
"""The default of --steps-per-save and --steps-per-eval-image."""
_LEAST_PAUSE = 45.0
_LOGGED_SIDE = 640
"""Of a logged picture. At full size the log would outweigh the splat."""


class _Stopped(Exception):
    """Raised between steps, where the state is whole and can be saved."""


class W2MTrainer(Trainer):
    config: W2MConfig
    pipeline: W2MPipeline

    def __init__(self, config: W2MConfig, dataset: Dataset, stages: Stages) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # about a gradient scaler that is never used
            super().__init__(config)
        self.dataset, self.stages = dataset, stages
        # Logging a view happens under this lock, and draws late outputs, which take it again.
        self.train_lock = threading.RLock()  # type: ignore[assignment]
        self.stop_training, self._started, self._done_at = False, time.monotonic(), dict[str, float]()

    def setup(self, test_mode: Literal["test", "val", "inference"] = "val") -> None:
        with command_line_hidden():
            super().setup(test_mode)
        for event in writer.EVENT_STORAGE:
            if event["write_type"] == writer.EventType.CONFIG:
                event["event"].update(message=None, message_bits=None)
        for log in (self.base_dir / self.config.logging.relative_log_dir).glob("events.out.*"):
            log.chmod(0o600)  # TensorBoard's, which is about to get unmarked views

    def setup_optimizers(self) -> Optimizers:
        """The stages have their own. This is the one hook between making the pipeline and starting the viewer."""
        self.pipeline.model.stages, self.pipeline.datamanager.dataset = self.stages, self.dataset
        return Optimizers({}, {})

    def _load_checkpoint(self) -> None:
        """The config has loaded it, to complete the settings."""

    def save_checkpoint(self, step: int = 0) -> None:
        extra = {"data": str(self.config.data), "positions": torch.from_numpy(camera_positions(self.dataset))}
        checkpoints.save(
            self.stages, extra, self.checkpoint_dir, self.base_dir, not self.config.save_only_latest_checkpoint
        )

    def train(self) -> None:
        with one_line(), command_line_hidden(), self._catching_signals(), showing(CONSOLE, log_tenths) as bar:

            def progress(label: str, done: int, total: int) -> None:
                bar(label, done, total)
                if self.stop_training:
                    raise _Stopped

            try:
                result = self._run(progress)
            except _Stopped:
                with self.train_lock:
                    self.save_checkpoint()
                resume = command("ns-train", "w2m", "--load-config", self.base_dir / "config.yml")
                say(f"Stopped and saved at step {self.stages.steps_done}; nothing is exported yet. To go on:")
                say(f"  {resume}")
                raise SystemExit(130) from None
            except UnreadableMark as error:
                again = command("ns-train", self.config.schedule, "--load-dir", self.checkpoint_dir)
                remedy = "a lower --psnr or " * (not self.stages.settings.paper) + "more --mark-steps"
                cause = str(error).partition(" Try ")[0]
                raise UnreadableMark(f"{cause} To keep the fit, run `{again}` with {remedy}.") from None
        summary.show(result, self.base_dir, self.stages, self.config.logs_remotely)
        self.training_state = "completed"
        self.pipeline.panel.refresh()
        if not self.config.viewer.quit_on_train_completion:
            self._train_complete_viewer()

    def _run(self, progress: Progress) -> dict[str, object]:
        stages, config = self.stages, self.config
        assert config.data is not None
        summary.announce(self.dataset, stages, config.logs_remotely)
        if self.viewer_state:
            say(self.viewer_state.viewer_info[0])
        self.pipeline.datamanager.train_dataparser_outputs.save_dataparser_transform(
            self.base_dir / "dataparser_transforms.json"
        )
        self._init_viewer_state()
        if stages.steps_done:  # so that this run's own config.yml can resume it
            self.save_checkpoint()
        with self.train_lock:
            stages.start(self.dataset, self.base_dir, config.data, progress)
        while stages.steps_done < stages.total_steps:
            while self.training_state == "paused" and not self.stop_training:
                time.sleep(0.05)
            with self.train_lock:
                self._step()
            self._update_viewer_state(self.step)
            progress(*stages.position)
        with self.train_lock:
            mark = stages.finish()
            self.save_checkpoint()
        figures = {"bit_accuracy": mark.bit_accuracy, "found_rate": mark.found_rate, "psnr": mark.psnr}
        figures |= {} if stages.fit_psnr is None else {"fit_psnr": stages.fit_psnr}
        writer.put_dict("Export", figures, stages.steps_done)
        writer.write_out_storage()
        return summary.write(self.base_dir, self.dataset, stages, mark)

    def _step(self) -> None:
        stages, config, started = self.stages, self.config, time.perf_counter()
        group = "Fit" if stages.stage == "fitting" else "Mark"
        stats = stages.step()
        step = self.step = stages.steps_done
        stage_ended = step in (stages.settings.fit.steps, stages.total_steps)
        rate = self.pipeline.datamanager.get_train_rays_per_batch() / (time.perf_counter() - started)
        writer.put_time(writer.EventName.TRAIN_RAYS_PER_SEC, rate, step)  # the viewer paces its renders by this
        if stage_ended or step_check(step, config.logging.steps_per_log):
            writer.put_dict(group, stats(), step)
            self.pipeline.panel.refresh()
        if stage_ended or self._due("steps_per_save"):
            self.save_checkpoint()
        if step == stages.settings.fit.steps:
            say(f"Fitted: {summary.fit_score(stages.fit_psnr)} against held-out photos.")
        if self._due("steps_per_eval_image") or step == stages.total_steps:
            self._log_held_out_view(step)
        writer.write_out_storage()

    def _due(self, setting: str) -> bool:
        """Left at its default, a periodic task also waits `_LEAST_PAUSE`: a GPU takes those steps in two seconds."""
        every, now = getattr(self.config, setting), time.monotonic()
        pause = _LEAST_PAUSE if every == STEPS_APART else 0
        if due := step_check(self.step, every) and now - self._done_at.setdefault(setting, self._started) >= pause:
            self._done_at[setting] = now
        return due

    def _log_held_out_view(self, step: int) -> None:
        if self.config.vis == "viewer":
            return
        model = self.pipeline.model
        viewer_state = model.background_color, model.crop_box, model.audience
        model.background_color, model.audience = None, Audience.OWNER
        figures, images = self.pipeline.get_eval_image_metrics_and_images(step)
        model.background_color, model.crop_box, model.audience = viewer_state
        writer.put_dict("Eval Images Metrics", figures, step)
        if mark := self.pipeline.robustness(views=1, short=True):
            writer.put_dict("Robustness", mark, step)
            rows = (f"{name} {value:.0%}" for name, value in mark.items() if name.startswith("bit_accuracy"))
            say(f"Step {step}, one held-out view: {mark['mark_psnr']:.1f} dB, {', '.join(rows)}")
        for name, image in images.items():
            if name == "policy" or not self.config.logs_remotely:  # the others show the photo or the unmarked scene
                small = rescale(image.permute(2, 0, 1), min(1.0, _LOGGED_SIDE / max(image.shape[:2])))
                writer.put_image(f"Eval Images/{name}", small.permute(1, 2, 0), step)

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """Ctrl-C or a termination request stops at the end of the step. A second one stops at once."""
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

        def stop(number: int, frame: object) -> None:
            if self.stop_training:
                raise SystemExit(130)
            self.stop_training = True

        before = {number: signal.signal(number, stop) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
