import os
import re
import shlex
import sys
from pathlib import Path

import click
import pytest

from tests.docs import commands_page
from tests.support.rehearsal import ROOT, run

PAGES = sorted(
    [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md"), *ROOT.glob("examples/*/*.md")]
)
COMMANDS = {context.command_path: context for context in commands_page.commands()}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https://)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        assert not anchor or anchor in anchors(file), f"{target}#{anchor}"


@each_page
def test_every_command_and_option_that_a_page_names_exists(page):
    inline = re.findall(r"`(gpuyard [a-z][^`\n]*)`", page.read_text())
    typed = [
        line for block in blocks(page, "sh") for line in re.findall(r"\bgpuyard [a-z].*", block.replace("\\\n", ""))
    ]
    for line in inline + typed:
        words = shlex.split(re.split(r'\\?\||\)"| -- | [<>&]', line)[0], comments=True)
        context = COMMANDS["gpuyard"]
        while isinstance(context.command, click.Group) and words[1:]:
            name = f"{context.command_path} {words.pop(1)}"
            assert name in COMMANDS, line
            context = COMMANDS[name]
        known = {
            option
            for parameter in context.command.get_params(context)
            for option in (*parameter.opts, *parameter.secondary_opts)
        }
        assert (
            context.command.name == "pulumi" or {word.split("=")[0] for word in words if word.startswith("--")} <= known
        ), line


def test_the_command_reference_is_current():
    assert commands_page.PAGE.read_text() == commands_page.page(), "run `make docs`"


def test_every_command_has_an_example_in_its_help():
    plain = [name for name, context in COMMANDS.items() if not isinstance(context.command, click.Group)]

    assert [name for name in plain if name not in (COMMANDS[name].command.epilog or "")] == []


def test_the_practitioners_guide_runs_as_written(project):
    team = project(
        {
            "gpuyard:containers": {"data": {}},
            "gpuyard:clusters": {"gpu": {"size": "Standard_NC4as_T4_v3", "maxNodes": 2}},
        }
    )
    team.pulumi("up")
    environment = team.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{team.env['PATH']}"}

    told = run(["bash", "-ec", "".join(blocks(ROOT / "docs/practitioner.md", "sh"))], cwd=team.path, env=environment)

    assert "Accuracy on 360 held-out digits" in told.stdout
    assert (team.path / "runs/slower/outputs/model.npz").exists()

    (team.path / "job.yml").write_text(
        "command: echo ${{inputs.lr}} > outputs/lr\ninputs: {lr: 1}\ncompute: azureml:gpu\nenvironment: {image: x}"
    )
    for page in ("submitting", "tracking"):
        run([sys.executable, "-c", "".join(blocks(ROOT / f"docs/{page}.md", "python"))], cwd=team.path, env=environment)

    assert (team.path / "results/outputs/lr").read_text() == "0.01\n"
    assert (team.path / "model/outputs/model.npz").exists()
