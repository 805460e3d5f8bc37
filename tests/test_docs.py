"""The manual's examples run, its links resolve, and the reference lists every public name."""

import re

import pytest
from support import ROOT, run_python

import psu_agents.plots
import psu_agents.sb3
import ringcompass_envs
from psu_agents.config.presets import PRESETS
from psu_agents.config.settings import collect_declarations
from psu_agents.core.memory.registry import MEMORY_MODULES

PAGES = {path.name: path for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
TEXTS = {name: path.read_text(encoding="utf-8") for name, path in sorted(PAGES.items())}
EXAMPLES = {name: re.findall(r"(?s)(?<!-->\n)```python\n(.*?)```", t) for name, t in TEXTS.items()}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples_run(page, tmp_path):
    code = "\n".join([*EXAMPLES[page], "print('finished')"])
    assert run_python(code, tmp_path, OMP_NUM_THREADS="1").endswith("finished")


def test_relative_links_resolve_to_files():
    links = [
        (name, target)
        for name, text in TEXTS.items()
        for target in re.findall(r"\]\((?!http)([^)#]+)", text)
    ]
    assert len(links) > 20
    assert [
        (name, target) for name, target in links if not (PAGES[name].parent / target).exists()
    ] == []


def test_reference_has_every_public_name():
    names = [*psu_agents.__all__, *ringcompass_envs.__all__, *psu_agents.plots.__all__]
    names += psu_agents.sb3.__all__
    for cls in (psu_agents.Agent, psu_agents.Result, psu_agents.Streams):
        names += [name for name in vars(cls) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"`{name}\b", TEXTS["reference.md"])] == []


def test_settings_table_equals_declarations():
    def format_default(value):
        if isinstance(value, str):
            return f'`"{value}"`'
        return "none" if value is None else f"{value:g}"

    expected = [
        f"| `{name}` | {format_default(declared.default)} | {declared.domain} | {declared.scope} "
        f"| {declared.description} |"
        for name, declared in collect_declarations(*MEMORY_MODULES).items()
    ]
    assert read_table_rows("agents.md", "| setting | default |") == expected


def test_presets_table_equals_presets():
    declarations = collect_declarations(*MEMORY_MODULES)
    overridden = [name for name in declarations if any(name in p for p in PRESETS.values())]
    expected = []
    for name in overridden:
        values = [preset.get(name, declarations[name].default) for preset in PRESETS.values()]
        cells = [value if isinstance(value, str) else f"{value:g}" for value in values]
        expected.append(f"| `{name}` | {' | '.join(cells)} |")
    header = f"| setting | {' | '.join(f'`{name}`' for name in PRESETS)} |"
    assert read_table_rows("agents.md", header) == expected


def read_table_rows(page, header):
    table = TEXTS[page][TEXTS[page].index(header) :].partition("\n\n")[0]
    return table.splitlines()[2:]
