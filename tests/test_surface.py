"""The public surface. Add to these lists freely; removing or renaming breaks users' programs."""

import dataclasses
import doctest
import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import robust_jax as rj
from robust_jax._cli import main

ARGUMENTS = {
    "AttackedMI": "nats x_adv",
    "Ball": "norm radius * bounds fixed",
    "Mine": "nats log_average",
    "Model": "encode logits ball labels smoothed * _inputs",
    "MutualInformation": "nats stderr cap saturated",
    "TrainedEncoder": "encode variables history module shape _seen",
    "TrainedHead": "logits variables history _seen _noise",
    "Vulnerability": "clean attacked attacked_frozen drop retained masked",
    "FeatureVulnerability": "clean attacked_frozen drop cap",
    "feature_vulnerability": "key encode x ball * steps attack_steps batch_size progress "
    "attacked_steps",
    "attacked_mi": "key encode critic x ball * steps step_size negatives",
    "donsker_varadhan": "scores * negatives",
    "estimate_mi": "key x z * steps batch_size progress",
    "infonce": "scores",
    "load": "run_folder * head encoder like draws",
    "mine": "scores log_average * negatives decay",
    "pgd": "key objective x ball * steps step_size restarts start",
    "sample_negatives": "key batch_size count",
    "train_encoder": "key x ball * encoder optimizer steps objective preset beta critic negatives "
    "labels batch_size attack_steps step_fraction mirror bfloat16 neighbours temperature progress "
    "checkpoint teacher augment steady clean_critic update_statistics narrowing noise",
    "train_head": "key encode x y ball * head optimizer steps preset attack_steps step_fraction "
    "stop_early progress checkpoint batch_size clean_steps certified start mirror augment noise",
    "vulnerability": "key encode x ball * held_out steps attack_steps batch_size progress teacher",
    "Interval": "low high",
    "interval_bounds": "model x ball",
    "CertifiedAccuracy": "clean certified proved broken x_adv spent",
    "SmoothedAccuracy": "clean radius confidence",
    "smoothed_accuracy": "key logits_fn x y * sigma draws confidence progress",
    "certified_accuracy": "logits_fn x y ball * thorough branches progress",
    "CertifiedInformation": "nats stderr cap saturated confidence on_sample",
    "certified_information": "key encode x ball * held_out confidence teacher steps progress",
    "AccuracyCeiling": "accuracy exact cross_entropy attained pairs groups",
    "LossFloor": "floor blunt tangent jensen distance",
    "MongeAdversary": "positives negatives weights pairs cost origins ball",
    "ProperLoss": "name",
    "Transport": "plan cost converged",
    "accuracy_ceiling": "x y ball",
    "boost": "adversary x * rounds",
    "boosting_rounds": "* contraction distance target",
    "contraction": "adversary x * kernel",
    "distortion": "positives negatives * prior a b",
    "distortion_floor": "distortion * loss",
    "exact_transport": "cost_matrix a b",
    "ipm": "positives negatives * a b",
    "ipm_floor": "distance * prior loss",
    "joint_defeat": "distortion * losses",
    "loss_floor": "x y ball * lipschitz loss",
    "mixup": "x target * keep",
    "mmd": "positives negatives * kernel prior a b",
    "monge_adversary": "positives negatives ball * power a b",
    "monge_efficiency": "positives negatives * power kernel a b",
    "sinkhorn": "cost_matrix a b * epsilon tolerance max_steps",
    "BreakingRadius": "radius x_adv masked",
    "breaking_radius": "key logits_fn x y ball * batch_size progress",
    "RobustRetrieval": "clean robust x_adv interval masked survived",
    "robust_retrieval": "key encode queries gallery ball * k query_labels gallery_labels "
    "similarity targets batch_size progress",
    "RobustAccuracy": "clean robust x_adv interval pgd masked survived",
    "robust_accuracy": "key logits_fn x y ball * pgd_steps pgd_step_size batch_size progress",
    "GaussianVulnerability": "risk adversarial_risk gap vulnerability lower upper",
    "fano_limit": "nats * classes label_entropy sharp",
    "gaussian_vulnerability": "w mean covariance ball",
    "DataFlags": "data data_dir label ignore test_data size * keep separator decimal header "
    "encoding immutable categorical missing na sheet holdout",
    "Dataset": "x_train y_train x_test y_test name labels pixels columns rows joined deviations "
    "schema source caveats white resized _copies _cut _all_tests",
    "SinkhornDivergence": "cost converged",
    "TrainedClassifier": "encode logits variables history module shape _seen",
    "load_dataset": "name data_dir * label ignore test_data size keep separator decimal header "
    "encoding immutable categorical missing na sheet holdout",
    "open_run": "folder settings * recipe",
    "pretrained": "name * size mean deviation",
    "Pretrained": "module variables bfloat16 classifier labels source framing",
    "from_torch": "module * channels_first stochastic",
    "Stochastic": "function * draws",
    "run_script": "flags",
    "saliency": "key model x y * train steps",
    "save": "run_folder trained * ball heads data",
    "sinkhorn_divergence": "x y a b * epsilon tolerance max_steps",
    "train_classifier": "key x y ball * encoder head optimizer steps preset batch_size "
    "attack_steps step_fraction mirror bfloat16 progress checkpoint augment",
}
NETS = {
    "DotCritic": "width features batch_norm lowering",
    "Encoder": "width hidden features batch_norm lowering centred",
    "DenseNet121": "growth",
    "ResNet": "depth width",
    "VGG16": "width",
    "LinearEncoder": "features",
    "LinearHead": "classes",
    "MLPCritic": "hidden features",
    "MLPEncoder": "hidden features",
    "MLPHead": "classes hidden dropout batch_norm",
    "IntervalEncoder": "width features tolerance batch_norm",
    "LocalCritic": "width features batch_norm lowering scale",
}
DATA = "data data-dir label ignore test-data size keep separator decimal header encoding"
DATA += " immutable categorical missing na"
FLAGS = {
    "encode": "data data-dir out head encoder separator decimal header encoding",
    "export": "out head encoder",
    "audit": f"{DATA} validate out norm radius bounds seed encoder examples features critic-steps "
    "head-steps batch-size quick thorough branches noise draws",
    "train": f"{DATA} validate out norm radius bounds seed preset objective beta width steps "
    "head-steps critic-steps bfloat16 recipe network overshoot mirror neighbours temperature "
    "attack-steps step-fraction pgd-steps pgd-step-size batch-size from teacher learning-rate "
    "examples augment steady clean-critic update-statistics narrowing branches noise draws",
    "hardness": f"{DATA} classes split per-class seed out norm radius bounds lipschitz loss",
}


