import csv

from fewshot_cert.protocol.metrics import results
from fewshot_cert.reporting.exhibits import plain_text
from fewshot_cert.reporting.records import write_certificates
from fewshot_cert.reporting.tables import results_table
from tests.toys import record


def test_names_stay_text_and_an_abstention_is_empty(tmp_path):
    records = [
        record(0, "=1+1", 0.1234567890123, label="@home", image='-a,"b"\n.png'),
        record(0, None, 0.0, label="café"),
    ]
    write_certificates(tmp_path / "c.csv", records, dataset="mine")
    with (tmp_path / "c.csv").open(newline="", encoding="utf-8") as file:
        first, second = csv.DictReader(file)
    assert (first["prediction"], first["label"]) == ("'=1+1", "'@home")
    assert (first["image"], first["radius"]) == ('\'-a,"b"\n.png', "0.1234567890123")
    assert (second["prediction"], second["label"], second["radius"]) == ("", "café", "0.0")


def test_the_table_leaves_out_a_mean_radius_that_early_stopping_cut_short():
    found = results([record(0, "a", 0.5), record(1, None, 0.0)], [0.25])
    assert "50.0 [0.0, 100.0]" in plain_text(results_table(found, stopped_early=False))
    assert "mean certified radius" in plain_text(results_table(found, stopped_early=False))
    assert "mean certified radius" not in plain_text(results_table(found, stopped_early=True))
