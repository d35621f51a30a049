"""The experiments that train encoders and classifiers."""

import json
import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import robust_jax as rj
from robust_jax._core.messages import Bar
from robust_jax.experiments.common import controls
from robust_jax.experiments.common.lab import Lab, for_encoder
from robust_jax.experiments.ranking import FIGURES, Ranking, breakaway, correlations
from robust_jax.experiments.representations import Representations, summarise
from robust_jax.experiments.saliency import Saliency, roughness
from robust_jax.experiments.vulnerability import Vulnerability, kernels_on_patch


def results_of(experiment, folder, figures, **options):
    experiment(preset="smoke", out=folder, **options).run()
    assert sorted(path.stem for path in folder.glob("*.png")) == figures
    assert {p.stem for p in folder.glob("*.csv")} == {p.stem for p in folder.glob("*.tex")} != set()
    return json.loads((folder / "results.json").read_text())


def test_representations_keeps_its_trials_and_refuses_other_settings(tmp_path, monkeypatch):
    options = {"encoders": ("supervised", "random", "pca"), "heads": ("mlp",), "seeds": (0, 1)}
    found = results_of(Representations, tmp_path, ["accuracy"], **options)
    assert (len(found["rows"]), len(found["trials"])) == (4, 8)
    assert all(t["robust"] <= t["pgd"] <= t["clean"] for t in found["trials"])
    assert found["rows"][-1]["clean"]["mean"] > 0.3  # PCA needs no training.
    data = rj.load_dataset("digits").first_tests(64)
    for trial in found["trials"]:
        name = "{encoder}-{training}-{head}-seed-{seed}".format(**trial)
        logits = jax.jit(rj.load(tmp_path / "models" / name).logits)(data.x_test)
        assert np.mean(logits.argmax(1) == data.y_test) == trial["clean"]
    assert len([*tmp_path.glob("curves/*.png")]) == 8
    monkeypatch.setattr(Lab, "accuracy", None)
    assert results_of(Representations, tmp_path, ["accuracy"], **options) == found
    for name, value in {"steps": 6, "width": 3, "attack_steps": 4, "step_fraction": 0.1}.items():
        with pytest.raises(ValueError, match=f"{name} is .* there and {value} here"):
            Representations(preset="smoke", out=tmp_path, **{name: value}).run()
    with pytest.raises(ValueError, match="select no row"):
        Representations(encoders=("pca",), trainings=("stopped",)).run()


def test_a_row_has_the_mean_the_spread_and_the_papers_figures():
    row = {"encoder": "local", "training": "robust", "head": "linear", "masked": False}
    figures = [dict.fromkeys(("clean", "pgd", "robust", "seconds"), v) for v in (0.1, 0.2, 0.3)]
    (found,) = summarise([row | each for each in figures], "fashion-mnist")
    assert found["pgd"] == pytest.approx({"mean": 0.2, "spread": 0.1})
    assert found["paper"] == (81.05, 61.33)


def test_the_rows_of_the_authors_method_differ_in_one_option_each():
    recipe = rj.recipes.get(None, rj.load_dataset("digits"))
    local, dim, clean = (for_encoder(recipe, k).encoder for k in ("local", "dim", "local_clean"))
    assert (local["objective"], local["beta"], local["clean_critic"]) == ("local", 1, False)
    assert dim == local | {"beta": 0} and clean == local | {"clean_critic": True}


def test_ranking_gives_a_collapsed_encoder_nothing(tmp_path):
    collapsed, *others = results_of(Ranking, tmp_path, ["ranking"], head_steps=50)["rows"]
    assert collapsed["retained"] < 0.02
    assert all(row["accuracy"] > collapsed["accuracy"] for row in others)


def test_breakaway_counts_the_codes_that_an_attacked_one_is_nearer_to(key):
    # Either way the middle point passes the midpoint to one other, and the ends may do so too.
    x, ball = np.float32([[0], [1], [2]]), rj.Ball("linf", 0.6, bounds=(0, 2))
    same = jax.tree_util.Partial(lambda x: x * np.float32(1))
    assert 1 / 6 - 1e-6 < breakaway(key, same, x, ball) < 3 / 6 + 1e-6
    assert breakaway(key, same, x, rj.Ball("linf", 0.4, bounds=(0, 2))) == 0
    assert breakaway(key, jax.tree_util.Partial(lambda x: 0 * x), x, ball) == 0.5


def test_a_thumbnail_has_the_mean_of_each_region(rng):
    x = rng.random((3, 8, 4, 3), np.float32)
    expected = x.reshape(3, 2, 4, 2, 2, 3).mean(axis=(2, 4)).reshape(3, -1)
    np.testing.assert_allclose(controls.thumbnail(x, 2).encode(x), expected, atol=1e-6)


def test_correlations_are_of_ranks_and_negate_the_drops():
    rows = [{"accuracy": a, **dict.fromkeys(FIGURES, v)} for a, v in ((1, 1), (2, 90), (3, 5))]
    assert correlations(rows) == pytest.approx({name: 0.5 * s for name, s in FIGURES.items()})


