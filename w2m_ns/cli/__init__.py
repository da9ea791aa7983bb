"""The ``w2m`` command. Its modules import torch only once a subcommand runs, so that help is instant."""

from __future__ import annotations

import signal
import sys
import traceback
from collections.abc import Sequence

import tyro

from w2m_ns.cli.check import Check
from w2m_ns.cli.embed import Embed
from w2m_ns.cli.evaluate import Evaluate
from w2m_ns.cli.keygen import Keygen
from w2m_ns.cli.listing import List
from w2m_ns.cli.prove import Prove
from w2m_ns.cli.serve import Serve
from w2m_ns.cli.signals import Terminated, unwinding_on_signals
from w2m_ns.cli.terminal import complain
from w2m_ns.cli.timestamp import Timestamp
from w2m_ns.cli.upkeep import Forget, Merge, Restore, Revoke
from w2m_ns.cli.verify import Verify
from w2m_ns.errors import W2MError
from w2m_ns.kernels import keep_freed_memory

Command = (
    Embed | Verify | List | Timestamp | Merge | Revoke | Forget | Restore | Prove | Check | Serve | Evaluate | Keygen
)


def main(args: Sequence[str] | None = None) -> int:
    command = tyro.cli(  # type: ignore[call-overload]
        Command,
        args=args,
        prog="w2m",
        description="Invisible, provable watermarks for 3D Gaussian splats.",
        config=(tyro.conf.FlagCreatePairsOff,),
    )
    from w2m_ns.files.atomic import sweeping

    keep_freed_memory()
    try:
        with unwinding_on_signals(), sweeping():
            return command.run()
    except (W2MError, OSError) as error:
        complain(f"Error: {error}")
    except KeyboardInterrupt as stop:
        complain("Interrupted.")
        return 128 + (stop.number if isinstance(stop, Terminated) else signal.SIGINT)
    except Exception:  # Python's own exit code, 1, would mean "not found"
        traceback.print_exc(file=sys.stderr)
    return 2
