import json

from examples import own_model


def test_it_trains_scores_and_draws(tmp_path):
    own_model.main(tmp_path, steps=150, users=10)
    results = json.loads((tmp_path / "scores.json").read_text())["results"]
    nmse = {(result["data"], result["model"]): result["nmse"] for result in results}
    assert all(nmse[data, "TapFilter"] < nmse[data, "hold"] for data in ("toy paths", "3GPP UMa"))
    assert {path.suffix for path in tmp_path.iterdir()} >= {".csv", ".tex", ".png", ".safetensors"}
