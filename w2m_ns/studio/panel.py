"""The viewer's W2M panel. A viewer has no login, so the panel never shows the message, the key or a path."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import viser
from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.viewer import viewer as host
from nerfstudio.viewer.utils import get_camera
from nerfstudio.viewer.viewer import Viewer
from nerfstudio.viewer.viewer_elements import ViewerControl

from w2m_ns.errors import W2MError
from w2m_ns.evaluate.quality import heat, weight_range
from w2m_ns.imaging.distortions import jpeg, quantise
from w2m_ns.imaging.metrics import COVERED
from w2m_ns.report.misses import explain_miss
from w2m_ns.report.odds import odds
from w2m_ns.report.page import data_url
from w2m_ns.studio.data import W2MDataManager
from w2m_ns.studio.exposure import Audience, is_loopback
from w2m_ns.studio.model import MAGNIFICATION, W2MModel
from w2m_ns.studio.opening import subject_centre, up_direction
from w2m_ns.verify import Verifier
from w2m_ns.viewpoints import focus_distance

_PAGE_UNITS = host.VISER_NERFSTUDIO_SCALE_RATIO
_OFF_ORIGIN = 1e-3
"""In the page's units. A subject at the origin is aimed at this far off it, which tells that aim from a reset."""
THUMBNAILS = 24
FINISHED_RESOLUTION = 1024
"""The stream's longer side once nothing trains. At nerfstudio's 512 px a screenshot keeps little of a mark."""
FEW_PIXELS = 128 * 128
"""Where the scene covers fewer, a miss is put down to the view."""


@dataclass
class _Visitor:
    """One browser's answer, which lasts as long as the view that it is about."""

    button: Any
    answer: Any
    views: int = 0
    pose: np.ndarray | float = np.nan

    def camera_updated(self, camera: viser.CameraHandle) -> None:
        """A page also reports a camera that is at rest."""
        pose = np.array([*camera.position, *camera.wxyz, camera.fov, camera.aspect])
        if not np.allclose(pose, self.pose, rtol=1e-3, atol=1e-3):
            self.pose = pose
            self.view_changed()

    def view_changed(self) -> None:
        self.views += 1
        if self.answer.content:
            self.answer.content = ""


