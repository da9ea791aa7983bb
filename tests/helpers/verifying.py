"""What the tests of `w2m verify` share."""

import json

import numpy as np
import torch
from publishing import w2m


def runner(capsys):
    def run(*args, record="copies.w2m"):
        capsys.readouterr()
        code = w2m("verify", *args, "--record", record, "--json")
        out, run.errors = capsys.readouterr()
        run.printed = json.loads(out)
        assert run.printed["found"] == (code == 0), run.errors
        return code, run.printed["results"]

    return run


def outcomes(results):
    return {result["input"]: "untested" if "error" in result else result["message"] for result in results}


def named(result):
    return [match["message"] for match in result["messages"]]


def board(values):
    return torch.tensor(np.kron(np.reshape(values, (8, 8)), np.ones((8, 8)))).float().expand(3, -1, -1)


def unrelated(seed):
    return board(np.random.default_rng(seed).random(64)) * torch.tensor([1, 0.5, 0.2])[:, None, None]
