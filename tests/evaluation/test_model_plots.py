import pytest
import torch

from channelkan_fast import ChannelKAN, ChebyKAN, ChebyKANLinear, InputError
from channelkan_fast.evaluation.model_plots import kan_functions, plot_kan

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
