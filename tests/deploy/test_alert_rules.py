"""The alert rules, evaluated by promtool on series with the gateway's own metric names."""

import json
import re
import subprocess

import httpx
import pytest
import yaml

from tests.support.clients import connect
from tests.support.programs import ROOT, need
from tests.support.scripted import entry

RULES = ROOT / "deploy" / "alerts.yaml"
ALERTS = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
HEALTHY = {
    'up{job="trunkline"}': "1x30",
    'trunkline_server_state{server="a",state="failing"}': "0x30",
    'trunkline_calls_total{server="a",outcome="ok"}': "0+100x30",
    'trunkline_calls_total{server="a",outcome="failed"}': "0+1x30",
    'trunkline_calls_total{server="a",outcome="limited"}': "0+1x30",
    'trunkline_restarts_total{server="a"}': "1x30",
    'process_cpu_seconds_total{job="trunkline"}': "0+6x30",
    'process_open_fds{job="trunkline"}': "100x30",
    'process_max_fds{job="trunkline"}': "1024x30",
}
# For each alert, a word of the series that sets it off, and that series' values.
FAULTS = {
    "TrunklineDown": ("up{", "0x30"),
    "TrunklineServerFailing": ("failing", "1x30"),
    "TrunklineCallsFailing": ("failed", "0+20x30"),
    "TrunklineCallsLimited": ("limited", "0+20x30"),
    "TrunklineServerRestarting": ("restarts", "0+1x30"),
    "TrunklineBusy": ("cpu", "0+55x30"),
    "TrunklineShortOfDescriptors": ("open_fds", "1000x30"),
}


def scenario(alert):
    word, values = FAULTS.get(alert, ("no such series", ""))
    firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "1m",
        "input_series": [{"series": s, "values": values if word in s else v} for s, v in HEALTHY.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "25m", "exp_samples": firing}],
    }


def test_each_alert_fires_for_its_own_fault_alone(tmp_path):
    assert [rule["alert"] for rule in ALERTS] == list(FAULTS)
    cases = tmp_path / "cases.json"
    cases.write_text(json.dumps({"rule_files": [str(RULES)], "tests": [*map(scenario, [None, *FAULTS])]}))
    subprocess.run([need("promtool"), "check", "rules", "--lint-fatal", RULES], check=True)
    subprocess.run([need("promtool"), "test", "rules", cases], check=True)


@pytest.mark.anyio
async def test_the_rules_name_only_metrics_that_the_gateway_has(gateways):
    gateway = gateways.http({"mcpServers": {"a": entry()}})
    async with connect(gateway.url) as client:
        await client.call("a__echo")
    metrics = httpx.get(gateway.url.replace("/mcp", "/metrics"), trust_env=False).text
    named = {name for rule in ALERTS for name in re.findall(r"(?:trunkline|process)_\w+", rule["expr"])}
    assert named <= set(re.findall(r"^\w+", metrics, re.M))
