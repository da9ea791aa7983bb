"""Imports point one way, and only the plugin needs nerfstudio."""

import ast
from pathlib import Path

ROOT = Path(__file__).parent.parent
LAYERS = [
    "errors progress gaussians cameras",
    "kernels filters",
    "render mark distort files metrics viewpoints",
    "scene embed verify trace batch",
    "export marking evaluate",
    "report",
    "api",
    "cli studio demo",
    "method_configs",
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}


def imports():
    for path in [*(ROOT / "w2m_ns").rglob("*.py"), *(ROOT / "method_configs").rglob("*.py")]:
        part = path.relative_to(ROOT).as_posix().removeprefix("w2m_ns/").split("/")[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((part, (prefix + alias.name).split(".")) for alias in node.names)


def test_no_module_imports_from_a_higher_layer():
    assert not {(part, name[1]) for part, name in imports() if name[0] == "w2m_ns" and RANK[name[1]] > RANK[part]}


def test_only_the_plugin_imports_nerfstudio():
    assert {part for part, name in imports() if name[0] == "nerfstudio"} == {"studio", "method_configs"}
