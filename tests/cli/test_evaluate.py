import json
from pathlib import Path

import numpy as np
import pytest

from channelkan_fast import ChannelKAN
from tests.cli.running import refusal, run
from tests.training.channels import fading, saved, small_config

QUADRIGA = Path(__file__).parents[3] / "shared" / "data" / "quadriga"
needs_quadriga = pytest.mark.skipif(not QUADRIGA.is_dir(), reason=f"no outside data at {QUADRIGA}")


def report(*arguments):
    result = run("evaluate", *arguments, "--json")
    assert result.code == 0, result.err
    return {(r["model"], r["snr_db"]): r for r in json.loads(result.out)["results"]}


@needs_quadriga
def test_hold_and_ar_give_the_known_figures_on_quadriga():
    results = report(QUADRIGA, "--model", "ar", "--snr", "inf,18")
    assert [round(results[name, None]["nmse"], 4) for name in ("hold", "ar")] == [0.6426, 0.0070]
    by_speed = {s["speed_kmh"]: round(s["nmse"], 4) for s in results["hold", None]["by_speed"]}
    assert (by_speed[10], by_speed[100]) == (0.0217, 1.3008)
    noisy = [results[name, 18]["nmse"] for name in ("hold", "ar")]
    assert noisy == pytest.approx([0.659, 0.0186], rel=0.02)


@needs_quadriga
def test_the_shipped_model_beats_ar_on_quadriga():
    results = report(QUADRIGA, "--model", "uma-array", "--snr", "0,10,18,30")
    for snr in (0, 10, 18, 30):
        share = 0.85 if snr == 18 else 1
        assert results["uma-array", snr]["nmse"] < share * results["ar", snr]["nmse"]


def test_tables_json_and_plot_agree_and_a_models_name_stays_text(tmp_path):
    name = r"_[bold]$\frac$"
    model = tmp_path / f"{name}.safetensors"
    ChannelKAN(small_config()).save(model)
    out, plot = tmp_path / "scores.json", tmp_path / "scores.svg"
    options = ["--model", model, "--snr", "10", "--snr", "20", "--out", out, "--plot", plot]
    result = run("evaluate", saved(tmp_path), *options)
    results = json.loads(out.read_text())["results"]
    assert [r["model"] for r in results] == [name, "ar", "hold"] * 2
    rows = [line.split() for line in result.out.splitlines()]
    assert ["km/h", name, "ar", "hold"] in rows
    assert ["50", *(f"{r['by_speed'][1]['nmse']:.4f}" for r in results[3:])] in rows
    assert ["2", *(f"{r['nmse_by_step'][1]:.4f}" for r in results[:3])] in rows
    assert [name, "1.0000", "0.00", "0.0000", "0.000", "0.50000"] in rows  # it predicts zeros
    assert [name, "1.0000", "1.0000", "0.00"] in rows
    assert ["stale", "CSI", "-", "-", f"{results[0]['sum_rate']['stale']:.2f}"] in rows
    assert all(text in plot.read_text() for text in (name, "Speed", "Steps ahead", "SNR (dB)"))


def test_models_with_one_name_are_told_apart(tmp_path):
    ChannelKAN(small_config()).save(tmp_path / "ar.safetensors")
    results = report(saved(tmp_path), "--model", tmp_path / "ar.safetensors")
    assert [name for name, _ in results] == [str(tmp_path / "ar.safetensors"), "ar", "hold"]


def test_data_that_the_default_cant_take_still_gets_hold_and_ar(tmp_path):
    data = saved(tmp_path, users=2, antennas=257)
    assert list(report(data)) == [("ar", None), ("hold", None)]
    assert "Going on without doppler" in run("evaluate", data).err


def test_the_default_takes_a_shape_that_others_refuse(tmp_path):
    data = saved(tmp_path, history=7, horizon=5)
    results = report(data)
    assert results["doppler", None]["nmse"] < results["hold", None]["nmse"]
    assert "16 snapshots are needed" in refusal("evaluate", data, "--model", "uma-array")


def test_a_history_too_short_for_ar(tmp_path):
    data = saved(tmp_path, history=2)
    assert list(report(data)) == [("doppler", None), ("hold", None)]
    assert "too short" in refusal("evaluate", data, "--model", "ar")


def test_noisy_targets_add_to_the_error(tmp_path):
    options = saved(tmp_path), "--snr", "10"
    plain, noisy = (report(*options, *flag)["ar", 10]["nmse"] for flag in ([], ["--noisy-targets"]))
    assert noisy > plain + 0.03


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--snr", "loud"], "--snr"),
        (["--snr", "nan"], "--snr"),
        (["--noisy-targets"], "--snr 18"),
        (["--model", "absent.safetensors"], "no checkpoint"),
        (["--plot", "plot.docx"], "image format"),
        (["--plot", "plot.pgf"], "image format"),
        (["--out", "absent/scores.json"], "doesn't exist"),
        (["--out", "data.npz"], "one of the inputs"),
        (["--out", "same.png", "--plot", "same.png"], "one file"),
    ],
)
def test_wrong_options(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    data = saved(tmp_path)
    assert cause in refusal("evaluate", data, *options)
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.parametrize("fdd", [False, True])
def test_a_model_is_scored_only_in_the_band_that_it_was_trained_for(fdd, tmp_path):
    model, data = tmp_path / "model.safetensors", saved(tmp_path)
    own, other = (["--fdd"], []) if fdd else ([], ["--fdd"])
    run("train", data, "--preset", "paper", "--steps", 10, "--out", model, *own)
    assert report(data, "--model", model, *own)["model", None]["nmse"] < 1
    cause = "pass --fdd" if fdd else "these are in another"
    assert cause in refusal("evaluate", data, "--model", model, *other)
    assert cause in refusal("train", data, "--init", model, "--out", tmp_path / "tuned", *other)
    notes = run("predict", data, "--model", model, "--out", tmp_path / "future.npy").err
    assert ("other band" in notes) == fdd


def test_the_shipped_model_stays_out_of_another_band(tmp_path):
    data = saved(tmp_path, history=16, horizon=4, subcarriers=48)
    assert list(report(data, "--fdd")) == [("ar", None), ("hold", None)]


def test_nan_names_its_sample_and_keeps_earlier_scores(tmp_path):
    channel, out = fading(history=16, horizon=4), tmp_path / "scores.json"
    channel[5, 0, 3, 0] = np.nan
    np.save(tmp_path / "data.npy", channel)
    earlier = run("evaluate", saved(tmp_path), "--json", "--out", out).out
    assert "sample 5" in refusal("evaluate", tmp_path / "data.npy", "--out", out)
    assert out.read_text() == earlier
