"""The scene and the people of the tests of cases, and ways to open and edit a case."""

import base64
import hashlib
import io
import json
import re
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path

import torch
from examples import KEY_FILE
from PIL import Image
from publishing import w2m
from scenes import textured_ball

from w2m_ns.cameras import Camera
from w2m_ns.mark.key import load_key

KEY, OWN = load_key(KEY_FILE), ("--key-file", KEY_FILE)

BALL = textured_ball(5000)
BALL = replace(BALL, sh0=BALL.sh0 + 0.3 * torch.randn(len(BALL), 1, generator=torch.Generator().manual_seed(1)))

CAMERA = Camera.look_at((2.4, 1.1, 1.3), (0, 0, 0), (0, 0, 1), 320, 240, 60)

ANN, BOB, CY = "Ann Archer", "Bob Bystander", "Cy Thirdparty"


def members(path="case.zip"):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repacked(files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile("edited.zip", "w", method) as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, content in files.items() if isinstance(files, dict) else files:
            archive.writestr(name, content)
    return "edited.zip"


def edited(files, **changes):
    return files | {"case.json": json.dumps(json.loads(files["case.json"]) | changes).encode()}


def undated(files):
    manifest = {name: value for name, value in json.loads(files["case.json"]).items() if name != "timestamped_link"}
    return {n: c for n, c in files.items() if n != "timestamp.tsr"} | {"case.json": json.dumps(manifest).encode()}


def reported(*words):
    w2m("verify", *words, "--record", "bob.w2m", *OWN, "--report", "report.html")
    page = Path("report.html").read_text()
    pictures = [Image.open(io.BytesIO(base64.b64decode(data))) for data in re.findall(r'base64,([^"]+)', page)]
    lead = re.search(r'class="banner[^>]*>(.*?)</p>', page, re.DOTALL)[1]
    return " ".join(lead.split()), re.sub(r'base64,[^"]+', "", page), pictures


def with_head(files, change):
    head = json.loads(json.loads(files["case.json"])["head"])
    change(head["parts"])
    return edited(files, head=json.dumps(head))


def with_array(files, group, name, values):
    digest = hashlib.sha256(values.tobytes()).hexdigest()
    changed = with_head(files, lambda parts: parts[0][group][name].update(sha256=digest))
    return undated(changed) | {f"arrays/{digest}": values.tobytes()}


def with_recipient(files, **changes):
    return edited(files, recipients=[json.loads(files["case.json"])["recipients"][0] | changes])