def test_names():
    assert set(rj.__all__) == {
        *ARGUMENTS,
        "InputError",
        "Objective",
        "Run",
        "TrainingError",
        "nets",
        "recipes",
    }
    assert rj.recipes.__all__ == ["Recipe", "get"]
    assert set(rj.nets.__all__) == set(NETS)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_arguments(name):
    parameters = inspect.signature(getattr(rj, name)).parameters.values()
    positional, _, keywords = ARGUMENTS[name].partition("*")
    assert [p.name for p in parameters if p.kind != p.KEYWORD_ONLY] == positional.split()
    assert {p.name for p in parameters if p.kind == p.KEYWORD_ONLY} == set(keywords.split())


@pytest.mark.parametrize("name", NETS)
def test_network_attributes(name):
    fields = [field.name for field in dataclasses.fields(getattr(rj.nets, name))]
    assert fields == [*NETS[name].split(), "parent", "name"]


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert {f"--{flag}" for flag in FLAGS[command].split()} <= set(capsys.readouterr().out.split())


def loaded_by(code):
    code = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    return set(
        subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split()
    )


def test_importing_loads_no_heavy_library():
    heavy = {"flax", "optax", "ot", "ott", "matplotlib", "sklearn", "torch", "tensorflow"}
    assert not heavy & loaded_by("from robust_jax import Ball, pgd, attacked_mi")


@pytest.mark.parametrize("command", FLAGS)
def test_help_waits_for_no_numerical_library(command):
    loaded = loaded_by(f"from robust_jax._cli import main; main(['{command}', '--help'])")
    assert "tyro" in loaded and not {"jax", "numpy", "PIL", "matplotlib"} & loaded


PUBLIC = {name: getattr(rj, name) for name in rj.__all__} | {"get": rj.recipes.get}


@pytest.mark.parametrize(
    "name", [n for n, each in PUBLIC.items() if inspect.isfunction(each) or ">>>" in each.__doc__]
)
def test_every_function_has_an_example_that_runs(name, tmp_path, monkeypatch, hub):
    if name == "from_torch":
        pytest.importorskip("torch")
    shutil.copytree(Path(__file__).parent / "runs/format_1", tmp_path / "runs/digits")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["script.py"])
    names = {"rj": rj, "jax": jax, "jnp": jnp, "np": np, "__name__": __name__}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed
