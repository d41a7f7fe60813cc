"""The documentation's examples, links and API reference."""

import inspect
import re

import pytest

import tf_discgan as dg
import zoo
from tests.helpers import ROOT, load_backbone, write_photos
from zoo.cli.parser import parse_arguments

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_link_targets_exist(page, tmp_path, monkeypatch):
    if page.name == "README.md":
        load_backbone()
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos")
    exec("\n".join(extract_code_blocks(page, "python")), {})
    for line in "\n".join(extract_code_blocks(page, "sh")).splitlines():
        if line.startswith("discgan "):
            assert parse_arguments(line.split("#")[0].split()).command
    for target in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


def test_api_reference_lists_every_public_name_with_its_signature():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    documented = re.findall(r"`((?:dg|zoo)\.[\w.]+)(\(.*?\))?`", text)
    for prefix, module in [("dg", dg), ("dg.networks", dg.networks)]:
        public_names = {
            f"{prefix}.{name}" for name, value in vars(module).items() if callable(value)
        }
        assert public_names <= {name for name, _ in documented}
    for name, arguments in documented:
        if name != "zoo.NAME":
            documented_object = eval(name, {"dg": dg, "zoo": zoo})
            actual_parameters = [
                re.sub(
                    r"^metrics=.*",
                    "metrics=...",
                    str(parameter.replace(annotation=parameter.empty)),
                )
                for parameter in inspect.signature(documented_object).parameters.values()
                if parameter.name != "self"
            ]
            assert arguments in ("", f"({', '.join(actual_parameters)})"), name
