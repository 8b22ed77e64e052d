"""What the study runs, and the figures that the paper reports for it."""

from dataclasses import dataclass

from channelkan_fast.models.baselines import NETWORKS

SNR = 18.0
SNRS = (0.0, 6.0, 12.0, SNR, 24.0, 30.0)
TEST_SPEEDS = ",".join(str(speed) for speed in range(10, 101, 10))
RATES = (3e-2, 1e-2, 3e-3, 1e-3, 3e-4)  # from high to low
SEEDS = (0, 1, 2)
TRACES = ((80, 10), (80, 20), (90, 20), (100, 10))  # Figure 4's km/h and dB

COMPARED = (*NETWORKS, "paper")
SHIPPED = "doppler"  # scored as it is, beside the models that the study trains
ABLATIONS = {
    "w/o multi-scale": {"multi_scale": False},
    "w/o CNN-KAN": {"cnn_kan": False},
    "w/o dual-domain": {"dual_domain": False},
    "w/o KAN": {"kan": False},
    "whole": {},
}


@dataclass(frozen=True)
class Budget:
    """Every run takes `steps` of `batch` links. Trials of `trial_steps` find a first rate."""

    steps: int
    trial_steps: int
    batch: int = 64
    users: tuple[int, int, int] = (8000, 1000, 1000)  # training, validation, test


BUDGETS = {
    "cpu": Budget(steps=10_000, trial_steps=500),
    "full": Budget(steps=200_000, trial_steps=10_000, batch=256),
}

# Table I of the paper: spectral efficiency, bit error rate and megabytes.
PAPER_TABLE_1 = {
    "rnn": (6.328, 0.00849, 3.8),
    "lstm": (6.309, 0.00860, 4.2),
    "gru": (6.328, 0.00847, 3.2),
    "cnn": (6.374, 0.00791, 12),
    "transformer": (6.345, 0.00845, 65),
    "paper": (6.414, 0.00771, 24.5),
}
# Table II of the paper: NMSE, spectral efficiency and bit error rate.
PAPER_TABLE_2 = {
    "w/o multi-scale": (0.0274, 6.401, 0.0079),
    "w/o CNN-KAN": (0.0628, 6.237, 0.0089),
    "w/o dual-domain": (0.0318, 6.385, 0.00799),
    "w/o KAN": (0.0282, 4.400, 0.0080),
    "whole": (0.0265, 6.414, 0.00771),
}
