"""The sentences that open a report follow from its results."""

import pytest

import robust_jax as rj
from robust_jax._commands.hardness.report import conclusion as of_hardness
from robust_jax._commands.train.report import advice, findings, headline
from robust_jax._measures.summary import conclusion


def accuracy(robust, masked=False):
    return {
        "clean": 0.9,
        "robust": robust,
        "interval": [robust - 0.03, robust + 0.03],
        "masked": masked,
    }


def information(retained, attacked):
    nats = {"retained": retained, "clean": 5.0, "attacked": attacked, "attacked_frozen": attacked}
    return {n: {"nats": v, "stderr": 0.05, "cap": 5.5} for n, v in nats.items()} | {"masked": False}


def said(ours, papers=4.0, objective="neighbour", more=(), **settings):
    both = {"robust": information(1.5, papers), "infomax": information(0.5, 3.0)}
    heads = {"robust": {"mlp": ours}, "infomax": {"mlp": accuracy(0.3)}}
    results = {"accuracy": heads, "information": both, "baseline": accuracy(0.6)}
    results["settings"] = {"objective": objective, "clean_critic": False, **settings}
    found = findings(results | {"examples": {"test": 1000}} | dict(more))
    sentences = conclusion(found, advice(found))
    assert len(sentences) <= 5 and all(sentence.endswith(".") for sentence in sentences)
    return " ".join(sentences)


@pytest.mark.parametrize(
    ("robust", "verdict", "step"),
    [
        (0.7, "clearly above", "another --seed"),
        (0.65, "not clearly different from", "To do better"),
        (0.5, "clearly below", "To do better"),
    ],
)
def test_a_lead_counts_only_beyond_the_intervals(robust, verdict, step):
    text = said(accuracy(robust))
    assert f"and {verdict} the 60.0% of the same head on the raw inputs" in text and step in text


def test_a_figure_that_is_only_an_upper_bound_leads_nothing_clearly():
    text = said(accuracy(0.7) | {"cut_short": True})
    assert "at most 70.0%" in text and "clearly above" not in text


def test_advice_suits_the_objective():
    assert "--steps or a --teacher under" in said(accuracy(0.5))
    assert "--steps or --clean-critic under" in said(accuracy(0.5), objective="local")
    assert "--steps under" in said(accuracy(0.5), objective="local", clean_critic=True)
    assert "--steps under" in said(accuracy(0.5), teacher="hf:some/model")


@pytest.mark.parametrize("ceiling", [1.0, None, 0.8])
def test_hardness_is_advised_only_under_a_low_ceiling(ceiling):
    band = {"radius": [0, 0.1], "ceiling": [1.0, ceiling]}
    text = said(accuracy(0.5), more={"certified": {"band": band}}, radius=0.1)
    assert ("hardness" in text) == (ceiling == 0.8)


@pytest.mark.parametrize(("proved", "better"), [(0.7, True), (0.69, False)])
def test_a_linear_model_is_advised_if_it_is_proved_as_good(proved, better):
    text = said(accuracy(0.7), more={"linear": accuracy(proved) | {"certified": proved}})
    assert ("better choice" in text) == ("--encoder raw" in text) == better


def test_a_lead_on_the_same_examples_is_clear_though_the_intervals_overlap():
    ours, raw = accuracy(0.62) | {"survived": "1" * 620 + "0" * 380}, accuracy(0.6)
    raw["survived"] = "1" * 600 + "0" * 400
    assert "clearly above the 60.0%" in said(ours, more={"baseline": raw})
    raw["survived"] = raw["survived"][::-1]
    assert "not clearly different from the 60.0%" in said(ours, more={"baseline": raw})


def test_the_headline_says_where_a_run_leaves_the_authors_method():
    def ending(**changes):
        settings = rj.recipes.get(None, rj.load_dataset("digits"), objective="local", **changes)
        settings = settings.settings | {"validate": False, "seed": 0}
        return headline({"settings": settings, "examples": {"test": 9}}).split("objective")[1]

    assert ending() == "." and ending(beta=0) == " at β = 0."
    assert "clean critic" in ending(clean_critic=True)


def test_masking_and_measures_that_disagree_are_named():
    assert "Go by" not in said(accuracy(0.7))
    assert "(1.50 against 0.50 nats), though" in said(accuracy(0.7), papers=2.0)
    assert "look masked" in said(accuracy(0.7, masked=True))


def test_hardness_names_the_last_radius_with_room():
    results = {"radius": [0.1, 0.2, 0.4], "ceiling": [1, 0.995, 0.7], "examples": {"used": 200}}
    text = " ".join(of_hardness(results | {"settings": {"scale": "sd"}}, 0.5))
    assert "radius 0.4, no classifier keeps more than 70.0%" in text
    assert "within 8.7 points" in text and "well under 0.2sd" in text
