"""The viewer's W2M panel. A viewer has no login, so the panel never shows the message, the key or a path."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import numpy as np
import viser
from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.viewer.utils import get_camera
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO, Viewer
from nerfstudio.viewer.viewer_elements import ViewerControl

from w2m_ns.errors import W2MError
from w2m_ns.mark.verdict import provable
from w2m_ns.studio.data import W2MDataManager
from w2m_ns.studio.model import MAGNIFICATION, W2MModel
from w2m_ns.viewpoints import focus_distance

THUMBNAILS = 24
_VERIFY_PIXELS = 800 * 800
_LEGEND = (
    "<small>Output types: **rgb** is the marked scene, **original** the unmarked one, "
    f"**difference** their difference times {MAGNIFICATION}, "
    "**policy** the weights from 0 (black) to 1 (yellow).</small>"
)


class Panel(ViewerControl):
    def __init__(self, model: W2MModel, data: W2MDataManager) -> None:
        self._model, self._data = model, data
        self._status: Any = None

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        self._lock: Any = viewer.train_lock or nullcontext()
        self._model.late_render_lock = self._lock
        gui = self.viser_server.gui
        with gui.add_folder("W2M watermark", order=0):
            self._status = gui.add_markdown("")
            self._button = gui.add_button("Verify this view")
            self._answer = gui.add_markdown("")
            self._legend = gui.add_markdown(_LEGEND)
        self._button.on_click(self._verify)
        self.refresh()
        self._place_cameras(viewer)

    def refresh(self) -> None:
        if self._status is None:
            return
        stages = self._model.stages
        _, done, total = stages.position
        self._status.content = {
            "fitting": f"**Stage 1 of 2: fitting**, step {done} of {total}.  \nThe scene is **not marked yet**.",
            "marking": f"**Stage 2 of 2: marking**, step {done} of {total}.  \nThe mark is **not verified yet**.",
            "verified": f"**Marked and verified**, {stages.settings.bits} bits.",
        }[stages.stage]
        begun = stages.steps_done > stages.settings.fit_steps
        self._button.disabled, self._legend.visible = not begun, begun

    def _place_cameras(self, viewer: Viewer) -> None:
        """The scene keeps its own axes and units, so the viewer adapts: it opens upright, where a photo was taken."""
        cameras = [frame.camera for frame in self._data.dataset.train]
        first, up = cameras[0], np.mean([camera.up for camera in cameras], 0)
        up = up / np.linalg.norm(up) if np.linalg.norm(up) > 0.1 else first.up
        extent = 100 * first.near
        self.viser_server.scene.set_up_direction(tuple(up))
        viewer.config.camera_frustum_scale *= extent
        if viewer.config.max_num_display_images == ViewerConfig.max_num_display_images:
            viewer.config.max_num_display_images = THUMBNAILS

        @self.viser_server.on_client_connect
        def _(client: viser.ClientHandle) -> None:
            with self._lock:
                scene = self._model.stages.snapshot()
                distance = focus_distance(scene.original, first) if scene and len(scene.original) else extent
            with client.atomic():
                # A little ahead of the photo's own thumbnail, which would fill the screen.
                client.camera.position = (first.position + 0.03 * extent * first.forward) * VISER_NERFSTUDIO_SCALE_RATIO
                client.camera.look_at = (
                    first.position + max(distance, 0.1 * extent) * first.forward
                ) * VISER_NERFSTUDIO_SCALE_RATIO
                client.camera.up_direction = up
                client.camera.fov = 2 * np.arctan(first.height / 2 / first.fy)

    def _verify(self, event: viser.GuiEvent[Any]) -> None:
        assert event.client is not None
        state = self.viewer.get_camera_state(event.client)
        height = round((_VERIFY_PIXELS / state.aspect) ** 0.5)
        camera = get_camera(state, height, round(height * state.aspect))
        name = "original" if self.viewer.control_panel.output_render == "original" else "rgb"
        self._answer.content = "Reading..."
        try:
            with self._lock:
                outputs = self._model.get_outputs_for_camera(camera, self._model.crop_box)
            picture = (outputs[name].permute(2, 0, 1) * 255).round() / 255
            with self._lock:
                verdict = self._model.stages.verifier().picture(picture)
        except W2MError:
            self._answer.content = "**Cannot verify**: this run's key or decoder file is missing or has changed."
            return
        answer = "Found" if verdict.found else "Not found" if provable(len(verdict.bits)) else "Too few bits to prove"
        self._answer.content = (
            f"**{answer}** in the {'original' if name == 'original' else 'marked scene'}: "
            f"p = {verdict.p_value:.1e}, {verdict.bit_accuracy:.0%} of bits."
        )
