"""The kinds of option that several commands take."""

from pathlib import Path
from typing import Annotated

from tyro.conf import UseAppendAction, arg

File = Annotated[Path | None, arg(metavar="FILE")]
Files = Annotated[UseAppendAction[list[Path]], arg(metavar="FILE", help_behavior_hint="(repeatable)")]
Texts = Annotated[UseAppendAction[list[str]], arg(metavar="TEXT", help_behavior_hint="(repeatable)")]
BitStrings = Annotated[UseAppendAction[list[str]], arg(metavar="BITS", help_behavior_hint="(repeatable)")]
Certificates = Annotated[Files, arg(help="A timestamp authority's certificate, to trust beside the system's.")]

_EACH = "Give it once for all inputs, or once for each, in order."
FoundAt = Annotated[Texts, arg(metavar="PLACE", help=f"For the report: where the leak was found. {_EACH}")]
FoundOn = Annotated[Texts, arg(metavar="DATE", help=f"When, as 2027-03-01 or 2027-03-01T14:30+01:00. {_EACH}")]
FoundBy = Annotated[Texts, arg(metavar="NAME", help=f"By whom. {_EACH}")]
Columns = Annotated[
    Texts, arg(metavar="NAME", help="A column of the order to show, beside those headed like an order or a licence.")
]
