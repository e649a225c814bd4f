"""The metrics, the alert rules and Grafana's queries, against a real Prometheus."""

import json
import re
import subprocess

import pytest

from harness.servers import OPENER, REPOSITORY

from .stage import ODD_NAME, PROMETHEUS, PROMTOOL, RULES, Gate, engine, wait_for

GRAFANA = json.loads((REPOSITORY / "deploy/grafana/wattgate.json").read_text())

pytestmark = pytest.mark.skipif(not (PROMETHEUS and PROMTOOL), reason="Prometheus is missing")


def checked_metrics(gate):
    text = OPENER.open(f"{gate.url}/metrics").read()
    subprocess.run([PROMTOOL, "check", "metrics"], input=text, check=True)
    return text.decode()


def test_the_alert_rules_pass_their_unit_tests_and_each_has_one_that_fires():
    subprocess.run([PROMTOOL, "test", "rules", "alerts_test.yml"], cwd=RULES, check=True)
    tests = (RULES / "alerts_test.yml").read_text()
    fired = set(re.findall(r"alertname: (\w+)\n.*\n *exp_alerts:\n", tests))
    assert fired == set(re.findall(r"alert: (\w+)", (RULES / "alerts.yml").read_text()))


def test_the_metrics_pass_promtool_and_hold_all_that_the_rules_name(busy):
    wait_for("an alarm", lambda: busy.status()["alarms"])
    served = set(re.findall(r"^wattgate_\w+", checked_metrics(busy), re.MULTILINE))
    assert set(re.findall(r"wattgate_\w+", (RULES / "alerts.yml").read_text())) <= served


def test_an_odd_device_name_and_twin_budgets_leave_the_metrics_valid(wattgate, driver, tmp_path):
    name = ODD_NAME.replace('"', '""')
    rows = (f'{t_s},"{name}",900\n' for t_s in range(600))
    (tmp_path / "log.csv").write_text("time_s,device,power_w\n" + "".join(rows))
    gate = Gate(wattgate, driver, tmp_path, sensor=f"replay:{tmp_path}/log.csv")
    with engine() as url, gate.running("--upstream", url, "--budget", "1kW", "--budget", "1kW"):
        text = checked_metrics(gate)
    assert f"device={json.dumps(ODD_NAME)}" in text
    assert text.count("\nwattgate_budget_watts{") == 2


def test_every_grafana_query_finds_data(prometheus, busy):
    queries = [target["expr"] for panel in GRAFANA["panels"] for target in panel["targets"]]
    _, instances = GRAFANA["templating"]["list"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", instances["query"]).groups()
    listed = wait_for(metric, lambda: prometheus(f"label/{label}/values", **{"match[]": metric}))
    assert listed == [busy.admin]
    has_pool = "fleet" in busy.status()
    for query in queries:
        query = query.replace("$instance", busy.admin).replace("$__rate_interval", "1m")

        def found(query=query):
            return prometheus("query", query=query)["result"] or ("fleet" in query and not has_pool)

        wait_for(query, found)
    total = queries[0].replace("$instance", ".+")
    (power,) = wait_for(total, lambda: prometheus("query", query=total)["result"])
    assert float(power["value"][1]) == pytest.approx(400, rel=0.1)


def test_a_real_alarm_makes_its_alert_pending(prometheus):
    def pending():
        alerts = (alert["labels"] for alert in prometheus("alerts")["alerts"])
        return ("WattgateAlarm", "goal_missed") in {
            (it["alertname"], it.get("name")) for it in alerts
        }

    wait_for("the alert", pending)
