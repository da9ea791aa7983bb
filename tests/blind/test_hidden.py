import argparse
import json
import sys
import types
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from ledgers import blind_record
from torch import nn

from w2m_ns.blind.decoders import open_decoder
from w2m_ns.blind.decoders.hidden import HiddenDecoder
from w2m_ns.errors import W2MError
from w2m_ns.files.pictures import read_picture
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.record import read_record, write_record

IMAGE = torch.rand(3, 20, 24, generator=torch.Generator().manual_seed(0))
NORMALISED = (
    (IMAGE.permute(1, 2, 0) - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
).permute(2, 0, 1)[None]


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after, eps=1e-3), nn.GELU())
        for values in (*self.layers[1].parameters(), self.layers[1].running_var):
            nn.init.uniform_(values, 0.1, 1)
        nn.init.normal_(self.layers[1].running_mean)

    def forward(self, x):
        return self.layers(x)


class Decoder(nn.Module):
    def __init__(self, bits):
        super().__init__()
        torch.manual_seed(bits)
        self.layers = nn.Sequential(Block(3, 64), Block(64, 64), Block(64, bits), nn.AdaptiveAvgPool2d(1))
        self.linear = nn.Linear(bits, bits)

    def forward(self, x):
        return self.linear(self.layers(x).flatten(1))


def save_checkpoint(path, decoder, prefix="module."):
    weights = {f"{prefix}decoder.{name}": value for name, value in decoder.state_dict().items()}
    weights[f"{prefix}encoder.final_layer.weight"] = torch.ones(3, 64, 1, 1)
    torch.save({"encoder_decoder": weights, "params": argparse.Namespace(num_bits=48), "epoch": 3}, path)
    return path


def test_the_published_decoder_gives_its_published_logits(data):
    reader = HiddenDecoder.load(data / "hidden/whitened_16bit.safetensors", 128)
    expected = json.loads((data / "hidden/probe.json").read_text())["logits"]
    np.testing.assert_allclose(reader.decode(read_picture(data / "hidden/probe.png")), expected, atol=2e-4)


@pytest.mark.parametrize("prefix", ["module.", ""])
def test_a_training_checkpoint(tmp_path, prefix):
    decoder = Decoder(48).eval()
    path = save_checkpoint(tmp_path / "d.pth", decoder, prefix)
    torch.testing.assert_close(HiddenDecoder.load(path, 32).decode(IMAGE), decoder(NORMALISED)[0], atol=1e-4, rtol=0)


def test_marking_sees_the_same_logits_whatever_the_decoders_scale(tmp_path):
    decoder = Decoder(48).eval()
    loud = HiddenDecoder.load(save_checkpoint(tmp_path / "loud.pth", decoder), 32)
    for values in decoder.linear.parameters():
        values.data *= 0.01
    quiet = HiddenDecoder.load(save_checkpoint(tmp_path / "quiet.pth", decoder), 32)
    torch.testing.assert_close(quiet.logits(IMAGE), loud.logits(IMAGE), rtol=0.02, atol=1)


@pytest.mark.parametrize("device", [b"cpu", b"cuda:0"])
def test_a_whitened_torchscript_file(tmp_path, monkeypatch, device):
    """Current torch cannot script, so the archive is put together here: modules pickled as bags of attributes."""
    namespace = types.ModuleType("__torch__")
    namespace.Module = type("Module", (), {"__module__": "__torch__"})
    monkeypatch.setitem(sys.modules, "__torch__", namespace)

    def scripted(module):
        bag = namespace.Module()
        tensors = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        vars(bag).update({name: value.detach() for name, value in tensors}, training=False)
        vars(bag).update({name: scripted(child) for name, child in module.named_children()})
        return bag

    whitened = nn.Sequential(Decoder(32), nn.Linear(32, 32)).eval()
    torch.save(scripted(whitened), tmp_path / "script.pt")
    with zipfile.ZipFile(tmp_path / "script.pt") as source, zipfile.ZipFile(tmp_path / "d.pth", "w") as target:
        target.writestr("script/constants.pkl", b"")
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"\3\0\0\0cpu", bytes([len(device), 0, 0, 0]) + device))
    assert device in (tmp_path / "d.pth").read_bytes()
    reader = HiddenDecoder.load(tmp_path / "d.pth", 32)
    torch.testing.assert_close(reader.decode(IMAGE), whitened(NORMALISED)[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("script", [False, True])
def test_code_in_a_file_is_not_run(tmp_path, script):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"encoder_decoder": Touch()}, tmp_path / "d.pth")
    if script:
        with zipfile.ZipFile(tmp_path / "d.pth", "a") as archive:
            archive.writestr("d/constants.pkl", b"")
    with pytest.raises(W2MError, match="not a HiDDeN decoder"):
        HiddenDecoder.load(tmp_path / "d.pth", 32)
    assert not (tmp_path / "ran").exists()


def test_other_files_are_refused(tmp_path):
    whole = save_checkpoint(tmp_path / "d.pth", Decoder(48)).read_bytes()
    for content in (b"", b"hello", whole[: len(whole) // 2], safetensors.torch.save({"x": torch.ones(1)})):
        (tmp_path / "d.pth").write_bytes(content)
        with pytest.raises(W2MError, match="not a HiDDeN decoder"):
            HiddenDecoder.load(tmp_path / "d.pth", 32)
    with pytest.raises(W2MError, match="holds 30 bits"):
        HiddenDecoder.load(save_checkpoint(tmp_path / "d.pth", Decoder(30)), 32)


def test_the_record_names_the_file_and_holds_no_weights(tmp_path):
    key, path = Key(b"test"), save_checkpoint(tmp_path / "d.pth", Decoder(48))
    reader = HiddenDecoder.load(path, 32)
    write_record(tmp_path / "mark.w2m", blind_record(key, b"salt", reader, [Message("Ann")]))
    record = read_record(tmp_path / "mark.w2m")
    assert (tmp_path / "mark.w2m").stat().st_size < 1500
    np.testing.assert_array_equal(open_decoder(record, key).logits(IMAGE), reader.logits(IMAGE))

    moved = path.rename(tmp_path / "moved.pth")
    with pytest.raises(W2MError, match="--decoder-file"):
        open_decoder(record, key)
    assert open_decoder(record, key, moved).bits == 48
    with pytest.raises(W2MError, match="not the decoder"):
        open_decoder(record, key, save_checkpoint(path, Decoder(48), prefix=""))
