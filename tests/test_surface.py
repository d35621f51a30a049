"""The public surface. Add to these lists freely; removing or renaming breaks users' programs."""

import dataclasses
import doctest
import inspect
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import robust_jax as rj
from robust_jax._cli import main

ARGUMENTS = {
    "AttackedMI": "nats x_adv",
    "Ball": "norm radius * bounds",
    "Mine": "nats log_average",
    "Model": "encode logits ball labels",
    "MutualInformation": "nats stderr cap saturated",
    "TrainedEncoder": "encode variables history",
    "TrainedHead": "logits variables history",
    "Vulnerability": "clean attacked attacked_frozen drop retained masked",
    "FeatureVulnerability": "clean attacked_frozen drop cap",
    "feature_vulnerability": "key encode x ball * steps attack_steps batch_size progress",
    "attacked_mi": "key encode critic x ball * steps step_size negatives",
    "donsker_varadhan": "scores * negatives",
    "estimate_mi": "key x z * steps batch_size progress",
    "infonce": "scores",
    "load": "run_folder * head encoder",
    "mine": "scores log_average * negatives decay",
    "pgd": "key objective x ball * steps step_size restarts start",
    "sample_negatives": "key batch_size count",
    "train_encoder": "key x ball * encoder optimizer steps objective preset beta critic negatives "
    "labels batch_size attack_steps step_fraction mirror bfloat16 neighbours temperature progress",
    "train_head": "key encode x y ball * head optimizer steps preset attack_steps step_fraction "
    "stop_early progress",
    "vulnerability": "key encode x ball * held_out steps attack_steps batch_size progress",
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
    "RobustAccuracy": "clean robust x_adv interval pgd masked",
    "robust_accuracy": "key logits_fn x y ball * pgd_steps pgd_step_size progress",
    "GaussianVulnerability": "risk adversarial_risk gap vulnerability lower upper",
    "fano_limit": "nats * classes label_entropy sharp",
    "gaussian_vulnerability": "w mean covariance ball",
}
NETS = {
    "DotCritic": "width features batch_norm lowering",
    "Encoder": "width hidden features batch_norm lowering centred",
    "DenseNet121": "growth",
    "ResNet": "depth width",
    "VGG16": "width",
    "LinearHead": "classes",
    "MLPCritic": "hidden features",
    "MLPEncoder": "hidden features",
    "MLPHead": "classes hidden",
}
DATA = "data data-dir label ignore test-data size"
FLAGS = {
    "audit": f"{DATA} validate out norm radius bounds seed encoder examples features critic-steps "
    "head-steps",
    "train": f"{DATA} validate out norm radius bounds seed preset objective beta width steps "
    "head-steps critic-steps bfloat16",
    "hardness": f"{DATA} classes split per-class seed out norm radius bounds lipschitz loss",
}


def test_names():
    assert set(rj.__all__) == {*ARGUMENTS, "TrainingError", "nets"}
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


def test_importing_loads_no_heavy_library():
    code = "import sys, robust_jax; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"flax", "optax", "ott", "ot", "matplotlib", "sklearn", "torch", "tensorflow"}
    assert not heavy & set(loaded)


@pytest.mark.parametrize("name", [name for name in ARGUMENTS if ">>>" in getattr(rj, name).__doc__])
def test_docstring_examples(name):
    names = {"rj": rj, "jax": jax, "jnp": jnp}
    example = doctest.DocTestParser().get_doctest(getattr(rj, name).__doc__, names, name, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed
