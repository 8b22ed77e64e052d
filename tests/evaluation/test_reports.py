import csv
import json

import pytest

from channelkan_fast import InputError, Predictor
from channelkan_fast.evaluation import Result, evaluate, write_report
from channelkan_fast.evaluation.reports import as_latex
from tests.training.channels import dataset

NAME = r"=1+1 & \input{x} 50%_[a]"


@pytest.fixture(scope="module")
def results():
    data = {"-near": dataset(speeds=[10, 50] * 12), "far\n": dataset(seed=1, antennas=3)}
    return evaluate(data, {NAME: Predictor(), "ar": "ar"}, [18])


def test_json_reads_back(results, tmp_path):
    write_report(results, tmp_path / "scores.json")
    report = json.loads((tmp_path / "scores.json").read_text())
    assert report["data"] == ["-near", "far\n"]
    assert list(map(Result.from_json, report["results"])) == results


def test_csv_has_every_figure_and_no_formula(results, tmp_path):
    write_report(results, tmp_path / "scores.csv")
    with (tmp_path / "scores.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["speed_kmh"] for row in rows] == ["", "10.0", "50.0"] * 2 + [""] * 2
    assert (rows[0]["data"], rows[0]["model"], rows[3]["against"]) == ("'-near", *[f"'{NAME}"] * 2)
    assert float(rows[3]["difference_low"]) == results[1].difference.low
    assert float(rows[2]["nmse_step_2"]) == results[0].by_speed[50].nmse_by_step[1]


def test_latex_has_a_column_for_each_data_set_and_names_as_text(results):
    text = as_latex(results)
    assert r"=1+1 \& \textbackslash{}input\{x\} 50\%\_{[}a{]} & " in text
    assert r"\input" not in text
    cells = [f"{r.nmse.mean:.4f} [{r.nmse.low:.4f}, {r.nmse.high:.4f}]" for r in results[1::2]]
    assert " & ".join(["ar", *cells]) + r" \\" in text.splitlines()


def test_latex_gets_to_place_its_tables_before_they_pile_up():
    pages = as_latex(evaluate(dataset(), ["hold"], range(20))).split(r"\clearpage")
    assert max(page.count(r"\begin{table}") for page in pages) == 16


@pytest.mark.parametrize("name", ["paper.tex", "sheet.csv"])
def test_only_an_earlier_report_is_replaced(results, tmp_path, name):
    for _ in range(2):
        write_report(results, tmp_path / name)
    (tmp_path / name).write_text("A year of work")
    with pytest.raises(InputError, match=name):
        write_report(results, tmp_path / name)
    assert (tmp_path / name).read_text() == "A year of work"
