import pytest
import torch

from channelkan_fast import ChannelKAN, InputError
from channelkan_fast.catalog import ShapeMismatch, build_model, load_predictor
from tests.training.channels import fading, small_config


@pytest.fixture
def model(tmp_path):
    model = ChannelKAN(small_config())
    torch.nn.init.normal_(model.fusion.weight, std=0.1, generator=torch.Generator().manual_seed(0))
    model.save(tmp_path / "mine.safetensors")
    return model


def test_a_longer_history_gives_its_end_and_a_shorter_horizon_the_first_steps(model, tmp_path):
    history = torch.from_numpy(fading(history=12, horizon=0))
    forecaster = load_predictor(tmp_path / "mine.safetensors", 12, 1, 6)
    assert (forecaster.name, forecaster.horizon) == ("mine", 1)
    expected = model(history[:, :, 4:])[:, :, :1].detach()
    torch.testing.assert_close(forecaster(history), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [((8, 2, 7), "6 subcarriers"), ((7, 2, 6), "too short"), ((8, 3, 6), "predicts 2 steps")],
)
def test_another_shape_is_offered_ar_or_training(model, tmp_path, sizes, cause):
    with pytest.raises(ShapeMismatch, match=f"{cause}.*--model ar.*channelkan train"):
        load_predictor(tmp_path / "mine.safetensors", *sizes)


def test_the_first_weights_follow_the_seed_and_leave_torchs_generator_alone():
    before = torch.get_rng_state()
    first, twin, other = (
        build_model("channelkan", small_config(), seed=seed).delay.convs[0].weight
        for seed in (1, 1, 2)
    )
    assert first.equal(twin)
    assert not first.equal(other)
    assert before.equal(torch.get_rng_state())


def test_an_unknown_architecture_lists_the_known_ones():
    with pytest.raises(InputError, match="lstm"):
        build_model("mamba", small_config())


def test_a_module_serves_as_its_checkpoint_does(model, tmp_path):
    history = fading(horizon=0)
    ours, stored = (load_predictor(m, 8, 2, 6) for m in (model, tmp_path / "mine.safetensors"))
    assert (ours(history) == stored(history)).all()


def test_doppler_takes_as_much_history_as_it_can_but_not_too_many_antennas():
    assert [load_predictor("doppler", steps, 2, 7).history for steps in (3, 100)] == [3, 64]
    with pytest.raises(ShapeMismatch, match="up to 256 antennas"):
        load_predictor("doppler", 16, 4, 48, antennas=257)
