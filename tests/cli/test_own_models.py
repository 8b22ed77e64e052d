"""`--model package.module:factory`, and several files in one table."""

import json
import re

import numpy as np
import pytest

from tests.cli.running import refusal, run
from tests.training.channels import saved

MODULE = "tests.support.own_models"


def test_train_go_on_evaluate_and_predict(tmp_path):
    data, out = saved(tmp_path, history=7, horizon=3), tmp_path / "mine.safetensors"
    factory, trained = f"{MODULE}:Filter", f"{MODULE}:Filter@{out}"
    losses = []
    for model in (factory, trained):
        result = run(
            "train", data, "--model", model, "--steps", 10, "--validation", 0.5, "--out", out
        )
        assert result.code == 0, result.err
        losses += re.findall(r"Step 1?0: validation NMSE (.*)", result.err)
    assert losses[0] != losses[1] == losses[2]

    other, scores = saved(tmp_path, "b.npz", history=7, horizon=3, seed=1), tmp_path / "scores.json"
    models = ["--model", trained, "--model", f"{MODULE}:last_snapshot"]
    result = run("evaluate", data, other, *models, "--out", scores, "--out", tmp_path / "a.csv")
    assert ["model", str(data), str(other)] in [line.split() for line in result.out.splitlines()]
    results = json.loads(scores.read_text())["results"]
    assert [r["model"] for r in results] == ["mine", "last_snapshot", "ar", "hold"] * 2
    assert results[1]["nmse"] == pytest.approx(results[3]["nmse"])

    assert run("predict", data, "--model", trained, "--out", tmp_path / "future.npy").code == 0
    assert np.load(tmp_path / "future.npy").shape == (24, 2, 3, 6)
    assert f"factory@{out}" in refusal("evaluate", data, "--model", out)
    assert "doesn't fit" in refusal("evaluate", data, "--model", f"{MODULE}:wrong_shape@{out}")
    assert "one of the inputs" in refusal("evaluate", data, "--model", trained, "--out", out)


@pytest.mark.parametrize(
    ("command", "model", "cause"),
    [
        ("evaluate", "absent.module:factory", "No module named"),
        ("evaluate", f"{MODULE}:absent", "has no attribute"),
        ("evaluate", f"{MODULE}:needs_more", "'width'"),
        ("evaluate", f"{MODULE}:wrong_shape", "must map complex"),
        ("evaluate", f"{MODULE}:Filter@absent", "no checkpoint"),
        ("train", f"{MODULE}:last_snapshot", "with weights"),
        ("train", "doppler", "--init"),
    ],
)
def test_a_wrong_factory_is_named(tmp_path, command, model, cause):
    assert cause in refusal(command, saved(tmp_path), "--model", model, "--out", tmp_path / "out")
