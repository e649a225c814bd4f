"""The runbook keeps up with the alarms in the source, and with the alert rules."""

import re

from harness.servers import REPOSITORY

RUNBOOK = (REPOSITORY / "docs/runbook.md").read_text()
# How a function that makes alarms names one: in place, in a call, or first in a tuple.
NAMED = r'(?:\bAlarm \{\s*name: |\balarm\(\s*|(?<![\w!])\(\s*)"([a-z_]+)"(?:\.into\(\))?,'


def alarms_in_the_source():
    names = set()
    for path in REPOSITORY.glob("crates/*/src/**/*.rs"):
        for function in path.read_text().split("mod tests {")[0].split("fn "):
            if re.search(
                r"\bAlarm \{\s*name[:,][^}]*\}(?!\s*(=>|\)? =))|(?<![.\w])alarm\(", function
            ):
                names.update(re.findall(NAMED, function))
            if "Self::NotHolding => " in function:
                names.update(re.findall(r'=> "(\w+)"', function))
    return names


def test_the_runbook_has_a_row_for_each_alarm_and_state_and_for_nothing_else():
    first_cells = re.findall(r"^\| (`[^|]*)", RUNBOOK, re.MULTILINE)
    assert set(re.findall(r"`([a-z_]+)`", " ".join(first_cells))) == alarms_in_the_source()


def test_each_alert_is_in_the_runbook_and_links_to_one_of_its_headings():
    rules = (REPOSITORY / "deploy/prometheus/alerts.yml").read_text()
    assert set(re.findall(r"alert: (\w+)", rules)) == set(re.findall(r"`(Wattgate\w+)`", RUNBOOK))
    headings = {
        it.lower().replace(" ", "-") for it in re.findall(r"^#+ (.*)", RUNBOOK, re.MULTILINE)
    }
    assert set(re.findall(r"runbook\.md#(\S+)", rules)) <= headings
