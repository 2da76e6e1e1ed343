"""What an earlier release stored opens whole, and what is damaged or foreign is refused."""

from pathlib import Path

import autograd.numpy as anp
import numpy as np
import pytest
from problems import command, simulate

import ocrl
from ocrl.commands import machines

FORMAT_1 = Path(__file__).parent / "format1"
VALUES = dict(np.load(FORMAT_1 / "values.npz"))  # rows (x, u, next state), as format 1 gave them
FORMAT_2 = Path(__file__).parent / "format2"
VALUES_2 = dict(np.load(FORMAT_2 / "values.npz"))
CONSTANTS = {"cart_prior": 0.29389923429553, "prior_ensemble": 0.31847301953194}
CONSTANTS["own_prior"] = 0.96146575683789


def own(x, u, p):
    return x + 0.05 * anp.array([x[1], p[0] * u[0] + p[1] * anp.sin(x[0]) + p[2]])


@pytest.mark.parametrize("form", VALUES_2)
def test_a_model_of_format_2_gives_the_same_values(form):
    model = ocrl.load_model(FORMAT_2 / f"{form}.npz", own)
    x, u, expected = np.hsplit(VALUES_2[form], [model.n, -model.n])
    np.testing.assert_allclose(
        list(map(model, x, u, strict=False)), expected, rtol=1e-11, atol=1e-13
    )
    np.testing.assert_allclose(model(x, u), expected, rtol=1e-11, atol=1e-13)
    assert form != "fit" or (model.good and "good enough" in model.verdict)


def test_controllers_and_policies_of_format_2_give_the_same_values():
    plan = ocrl.load_controller(FORMAT_2 / "controller.npz")
    found = {"controller": [plan(k, [1 + k / 40, -0.2]) for k in (0, 9, 29, 30, 50)]}
    q = np.array([[0.3, -0.6], [-0.9, 0.1]])
    for name, inputs in {"policy": np.hsplit(q, 2), "bounded_policy": [q]}.items():
        policy = ocrl.load_policy(FORMAT_2 / f"{name}.npz")
        found[name] = np.hstack([policy(*inputs), policy.acceleration(*inputs)])
    found["dynamics_policy"] = ocrl.load_policy(FORMAT_2 / "dynamics_policy.npz")(q)
    with np.load(FORMAT_2 / "controls.npz") as stored:
        for name, expected in stored.items():
            np.testing.assert_allclose(found[name], expected, rtol=1e-11, atol=1e-13)


def test_only_a_controller_of_format_3_has_costates():
    plan = ocrl.load_controller(FORMAT_2.with_name("format3") / "controller.npz")  # of least time
    assert plan.dt == pytest.approx(0.05) and plan(0, [1, 0]) == pytest.approx(-1, abs=1e-4)
    assert plan.costates[0] == pytest.approx([1, 1], abs=0.05)
    assert ocrl.load_controller(FORMAT_2 / "controller.npz").costates.size == 0


def test_a_model_of_format_3_and_a_controller_of_format_4_give_the_same_values():
    model = ocrl.load_model(FORMAT_2.with_name("format3") / "history.npz")
    control = ocrl.load_controller(FORMAT_2.with_name("format4") / "controller.npz")
    with np.load(FORMAT_2.with_name("format4") / "values.npz") as stored:
        y, u = stored["y"], stored["u"]
        np.testing.assert_allclose([control(k, y_k) for k, y_k in enumerate(y)], u, rtol=1e-11)
        np.testing.assert_allclose(model(model.state(y, u[:-1]), u[-1]), stored["x"], rtol=1e-11)
    assert model.good and "good enough" in model.verdict


def test_a_fit_of_format_2_still_plans_with_its_verdict(tmp_path, capsys):
    move = ["--start", 0, "--goal", 0.1, "--duration", 2, "--u-max", 4, "--no-plots"]
    assert command("plan", FORMAT_2 / "fit.npz", *move, out=tmp_path)[0] == 0
    assert ocrl.load_model(FORMAT_2 / "fit.npz").verdict in capsys.readouterr().out


@pytest.mark.parametrize("form", VALUES)
def test_a_model_of_format_1_gives_the_same_values_and_survives_saving(form, tmp_path):
    old, stored = ocrl.load_model(FORMAT_1 / f"{form}.npz", own), np.load(FORMAT_1 / f"{form}.npz")
    old.save(tmp_path / "model.npz")
    for model in old, ocrl.load_model(tmp_path / "model.npz", own):
        n = VALUES[form].shape[1] - len(model.names)
        x, u, expected = np.hsplit(VALUES[form], [n, -n])
        np.testing.assert_allclose(
            list(map(model, x, u, strict=False)), expected, rtol=1e-11, atol=1e-13
        )
        for name in ("dt", "names", "seen"):
            assert np.array_equal(getattr(model, name), stored[name])
        if form in CONSTANTS:
            assert model.fitted_params[0] == pytest.approx(CONSTANTS[form], rel=1e-12)


@pytest.mark.parametrize(
    ("name", "load"), [("model", ocrl.load_model), ("controller", ocrl.load_controller)]
)
def test_a_damaged_file_gets_a_plain_error(name, load, tmp_path):
    whole, path = (FORMAT_1 / f"{name}.npz").read_bytes(), tmp_path / "damaged.npz"
    arrays = dict(np.load(FORMAT_1 / f"{name}.npz"))
    for content in b"", whole[: len(whole) // 2], whole[:900] + bytes(4000) + whole[4900:]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            load(path)
    np.savez(path, **arrays | {"K" if name == "controller" else "weights": np.ones((1, 3))})
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_files_of_format_1_open():
    folder = FORMAT_1
    model, plan = (
        ocrl.load_model(folder / "model.npz"),
        ocrl.load_controller(folder / "controller.npz"),
    )
    f, task = machines.builtin("cartpole")
    x = simulate(f, plan, task.x0, 300)
    assert np.abs(x[-1]).max() < 0.01
    assert np.allclose(model(x[40], plan(40, x[40])), x[41], atol=2e-3)
    assert np.allclose(ocrl.load_policy(folder / "policy.npz")([1.0, 0.0]), 0, atol=0.05)


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "file.npz"
    for content, message in [
        (
            {"kind": "model", "version": 1, "weights": np.array([print], dtype=object)},
            "not a model",
        ),
        ({"kind": "controller", "version": 1}, "holds a controller"),
        ({"kind": "model", "version": 99}, "version 99"),
        ({"kind": "model", "version": 1}, "damaged"),
    ]:
        np.savez(path, **content)
        with pytest.raises(ValueError, match=message):
            ocrl.load_model(path)
