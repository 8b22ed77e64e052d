from pathlib import Path

import pytest
import torch

import channelkan_fast as ck
from channelkan_fast import Config, reference
from channelkan_fast.checks.verification import (
    MODEL_TOLERANCE,
    fading_channel,
    model_error,
    random_model,
    relative_error,
)
from channelkan_fast.export import onnx as export
from tests.cli.running import refusal, run
from tests.support.cases import decided_columns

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
    config = Config(4, 1, 3, prior=False, multi_scale=False, cnn_kan=False)
    random_model(config).save(tmp_path / "model.safetensors")
    other = export.to_onnx(random_model(config, seed=1))
    monkeypatch.setattr(export, "to_onnx", lambda model: other)
    (tmp_path / "m.onnx").write_bytes(other)
    line = refusal(
        "export", "--model", tmp_path / "model.safetensors", "--out", tmp_path / "m.onnx"
    )
    assert "differs from the reference" in line
    assert (tmp_path / "m.onnx").read_bytes() == other


def in_onnxruntime(graph, x):
    session = export.import_onnxruntime().InferenceSession(graph)
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])


@pytest.mark.parametrize(
    ("name", "predict"),
    [("ar", lambda h: reference.ar_forecast(h, 2)), ("hold", lambda h: h[:, :, [-1, -1]])],
)
def test_the_untrained_models_export_at_any_size(name, predict, tmp_path):
    sizes = ["--history", 5, "--horizon", 2, "--subcarriers", 7]
    assert run("export", "--model", name, *sizes, "--out", tmp_path / "m.onnx").code == 0
    history = fading_channel(4, 5, 5, 7)
    future = torch.view_as_complex(in_onnxruntime(tmp_path / "m.onnx", torch.view_as_real(history)))
    assert relative_error(future, predict(history.cdouble())) <= MODEL_TOLERANCE


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--subcarriers 72", "has its own sizes"), ("--model ar --history 4", "too short")],
)
def test_sizes_that_cannot_be_exported(options, cause, tmp_path):
    assert cause in refusal("export", *options.split(), "--out", tmp_path / "m.onnx")


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"dynamic_shapes": ({0: torch.export.Dim.DYNAMIC},)},
        {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}},
    ],
    ids=["default", "torchscript"],
)
def test_torch_exports_a_network_of_the_layers(options, tmp_path):
    network = torch.nn.Sequential(
        ck.SpectralTopK(6, (1, 2, 4)), ck.ChebyKAN((6, 5), 3), ck.ChebyKANLinear(5, 2, 3)
    ).eval()
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    x = decided_columns((7, 6, 5), (1, 2))
    torch.onnx.export(network, (x[:3],), tmp_path / "m.onnx", verbose=False, **options)
    result = in_onnxruntime(tmp_path / "m.onnx", x)
    assert relative_error(result, network.double()(x.double())) <= MODEL_TOLERANCE
