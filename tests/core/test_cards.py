"""The rows of constants, and `gpulab calibrate`."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import gpulab
from gpulab.cli import app
from gpulab.core import UserError, card_named, own_cards_folder, save_card, simulating


@pytest.fixture(autouse=True)
def own(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    own_cards_folder().mkdir(parents=True)
    return own_cards_folder()


@pytest.mark.parametrize(
    ("typed", "name"),
    [("h100", "H100"), ("NVIDIA H100 80GB HBM3", "H100"), ("Tesla T4", "T4"), ("GeForce rtx-4090 ", "RTX 4090")],
)
def test_names_as_people_type_them(typed, name):
    assert card_named(typed).name == name


def test_an_unknown_card_gets_the_list():
    with pytest.raises(ValueError, match="Choose from A100, GTX 1070, H100, H200, RTX 3060, RTX 4090, T4"):
        card_named("B200")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_row_of_ones_own_comes_first(own, encoding):
    mine = replace(card_named("H100"), name="T4")
    save_card(mine, own / "t4.json")
    (own / "t4.json").write_text((own / "t4.json").read_text(), encoding, newline="\r\n")
    assert card_named("T4") == mine


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "version 2"), ({"sms": 0}, "sms must be"), ({"clock_ghz": "2"}, "clock_ghz")],
)
def test_a_damaged_row_is_named_and_harms_no_other(own, change, message):
    save_card(card_named("H100"), path := own / "mine.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=f"mine.json.*{message}"):
        card_named("mine")
    assert card_named("T4").sms == 40


def test_calibrate_needs_a_gpu():
    with simulating():
        assert "needs a GPU" in CliRunner().invoke(app, ["calibrate"]).stderr


@pytest.mark.gpu
def test_calibrate_writes_a_row_that_estimates_can_use():
    assert CliRunner().invoke(app, ["calibrate", "--name", "Mine"]).exit_code == 0
    card, a, out = card_named("mine"), gpulab.zeros((64, 64)), gpulab.zeros((64, 64))
    assert (card.device, card.sms, card.is_measured) == (gpulab.device().name, gpulab.device().sm_count, True)
    assert "on a Mine (estimated)" in str(gpulab.estimate(lambda: gpulab.matmul(a, a, "tiled", out), card="Mine"))
