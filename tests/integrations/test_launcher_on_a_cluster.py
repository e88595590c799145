import runpy
import subprocess
import sys
from pathlib import Path

import tune

loopback_cluster = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "loopback.py"))[
    "loopback_cluster"
]

HELPER = """
import os
from ray import tune

def train(config):
    tune.report(double=2 * config["x"], node=tune.get_context().node_id, folder=os.getcwd())
"""
SCRIPT = """
import sys, ray, helper
from ray import tune

ray.init(address=sys.argv[1])
assert ray.cluster_resources()["licence"] == 1
needs = {"cpu": 1, "custom_resources": {"licence": 1}}
tune.run(helper.train, config={"x": tune.grid_search([1, 2])}, resources_per_trial=needs, local_dir="out")
"""


def test_an_unedited_script_with_an_address_runs_on_that_cluster():
    Path("helper.py").write_text(HELPER)
    Path("script.py").write_text(SCRIPT)
    with loopback_cluster() as cluster:
        node = cluster.add_node(num_cpus=1, resources={"licence": 1})
        command = [sys.executable, "-m", "tune.compat", "script.py", cluster.address]
        done = subprocess.run(command, env=cluster.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    results = [trial.last_result for trial in tune.ExperimentAnalysis("out/train").trials]
    assert [(result.get("double"), result.get("node")) for result in results] == [(2, node), (4, node)]
    assert results[0]["folder"] != results[1]["folder"]
