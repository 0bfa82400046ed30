"""The real W&B client, always offline."""

import json
import os
import struct
import subprocess
import sys

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from fewshot_cert.reporting.dashboard import dashboard
from fewshot_cert.reporting.tracking import Destination, Tracker
from tests import copies
from tests.commands import ROOT, SHORT_TRAINING, SMALL_BUDGET, run, summary, table
from tests.loopback import serving

BLOCK, HEADER = 32768, 7


def records(folder):
    """The records of a run's transaction log, which is in LevelDB's format."""
    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    data, position, parts = path.read_bytes(), HEADER, b""
    while position < len(data):
        if (left := -position % BLOCK) < HEADER:
            position += left
        _, length, kind = struct.unpack_from("<IHB", data, position)
        position += HEADER + length
        parts += data[position - length : position]
        if kind in (1, 4):  # a whole record, or the last part of one
            yield Record.FromString(parts)
            parts = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def history(folder):
    return [values(r.history.item) for r in records(folder) if r.HasField("history")]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    budget = [setting for setting in SMALL_BUDGET if setting != "logger=csv"]
    run(
        "train",
        "-m",
        *budget,
        *SHORT_TRAINING,
        "image_size=16",
        "alpha=0.1,0.01",
        f"output_dir={folder}",
    )
    return folder


def test_each_job_is_a_run_of_one_group_with_its_settings_on_top(swept):
    runs = [next(r.run for r in records(swept / job) if r.HasField("run")) for job in "01"]
    configs = [values(one.config.update) for one in runs]
    assert runs[0].run_id != runs[1].run_id
    assert runs[0].run_group == runs[1].run_group != ""
    assert [[c[key] for key in ("sigma", "alpha", "n", "shots")] for c in configs] == [
        [0.25, 0.1, 50, 5],
        [0.25, 0.01, 50, 5],
    ]


@pytest.mark.parametrize("job", "01")
def test_it_logs_metrics_curves_certificates_and_samples_but_no_image(swept, job):
    folder = swept / job
    logged, median = history(folder), summary(folder)["results"][1]
    latest = {key: value for row in logged for key, value in row.items()}
    assert latest["test/median/mean_radius"] == pytest.approx(median["mean_radius"]["value"])
    assert latest["train/loss"] == float(table(folder / "logs" / "metrics.csv")[0]["train/loss"])
    curve = [row["curve/median"] for row in logged if "radius" in row]
    assert curve == sorted(curve, reverse=True)
    assert (curve[0], curve[-1]) == (median["certified_accuracy"][0]["value"], 0)
    assert sum(latest["samples/median.values"]) == 15
    (sent,) = (path for path in folder.glob("wandb/offline-run-*/files/**/*") if path.is_file())
    content = json.loads(sent.read_text())
    radii = [row[content["columns"].index("radius")] for row in content["data"]]
    assert radii == [float(row["radius"]) for row in table(folder / "certificates.csv")]


def test_the_dashboard_shows_only_what_runs_log(swept):
    logged = {key.split(".")[0] for row in history(swept / "0") for key in row}
    workspace = dashboard("someone", "fewshot_cert")
    assert workspace._to_model().spec.section.panel_bank_config.sections
    panels = [p for section in workspace.sections for p in section.panels]
    for panel in (p for p in panels if getattr(p, "title", "") != "every bound"):
        named = [*getattr(panel, "y", ()), *getattr(panel, "metrics", ())]
        named += [getattr(panel, key) for key in ("x", "table_name") if hasattr(panel, key)]
        named += [column.metric.name for column in getattr(panel, "columns", ())[-1:]]
        assert named
        assert set(named) <= logged


def test_a_failing_client_does_not_fail_the_run(tmp_path, capsys):
    tracker = Tracker(Destination("not/a:project", None, None, "name", "id"), tmp_path, {})
    tracker.log({"loss": 1.0}, 0)
    tracker.log({"loss": 0.5}, 1)
    tracker.finish(failed=False)
    assert capsys.readouterr().err.count("W&B failed, and the run goes on") == 1


