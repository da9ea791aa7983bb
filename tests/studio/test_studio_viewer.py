"""Stock `ns-viewer` on the stored runs. Whatever address it asks for, the server here listens on loopback only."""

import time
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
import viser
from nerfstudio.viewer import viewer as host_viewer
from nerfstudio.viewer.render_state_machine import RenderStateMachine
from nerfstudio.viewer.viewer import Viewer
from scenes import orbit
from scipy.spatial.transform import Rotation
from studio_runs import moved, ns

from w2m_ns.cameras import Camera
from w2m_ns.studio.opening import subject_centre
from w2m_ns.verify import Verifier

pytestmark = pytest.mark.slow
EVERYWHERE = "--viewer.websocket-host", "0.0.0.0"


@pytest.fixture
def start(tmp_path, monkeypatch):
    viewers, hosts, serve = [], [], viser.ViserServer.__init__

    def on_loopback(server, host, port):
        hosts.append(host)
        serve(server, "127.0.0.1", port)

    def started(viewer, step):
        viewers.append(viewer)
        raise SystemExit(0)

    monkeypatch.setattr(viser.ViserServer, "__init__", on_loopback)
    monkeypatch.setattr(viser.ViserServer, "request_share_url", lambda server: "a tunnel")
    monkeypatch.setattr(Viewer, "update_scene", started)

    def start(stage, *flags):
        assert ns("viewer.run_viewer", "--load-config", moved(tmp_path, stage) / "config.yml", *flags) == 0
        return viewers[-1], hosts[-1]

    yield start
    for viewer in viewers:
        viewer.viser_server.stop()


class Browser:
    """Stands in for a connected page, at a held-out view."""

    def __init__(self, viewer, number=0):
        self.viewer, self.client = viewer, MagicMock(client_id=number)
        self.client.gui.add_markdown.return_value = self.answer = SimpleNamespace(content="")
        self.scale = host_viewer.VISER_NERFSTUDIO_SCALE_RATIO
        viewer.pipeline.panel._welcome(self.client)
        self.centre = self.client.camera.look_at / self.scale
        self.stand(viewer.pipeline.datamanager.dataset.held_out[0].camera)

    def stand(self, camera):
        pose = self.client.camera
        pose.wxyz = np.roll(Rotation.from_matrix(camera.world_to_camera[:3, :3].T).as_quat(), 1)
        pose.position, pose.fov, pose.aspect = camera.position * self.scale, 2 * np.arctan(camera.cy / camera.fy), 1.0
        pose.on_update.call_args.args[0](pose)
        self.camera = camera

    def draw(self, state="high"):
        """What the page is sent, by nerfstudio's own render thread."""
        thread = RenderStateMachine(self.viewer, self.scale, self.client)
        thread.state = state
        thread._send_output_to_viewer(thread._render_img(self.viewer.get_camera_state(self.client)))
        return self.client.scene.set_background_image.call_args.args[0].astype(float)

    def verify(self):
        self.client.gui.add_button.return_value.on_click.call_args.args[0](None)
        return self.answer.content


def offered(viewer):
    return set(viewer.control_panel._output_render.options) | set(viewer.control_panel._split_output_render.options)


def thumbnails(viewer):
    """Those among the messages that a new page is sent."""
    queue = viewer.viser_server._websock_server._broadcast_buffer.message_from_id.values()
    parts = [vars(getattr(message, "props", message)) for message in list(queue)]  # viser 1.0 has them in `props`
    return sum(bool(part.get("image_binary") or part.get("_image_data")) for part in parts)


def test_with_no_flag_it_listens_on_loopback_and_shows_the_owner_everything(start):
    viewer, host = start("finished")
    Browser(viewer).draw()
    assert host == "127.0.0.1" and thumbnails(viewer) == 13
    assert offered(viewer) == {"rgb", "background", "accumulation", "depth", "policy", "original", "difference"}


@pytest.mark.parametrize("way", ["address", "flag", "button"])
def test_other_machines_are_offered_only_the_marked_scene(start, way):
    viewer, host = start("finished", *{"address": EVERYWHERE, "flag": ("--viewer.make-share-url", True)}.get(way, ()))
    if way == "button":
        viewer.viser_server.request_share_url()
    Browser(viewer).draw()
    assert host == ("0.0.0.0" if way == "address" else "127.0.0.1") and thumbnails(viewer) == 0
    assert offered(viewer) == {"rgb", "background", "accumulation", "depth", "policy"}
    outputs = viewer.pipeline.model.get_outputs_for_camera(viewer.pipeline.datamanager.eval_dataset.cameras[:1])
    assert "original" not in outputs and "difference" not in outputs  # a page can ask for any name


