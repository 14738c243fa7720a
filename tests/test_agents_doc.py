from coding_jobs.agents import CLIS
from tests.support.capabilities import CAPABILITIES, COST_CAP, TOOL_LIST
from tests.support.machine import AGENTS
from tests.support.programs import ROOT


def table(first_heading):
    text = (ROOT / "docs/agents.md").read_text()
    lines = text[text.index(f"| {first_heading} |") :].partition("\n\n")[0].splitlines()
    headings, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return {row[0]: dict(zip(headings, row, strict=True)) for row in rows}


def test_the_capability_table_is_the_one_that_the_tests_go_by():
    documented = {
        capability: tuple(agent for agent in AGENTS if {"yes": True, "no": False}[row[f"`{agent}`"]])
        for capability, row in table("Capability").items()
    }
    assert documented == CAPABILITIES
    assert documented[COST_CAP] == tuple(name for name, cli in CLIS.items() if cli.reports_cost)
    assert documented[TOOL_LIST] == tuple(name for name, cli in CLIS.items() if cli.limits_tools)


def test_the_tested_versions_are_the_documented_ones():
    documented = {name.strip("`"): row["Tested version"] for name, row in table("`--agent`").items()}
    assert documented == {name: cli.tested_version for name, cli in CLIS.items()}
