import pytest

from channelkan_fast import ChannelKAN
from tests.cli.running import run

pytest.importorskip("sionna")


def test_the_demo_ends_with_a_table_and_a_plot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run("demo", "--users", 60, "--steps", 120)
    assert result.code == 0, result.err
    rows = {row[0]: row[1:] for row in map(str.split, result.out.splitlines()) if row}
    nmse = {name: float(rows[name][0]) for name in ("demo", "uma-array", "ar", "hold")}
    assert nmse["uma-array"] < nmse["ar"] < 0.1 < nmse["hold"]
    assert float(rows["demo"][-1]) > 0
    assert (tmp_path / "demo-output" / "nmse.png").read_bytes().startswith(b"\x89PNG")
    assert ChannelKAN.load(tmp_path / "demo-output" / "demo.safetensors").config.prior


def test_a_demo_too_short_to_learn_keeps_the_earlier_model(tmp_path):
    ChannelKAN().save(tmp_path / "demo.safetensors")
    earlier = (tmp_path / "demo.safetensors").read_bytes()
    result = run("demo", "--users", 20, "--steps", 1, "--out", tmp_path)
    assert "no new model" in result.err
    assert "uma-array" in result.out
    assert "demo " not in result.out
    assert (tmp_path / "demo.safetensors").read_bytes() == earlier
