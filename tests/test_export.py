from pathlib import Path

import pytest
import torch

from channelkan_fast import Config, export
from channelkan_fast.verification import MODEL_TOLERANCE, fading_channel, model_error, random_model
from tests.cli.running import refusal, run
from tests.support.cases import CONFIGS

pytest.importorskip("onnxscript")


@pytest.mark.parametrize("preset", ["array", "paper"])
def test_the_exported_graph_takes_any_batch_and_units(preset, tmp_path):
    model = random_model(Config.preset(preset))
    model.save(tmp_path / "model.safetensors")
    assert (
        run("export", "--model", tmp_path / "model.safetensors", "--out", tmp_path / "m.onnx").code
        == 0
    )
    assert bytes(Path(export.__file__).parent) not in (tmp_path / "m.onnx").read_bytes()
    session = export.import_onnxruntime().InferenceSession(tmp_path / "m.onnx")
    for users, antennas, amplitude in [(1, 1, 1e-15), (5, 32, 1e15)]:
        history = amplitude * (
            fading_channel(users, antennas, 16, 48) + torch.randn(users, antennas, 16, 48)
        )
        history[1:, 0] = 0
        (future,) = session.run(None, {"history": torch.view_as_real(history).numpy()})
        assert (
            model_error(model, history, torch.view_as_complex(torch.from_numpy(future)))
            <= MODEL_TOLERANCE
        )


def test_a_graph_that_disagrees_is_not_written(tmp_path, monkeypatch):
    config = CONFIGS["odd-dense"]
    random_model(config).save(tmp_path / "model.safetensors")
    other = export.to_onnx(random_model(config, seed=1))
    monkeypatch.setattr(export, "to_onnx", lambda model: other)
    (tmp_path / "m.onnx").write_text("earlier")
    line = refusal(
        "export", "--model", tmp_path / "model.safetensors", "--out", tmp_path / "m.onnx"
    )
    assert "differs from the reference" in line
    assert (tmp_path / "m.onnx").read_text() == "earlier"