def test_vulnerability_measures_every_kernel(tmp_path, monkeypatch):
    def keeping(*arguments):
        model = train(*arguments)
        models.append(model)
        return model

    def with_a_dead_one(encode, patch):
        return kernels_on_patch(encode, patch).at[:, 0].set(0)

    models, train = [], Lab.classifier
    monkeypatch.setattr(Lab, "classifier", keeping)
    monkeypatch.setattr("robust_jax.experiments.vulnerability.kernels_on_patch", with_a_dead_one)
    rows = results_of(Vulnerability, tmp_path, ["kernels", "networks"])["rows"]
    data = rj.load_dataset("digits").first_tests(64)
    for row, model in zip(rows, models, strict=True):
        found = row["kernels"]
        assert len(found["RV"]) == 4 and max(found["clean"]) <= np.log(64)
        assert (found["clean"][0], found["RV"][0]) == pytest.approx((0, 0), abs=1e-3)
        assert max(found["clean"]) > 1e-3
        clean = np.mean(jax.jit(model.logits)(data.x_test).argmax(1) == data.y_test)
        assert row["gap"] == pytest.approx(clean - row["accuracy"]["robust"]) and row["gap"] >= 0


@pytest.mark.usefixtures("full_precision")
@pytest.mark.parametrize(("side", "place"), [(8, 1), (28, 3), (32, 4)])
def test_a_patch_is_all_that_a_kernel_sees(side, place, key, rng):
    x = rng.uniform(size=(3, side, side, 1)).astype(np.float32)
    module = rj.nets.Encoder(4, 4, 4, batch_norm=False, centred=True)
    encode = controls.random(key, module, x)
    _, seen = module.apply(encode.variables, x, capture_intermediates=True)
    expected = np.maximum(seen["intermediates"]["conv2"]["__call__"][0][:, place, place], 0)
    window = slice(4 * place - 3, 4 * place + 7)
    found = kernels_on_patch(encode.encode, x[:, window, window])
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_roughness_is_one_less_the_correlation_of_neighbours(rng):
    noise = rng.normal(size=(20, 65, 65, 1))
    blurred = noise[:, 1:] + noise[:, :-1]  # Correlated by 1/2 down, and not at all across.
    assert roughness(noise) == pytest.approx(1, abs=0.01)
    assert roughness(blurred) == pytest.approx(0.75, abs=0.01)
    assert roughness(np.indices((8, 8)).sum(0)[None, ..., None] % 2) == pytest.approx(2)


def test_saliency_rates_every_map(tmp_path):
    found = results_of(Saliency, tmp_path, ["kernels", "losses"])["roughness"]
    assert len(found) == 6 and all(0 < value < 2 for value in found.values())


def test_a_collapsed_encoder_is_scored_and_does_not_end_the_table(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("robust_jax._training.encoder._STEPS_TO_JUDGE", 1)
    monkeypatch.setattr("robust_jax._training.encoder._LEAST_NATS", 100)
    encoders = "infomax", "random", "supervised"
    options = {"encoders": encoders, "trainings": ("standard",), "heads": ("mlp",)}
    found = results_of(Representations, tmp_path, ["accuracy"], seeds=(0,), **options)
    notes = capsys.readouterr().err
    assert len(found["rows"]) == 2 and "collapsed" in notes and "random is left out" in notes


def test_an_experiment_resumes_inside_an_encoders_training(tmp_path, monkeypatch):
    class Interrupting(Bar):
        def __init__(self, label):
            super().__init__(label, quiet=True)
            self.label = label

        def __call__(self, done, total):
            seen.append((self.label, done))
            if len(seen) == 2:
                raise KeyboardInterrupt

    row = {"encoders": ("infomax",), "trainings": ("standard",), "heads": ("mlp",), "seeds": (0,)}
    (straight,) = results_of(Representations, tmp_path / "a", ["accuracy"], **row)["trials"]
    seen = []
    monkeypatch.setattr("robust_jax._training.loop._DISPATCH_SECONDS", 0)
    monkeypatch.setattr("robust_jax._training.loop._REPORT_SECONDS", -1)
    monkeypatch.setattr("robust_jax._store.hosts.bar", Interrupting)
    with pytest.raises(KeyboardInterrupt):
        Representations(preset="smoke", out=tmp_path / "b", **row).run()
    (resumed,) = results_of(Representations, tmp_path / "b", ["accuracy"], **row)["trials"]
    assert [done for label, done in seen if label == "infomax, seed 0"] == [1, 2, 3, 4, 5]
    assert resumed == {**straight, "seconds": None}
    models = (rj.load(next((tmp_path / run).glob("models/*"))).logits for run in "ab")
    chex.assert_trees_all_equal(*map(jax.tree.leaves, models))


def test_a_released_experiments_rows_are_reused(tmp_path, monkeypatch):
    stored = Path(__file__).parent / "runs/ranking_1"
    folder = shutil.copytree(stored, tmp_path / "run")
    monkeypatch.setattr(Lab, "probe", None)
    monkeypatch.setitem(Ranking.SMOKE_BUDGET, "steps", 9)  # As if that default had changed.
    before = json.loads((stored / "results.json").read_text())
    found = results_of(Ranking, folder, ["ranking"])
    assert (
        found["rows"] == before["rows"] and before["settings"].items() <= found["settings"].items()
    )
