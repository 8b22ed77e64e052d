import pytest

from channelkan_fast.data.noise import quick_noise, seeded_generator, white_noise


@pytest.mark.parametrize("draw", [white_noise, quick_noise])
def test_noise_is_white_circular_gaussian_and_seeded(draw):
    noise = draw((3, 100_001), seeded_generator(1, 2))
    power = noise.abs().square()
    assert power.mean().item() == pytest.approx(1, abs=0.01)
    assert power.square().mean().item() == pytest.approx(2, abs=0.05)
    other = draw(noise.shape, seeded_generator(2, 1))
    for product in (noise, noise * noise, noise * noise.roll(1).conj(), noise * other.conj()):
        assert product.mean().abs() < 0.015
    assert noise.equal(draw(noise.shape, seeded_generator(1, 2)))