@pytest.mark.parametrize("stage", ["fitting", "marking"])
def test_other_machines_see_no_colour_of_an_unverified_scene(start, stage):
    viewer, _ = start(stage, *EVERYWHERE)
    browser, scene = Browser(viewer), viewer.pipeline.model.stages.snapshot()
    before = browser.draw()
    for gaussians in filter(None, (scene.original, scene.marked)):
        gaussians.sh0.copy_(torch.randn_like(gaussians.sh0))
    assert before.std() > 10 and np.array_equal(before, browser.draw())
    assert not {"original", "difference"} & offered(viewer)


def test_split_screen_opens_on_the_difference_and_survives_orbiting(start):
    viewer, _ = start("finished")
    browser, controls = Browser(viewer), viewer.control_panel
    whole = browser.draw()
    controls._split.value = True
    split = browser.draw()
    assert controls.split_output_render == "difference" and browser.draw("low_move").shape[2] == 3
    assert np.array_equal(split[:, :500], whole[:, :500]) and np.median(split[:, 524:]) == 127


def test_the_policy_map_uses_its_whole_scale_and_explains_it(start):
    viewer, _ = start("finished")
    browser = Browser(viewer)
    browser.draw()
    viewer.control_panel._output_render.value = "policy"
    green = browser.draw()[400:600, 400:600, 1]
    assert np.percentile(green, 95) - np.percentile(green, 5) > 50
    assert "![colour bar](data:image/png" in viewer.pipeline.panel._legend.content


def test_an_answer_belongs_to_one_view_in_one_browser(start):
    viewer, _ = start("finished")
    first, second, output = Browser(viewer), Browser(viewer, 1), viewer.control_panel._output_render
    first.draw()
    assert first.verify().startswith("**Found**") and "Stored" not in first.answer.content
    assert second.answer.content == ""
    held_out = first.camera
    first.stand(held_out)
    assert first.answer.content.startswith("**Found**")
    first.stand(orbit(1)[0])
    assert first.answer.content == ""
    first.stand(held_out)

    for name, answer in ("original", "**Not found**"), ("depth", "Only a picture"), ("rgb", "**Found**"):
        output.value = name
        time.sleep(0.1)
        assert first.answer.content == "" and first.verify().startswith(answer)
    first.stand(Camera.look_at((90, 0, 0), (0, 0, 0), (0, 0, 1), 128, 128, 40))
    assert first.verify().startswith("**Too little")
    assert first.centre == pytest.approx([0, 0, -0.1], abs=1e-3)  # where the capture's cameras aim


def test_the_page_gets_the_scene_in_its_own_units_and_a_reset_goes_home(start):
    viewer, _ = start("finished")
    browser = Browser(viewer)
    pose, eyes = browser.client.camera, [frame.camera.position for frame in viewer.pipeline.datamanager.dataset.train]
    assert np.abs(eyes - np.mean(eyes, 0)).max() * browser.scale == pytest.approx(10, rel=0.1)
    pose.look_at = np.zeros(3)
    pose.on_update.call_args.args[0](pose)
    assert pose.look_at / browser.scale == pytest.approx(browser.centre)


def test_the_first_search_says_what_it_does_and_lets_others_work(start, monkeypatch):
    viewer, _ = start("finished")
    browser, said, picture = Browser(viewer), [], Verifier.picture

    def slowly(verifier, image):
        verifier._progress("Learning the scene", 3, 40)
        return picture(verifier, image)

    browser.draw()
    monkeypatch.setattr(Verifier, "picture", slowly)
    pause = SimpleNamespace(sleep=lambda _: said.append((browser.answer.content, viewer.train_lock.locked())))
    monkeypatch.setattr("w2m_ns.studio.panel.time", pause)
    assert "less than one chance in" in browser.verify()
    assert said == [("Learning the scene, which happens once: 3 of 40...", False)]


def test_only_photos_that_surround_a_subject_give_an_orbit_centre():
    inward = orbit(9)
    outward = [camera.aimed(camera.position, 2 * camera.position, camera.up) for camera in inward]
    parallel = [camera.aimed(camera.position, camera.position + np.eye(3)[0], (0, 0, 1)) for camera in inward]
    assert subject_centre(inward) == pytest.approx([0, 0, 0], abs=1e-9)
    assert subject_centre(outward) is None and subject_centre(parallel) is None
