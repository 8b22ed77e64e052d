import pytest
import torch
from matplotlib.figure import Figure

from channelkan_fast import ChannelKAN, ChebyKAN, ChebyKANLinear, DopplerKAN, InputError
from channelkan_fast.evaluation.model_plots import kan_functions, plot_doppler, plot_kan

X = torch.linspace(-3, 3, 7)


@torch.no_grad()
def test_the_functions_are_the_layers_own_and_the_most_bent_comes_first():
    dense, elementwise = ChebyKANLinear(1, 2, degree=3), ChebyKAN(2, degree=3)
    dense.cheby_coeffs[0, 1, 3] = elementwise.coeffs[3, 1] = 5
    functions = kan_functions(torch.nn.Sequential(dense, elementwise), X)
    expected = dense(X[:, None]), elementwise(X[:, None].repeat(1, 2))
    for found, outputs in zip(functions.values(), expected, strict=True):
        torch.testing.assert_close(found.float(), outputs.T.flip(0))


def test_each_layer_gets_a_panel(tmp_path):
    plot_kan(ChannelKAN.load("uma-array"), tmp_path / "kan.svg")
    assert all(name in (tmp_path / "kan.svg").read_text() for name in ("frequency", "delay"))
    with pytest.raises(InputError, match="no KAN layer"):
        plot_kan(torch.nn.Linear(1, 1), tmp_path / "none.svg")


def test_dopplerkans_networks_are_kan_layers():
    assert {"first", "second", "rest"} <= set(kan_functions(DopplerKAN.load("doppler"), X))


def test_both_spectra_peak_at_the_users_shift_in_hz(tmp_path, monkeypatch):
    drawn, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, path: (drawn.append(f), save(f, path)))
    tone = torch.exp(2j * torch.pi * -0.125 * torch.arange(16))[:, None]
    history = 1e-20 * (torch.randn(4, 1, 12) * tone + 0.05 * torch.randn(4, 16, 12)).numpy()
    history[:, 5] = torch.nan
    plot_doppler(history, tmp_path / "doppler.png", period_ms=0.5)
    peaks = [line.get_xdata()[line.get_ydata().argmax()] for line in drawn[0].axes[0].lines]
    assert peaks == pytest.approx([-250, -250], abs=20)


@pytest.mark.parametrize(
    ("shape", "period", "cause"),
    [((2, 4, 16, 6), None, "one user"), ((4, 1, 6), None, "two snapshots"), ((4, 9, 6), 0, "zero")],
)
def test_a_spectrum_that_cant_be_drawn(tmp_path, shape, period, cause):
    with pytest.raises(InputError, match=cause):
        plot_doppler(torch.ones(shape) + 0j, tmp_path / "doppler.png", period_ms=period)