@pytest.fixture
def stranger(tmp_path):
    """The environment of someone who has never used W&B, whose server would be a closed port."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("WANDB", "NETRC"))}
    return kept | {"HOME": str(tmp_path), "WANDB_BASE_URL": "http://127.0.0.1:9"}


@pytest.mark.slow
def test_without_a_login_it_goes_offline_in_one_line(checkpoint, tmp_path, stranger):
    budget = [setting for setting in SMALL_BUDGET if setting != "logger=csv"]
    command = [sys.executable, ROOT / "certify.py", f"checkpoint={checkpoint}", *budget]
    done = subprocess.run(
        [*command, "output_dir=run"], cwd=tmp_path, env=stranger, capture_output=True
    )
    assert done.returncode == 0
    assert done.stderr.startswith(b"W&B is offline, as you are not logged in.")
    assert done.stderr.count(b"\n") == 1
    assert history(tmp_path / "run")


@pytest.mark.slow
def test_the_dashboard_command_needs_a_login(tmp_path, stranger):
    code = "from fewshot_cert.cli.commands import dashboard; dashboard()"
    command = [sys.executable, "-c", code, "someone"]
    done = subprocess.run(command, cwd=ROOT, env=stranger, capture_output=True)
    assert done.returncode == 1
    assert done.stderr.startswith(b"error: W&B is offline, as you are not logged in")


@pytest.mark.parametrize("asked", [False, True])
def test_no_path_or_name_of_the_users_is_sent_unless_they_ask(tmp_path, asked):
    items = [(s, f"Secret {label}", pixels) for s, label, pixels in copies.sample("cifar_fs")]
    copies.class_folders(photos := tmp_path / "Secret clinic", items)
    budget = [setting for setting in SMALL_BUDGET if setting != "logger=csv"]
    data = ("dataset=folder", f"dataset.path={photos}", f"data_root={photos}", "ways=2", "shots=1")
    output = tmp_path / "Secret study"
    given = (*budget, *SHORT_TRAINING, *data, "image_size=16", f"logger.names={asked}")
    run("train", "-m", *given, f"output_dir={output}")
    sent = [str(r.run) + str(r.config) + str(r.environment) for r in records(output / "0")]
    sent += [str(history(output / "0"))]
    sent += [p.read_text() for p in output.glob("0/wandb/offline-run-*/files/**/*") if p.is_file()]
    assert "radius" in sent[-1]
    assert ("Secret" in "".join(sent)) == asked
    assert asked or str(tmp_path) not in "".join(sent)


@pytest.mark.slow
def test_a_server_that_fails_costs_one_wait_and_no_run(checkpoint, tmp_path, stranger):
    budget = [setting for setting in SMALL_BUDGET if setting != "logger=csv"]
    command = [sys.executable, ROOT / "certify.py", "-m", f"checkpoint={checkpoint}", *budget]
    done = subprocess.run(
        [*command, "shots=1,2", "output_dir=run"],
        cwd=tmp_path,
        env=stranger | {"WANDB_API_KEY": 40 * "a"},
        capture_output=True,
    )
    assert done.stderr.count(b"W&B is offline, as it couldn't connect") == 2, done.stderr
    assert history(tmp_path / "run" / "0")
    assert history(tmp_path / "run" / "1")
    assert not list(tmp_path.glob("run/1/wandb/run-*"))


@pytest.mark.slow
@pytest.mark.parametrize("key", [40 * "a", "too short"])
def test_the_dashboard_command_fails_in_one_line(stranger, key):
    command = [
        sys.executable,
        "-c",
        "from fewshot_cert.cli.commands import dashboard; dashboard()",
        "someone",
    ]
    with serving(lambda request: (403, {}, b"{}")) as address:
        environment = stranger | {"WANDB_API_KEY": key, "WANDB_BASE_URL": address}
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("error: W&B refused the dashboard")