class Panel(ViewerControl):
    def __init__(self, model: W2MModel, data: W2MDataManager) -> None:
        self._model, self._data = model, data
        self._status: Any = None
        self._visitors: dict[int, _Visitor] = {}
        self._verifier: Verifier | None = None
        self._searching = threading.Lock()
        self._searcher: _Visitor | None = None
        # The page zooms, walks and clips in fixed units, which suit a scene that nerfstudio has scaled to a unit box.
        # This one keeps its own, so the viewer's factor between the two does the scaling.
        host.VISER_NERFSTUDIO_SCALE_RATIO = _PAGE_UNITS / (100 * model.config.near)

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        self._lock: Any = viewer.train_lock or threading.Lock()
        self._model.late_render_lock = self._lock
        gui, config, controls = self.viser_server.gui, viewer.config, viewer.control_panel
        with gui.add_folder("W2M watermark", order=-2):
            self._status = gui.add_markdown("")
            self._legend = gui.add_markdown("", image_root=Path())
        self.viser_server.scene.set_up_direction(tuple(up_direction(self._cameras())))
        if config.max_num_display_images == ViewerConfig.max_num_display_images:
            config.max_num_display_images = THUMBNAILS
        if self._model.stages.stage == "verified":
            controls._max_res.value = FINISHED_RESOLUTION
        controls.update_control_panel()  # hides the crop box's handle, which would be in every screenshot

        self._model.audience = Audience.OWNER
        if config.make_share_url or not is_loopback(config.websocket_host):
            self._open_to_network()
        self.viser_server.request_share_url = self._sharing(self.viser_server.request_share_url)  # type: ignore[method-assign]
        self.viser_server.on_client_connect(self._welcome)
        self.viser_server.on_client_disconnect(self._forget)
        for element in controls._elements_by_tag["all"]:
            if isinstance(element.gui_handle, viser.GuiInputHandle):
                element.gui_handle.on_update(self._controls_changed)
        self.refresh()

    def refresh(self) -> None:
        if self._status is None:
            return
        stages = self._model.stages
        _, done, total = stages.position
        status = {
            "fitting": f"**Stage 1 of 2: fitting**, step {done} of {total}.  \nThe scene is **not marked yet**.",
            "marking": f"**Stage 2 of 2: marking**, step {done} of {total}.  \nThe mark is **not verified yet**.",
            "verified": "**Marked and verified.**",
        }[stages.stage]
        if self._model.audience is Audience.NETWORK:
            status += "  \nOther machines can reach this viewer, so only a verified, marked scene is shown in colour."
        self._status.content = status
        self.viewer.update_step(stages.steps_done)
        if self.viewer.trainer is None or stages.stage == "verified":
            self.viewer.pause_train.visible = self.viewer.resume_train.visible = False
        for visitor in list(self._visitors.values()):
            visitor.button.disabled = not self._can_verify()
        self._explain()

    def _explain(self) -> None:
        controls, weights = self.viewer.control_panel, self._model.stages.last_weights
        shown = {controls.output_render, controls.split_output_render if controls.split else None}
        lines = []
        if "original" in shown:
            lines.append("**original** is the scene without its mark. Do not pass on pictures of it.")
        if "difference" in shown:
            lines.append(f"**difference** is marked minus original, times {MAGNIFICATION}. Grey is no change.")
        if "policy" in shown and weights is not None:
            low, high = weight_range(weights)
            bar = data_url(heat(torch.linspace(0, 1, 256)).T[:, None].expand(-1, 12, -1), True)
            lines.append(
                f"**policy** is how freely the blind mark may change each place. ![colour bar]({bar})  \n"
                f"Violet is a weight of {low:.2f} or less, and yellow {high:.2f} or more."
                if high > low
                else f"**policy** is one colour, since nearly every place has the same weight, {low:.2f}."
            )
        self._legend.content = "\n\n".join(lines)

    def _cameras(self) -> list[Any]:
        return [frame.camera for frame in self._data.dataset.train]

    def _can_verify(self) -> bool:
        stages = self._model.stages
        return stages.steps_done > stages.settings.fit.steps and self._model.in_colour

    def _open_to_network(self) -> None:
        with self._lock:
            self._model.audience = Audience.NETWORK
        self.viewer.config.max_num_display_images = 0  # a thumbnail is a photo, and carries no mark
        for index in getattr(self.viewer, "camera_handles", ()):
            # Removing one would leave its picture among the messages that each new browser is sent.
            self.viser_server.scene.add_camera_frustum(f"/cameras/camera_{index:05d}", 1, 1, scale=0)

    def _sharing(self, request: Callable[..., str | None]) -> Callable[..., str | None]:
        """The page's Share button opens a tunnel from the internet to any address, loopback included."""

        def share(*arguments: Any, **options: Any) -> str | None:
            self._open_to_network()
            self.refresh()
            self.viewer._trigger_rerender()
            return request(*arguments, **options)

        return share

    def _controls_changed(self, _: object) -> None:
        for visitor in list(self._visitors.values()):
            visitor.view_changed()
        self._explain()

    def _forget(self, client: viser.ClientHandle) -> None:
        self._visitors.pop(client.client_id, None)

    def _welcome(self, client: viser.ClientHandle) -> None:
        button = client.gui.add_button("Verify this view", disabled=not self._can_verify(), order=-1)
        visitor = self._visitors[client.client_id] = _Visitor(button, client.gui.add_markdown("", order=-0.5))
        button.on_click(lambda _: self._verify(client))

        def moved(camera: viser.CameraHandle) -> None:
            visitor.camera_updated(camera)
            # The page's Reset View aims at the origin from a fixed place, which may be inside the subject.
            if np.linalg.norm(camera.look_at) < _OFF_ORIGIN / 10:
                self._go_home(client)

        client.camera.on_update(moved)
        self._go_home(client)

    def _go_home(self, client: viser.ClientHandle) -> None:
        """Upright where a photo was taken, and orbiting about the subject."""
        cameras = self._cameras()
        first, centre, extent = cameras[0], subject_centre(cameras), 100 * cameras[0].near
        if centre is None:
            with self._lock:
                scene = self._model.stages.snapshot()
                distance = focus_distance(scene.original, first) if scene and len(scene.original) else extent
            centre = first.position + max(distance, 0.1 * extent) * first.forward
        scale = host.VISER_NERFSTUDIO_SCALE_RATIO
        with client.atomic():
            # A little ahead of the photo's own thumbnail, which would fill the screen.
            client.camera.position = (first.position + 0.03 * extent * first.forward) * scale
            client.camera.look_at = centre * scale + _OFF_ORIGIN
            client.camera.up_direction = up_direction(cameras)
            client.camera.fov = 2 * np.arctan(first.height / 2 / first.fy)

    def _verify(self, client: viser.ClientHandle) -> None:
        visitor = self._visitors[client.client_id]
        views, visitor.answer.content = visitor.views, "Reading..."
        try:
            with self._searching:
                self._searcher = visitor
                answer = self._read(client)
        except W2MError:
            answer = "**Cannot verify**: this run's key or decoder file is missing or has changed."
        moved = "The view changed during the search. Verify again: it is quicker now."
        visitor.answer.content = answer if visitor.views == views else moved

    def _give_way(self, label: str, done: int, total: int) -> None:
        """The first search learns the scene. Between its steps it says so, and lets training and the stream go on."""
        assert self._searcher is not None
        self._searcher.answer.content = f"{label}, which happens once: {done} of {total}..."
        self._lock.release()
        time.sleep(0.05)
        self._lock.acquire()

    def _read(self, client: viser.ClientHandle) -> str:
        """The verdict on what the browser is sent, at the stream's size and compression."""
        controls, config, stages = self.viewer.control_panel, self.viewer.config, self._model.stages
        state, name = self.viewer.get_camera_state(client), controls.output_render
        width, height = (max(1, int(controls.max_res * min(1, share))) for share in (state.aspect, 1 / state.aspect))
        with self._lock:
            outputs = self._model.get_outputs_for_camera(get_camera(state, height, width), self._model.crop_box)
        if controls.split or name not in {"rgb", "original"} & set(outputs) or not self._can_verify():
            return "Only a picture of the scene can be tested. Choose the output **rgb**, without Split Screen."
        picture = quantise(outputs[name].permute(2, 0, 1))
        picture = jpeg(picture, config.jpeg_quality) if config.image_format == "jpeg" else picture
        with self._lock:
            if self._verifier is None or self._verifier.record is not stages.record:
                self._verifier = stages.verifier(self._give_way)
            verdict = self._verifier.picture(picture)
        when = "" if stages.stage == "verified" else f" at step {stages.steps_done}"
        if verdict.found:
            return f"**Found**{when}: this view carries your mark, with {odds(verdict.p_value)} of a false match."
        if name == "original":
            return "**Not found**, as it should be: this is the scene without its mark."
        if (outputs["accumulation"] > COVERED).sum() < FEW_PIXELS:
            return "**Too little of the scene is in view** to tell. Move closer, or raise Max res."
        return f"**Not found**{when}. {explain_miss(verdict.located)}"
