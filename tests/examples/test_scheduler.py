from click.testing import CliRunner

from examples.scheduler import main


def test_prediction_recovers_most_of_the_rate_that_stale_csi_loses(tmp_path):
    plot = tmp_path / "rates.png"
    run = CliRunner().invoke(main, ["--speed=10", "--cells=1", f"--plot={plot}"])
    assert run.exit_code == 0, run.exception
    names, values = (line.split() for line in run.stdout.splitlines())
    rate = dict(zip(names, map(float, values), strict=True))
    assert rate["stale"] < rate["ar"] < rate["Tracker"] < rate["perfect"]
    assert rate["Tracker"] > (rate["stale"] + rate["perfect"]) / 2
    assert plot.read_bytes().startswith(b"\x89PNG")
