"""The kinds of option that several commands take."""

from pathlib import Path
from typing import Annotated

from tyro.conf import UseAppendAction, arg

File = Annotated[Path | None, arg(metavar="FILE")]
Files = Annotated[UseAppendAction[list[Path]], arg(metavar="FILE", help_behavior_hint="(repeatable)")]
Texts = Annotated[UseAppendAction[list[str]], arg(metavar="TEXT", help_behavior_hint="(repeatable)")]
BitStrings = Annotated[UseAppendAction[list[str]], arg(metavar="BITS", help_behavior_hint="(repeatable)")]
Certificates = Annotated[Files, arg(help="A timestamp authority's certificate, to trust beside the system's.")]
