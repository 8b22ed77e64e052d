import torch
from torch import nn

import channelkan_fast as ck


def test_the_dense_layer_loads_and_equals_the_cos_acos_form():
    coeffs, degrees, x = torch.randn(6, 3, 5), torch.arange(5), torch.randn(7, 6)
    network = nn.Sequential(ck.ChebyKANLinear(6, 3, 4))
    network.load_state_dict({"0.cheby_coeffs": coeffs, "0.arange": degrees})
    basis = (x.double().tanh().acos().unsqueeze(-1) * degrees).cos()
    torch.testing.assert_close(network(x), torch.einsum("bim,iom->bo", basis.float(), coeffs))


def test_the_other_layers_start_as_tanh_and_the_identity():
    x = torch.randn(3, 8, 5)
    torch.testing.assert_close(ck.ChebyKAN((8, 5), 3)(x), x.tanh())
    torch.testing.assert_close(ck.SpectralTopK(8, (1, 5))(x), x)
