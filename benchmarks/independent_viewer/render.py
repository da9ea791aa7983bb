"""Render a splat file with Spark in headless Chromium, for `w2m verify` to read.

    npm install --prefix benchmarks/independent_viewer
    python benchmarks/independent_viewer/render.py marked.ply shots
    w2m verify shots --record marked.w2m

Needs playwright (pip) and chromium on the PATH. Spark parses the file itself; only the cameras come from W2M.
"""

from __future__ import annotations

import base64
import math
import shutil
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Literal

import numpy as np
import tyro
from playwright.sync_api import sync_playwright

from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.files.pictures import read_picture
from w2m_ns.files.splats import read_splat
from w2m_ns.render import render
from w2m_ns.viewpoints import survey

HERE = Path(__file__).parent
CHROMIUM_FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def serving(splat: Path, modules: Path) -> Iterator[str]:
    """Serve the page, the npm modules and the one splat file on a free local port."""

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            files = {"/": HERE / "index.html", "/splat": splat}
            return str(files.get(path) or super().translate_path(path.removeprefix("/modules")))

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), lambda *request: Handler(*request, directory=str(modules))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def spark_shots(splat: Path, cameras: Sequence[Camera], background: str, modules: Path) -> Iterator[bytes]:
    """A PNG for each square camera."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        raise W2MError("chromium is not on the PATH.")
    if not (modules / "@sparkjsdev" / "spark").is_dir():
        raise W2MError(f"Spark is not in {modules}: run npm install --prefix {HERE}")
    with serving(splat, modules) as address, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS).new_page()
        page.on("pageerror", lambda error: print(error, file=sys.stderr))
        page.goto(address, timeout=120_000)
        page.evaluate("([name, background]) => load(name, background)", [splat.name.lower(), background])
        for camera in cameras:
            pose = np.linalg.inv(camera.world_to_camera) @ np.diag([1, -1, -1, 1])  # three.js looks along -z, y up
            fov = math.degrees(2 * math.atan(camera.height / 2 / camera.fy))
            view = {"pose": pose.ravel().tolist(), "fov": fov, "size": camera.height, "near": camera.near}
            yield base64.b64decode(page.evaluate("view => shoot(view)", view))


def main(
    splat: Path,
    folder: Path,
    /,
    views: int = 6,
    size: int = 800,
    seed: int = 1000,
    background: Literal["black", "white"] = "black",
    modules: Path = HERE / "node_modules",
) -> None:
    """Write FOLDER/spark_N.png, and print how close each is to W2M's own render of the same view."""
    source = read_splat(splat)
    if not source.ending:
        raise W2MError("Give the SOG as a .sog bundle, not as a folder.")
    cameras = survey(source.gaussians, views, seed, size)
    folder.mkdir(parents=True, exist_ok=True)
    for index, png in enumerate(spark_shots(splat, cameras, background, modules)):
        path = folder / f"spark_{index}.png"
        path.write_bytes(png)
        ours = render(source.gaussians, cameras[index], float(background == "white")).rgb.clamp(0, 1)
        print(f"{path}  {-10 * (read_picture(path) - ours).square().mean().log10():.1f} dB against our render")


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except W2MError as error:
        sys.exit(str(error))
