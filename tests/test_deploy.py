"""The configurations that deploy/ ships are good. deploy/check runs the recipes themselves."""

import subprocess
from pathlib import Path

import pytest
import yaml

DEPLOY = Path(__file__).parents[1] / "deploy"


def configuration_in(path):
    if path.suffix == ".toml":
        return path.read_text()
    return next(yaml.safe_load_all(path.read_text()))["data"]["wattgate.toml"]


@pytest.mark.parametrize(
    "name", ["systemd/wattgate.toml", "kubernetes/sidecar.yaml", "kubernetes/daemonset.yaml"]
)
def test_a_shipped_configuration_passes_the_check(wattgate, tmp_path, name):
    text = configuration_in(DEPLOY / name).replace("/run/secrets/wattgate", str(tmp_path))
    (tmp_path / "wattgate.toml").write_text(text)
    (tmp_path / "admin-token").write_text("token-of-the-test")
    subprocess.run([wattgate, "config", "check", tmp_path / "wattgate.toml"], check=True)
