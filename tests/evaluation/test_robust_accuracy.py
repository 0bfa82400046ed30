import json

import pytest

from fewshot_cert import InputError, RandomizedClassifier
from fewshot_cert.evaluation.robust_accuracy import AttackOptions, robust_accuracy
from fewshot_cert.evaluation.tasks import Task
from tests.linear_truth import distance_to_boundary, task
from tests.toys import centred, corners, enrolled

RANDOM = AttackOptions(methods="random")


def values(estimates):
    return [estimate["value"] for estimate in estimates]


def test_held_abstained_and_changed_are_counted_apart_and_only_if_right_before():
    queries = task([0.2, 0.2], labels=["a", "b"])
    boundary = distance_to_boundary(queries.images[0])
    options = AttackOptions(radii=[boundary / 3, boundary, 3 * boundary])
    found = robust_accuracy([queries], options, n=200, seed=0)
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    (result,) = found["results"]
    for name in ("pgd", "strong_pgd"):
        assert {outcome: values(each) for outcome, each in result["attacks"][name].items()} == {
            "held": [0.5, 0, 0],
            "abstained": [0, 0.5, 0],
            "changed": [0, 0, 0.5],
        }
    assert values(result["certified_accuracy"]) == [0.5, 0, 0]
    assert values(result["attacks"]["random"]["held"])[:2] == [0.5, 0.5]


def test_each_rule_has_its_own_result():
    found = robust_accuracy([task([0.2], rule=r) for r in ("vote", "mean")], RANDOM, n=50, seed=0)
    assert [(r["rule"], r["queries"]) for r in found["results"]] == [("mean", 1), ("vote", 1)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: AttackOptions(radii=[0.1, 0]), "`radii`"),
        (lambda: AttackOptions(methods=["cw"]), "should be 'random'"),
        (lambda: robust_accuracy([]), "at least one task"),
        (lambda: robust_accuracy([task([0.2])], alpha=2), "`alpha`"),
        (lambda: robust_accuracy([task([0.2], labels=["z"])]), "label 'z'"),
        (lambda: robust_accuracy([task([0.2]), task([0.1])], RANDOM, n=50), "number them apart"),
        (lambda: robust_accuracy(task([0.2])), "a list of tasks"),
        (lambda: Task(enrolled(), corners(), ["a"]), "3 images need as many labels"),
        (lambda: Task(centred(), corners(), [*"abc"]), "needs a SmoothedClassifier"),
        (
            lambda: robust_accuracy([Task(RandomizedClassifier(enrolled()), corners(), [*"abc"])]),
            "use `randomized_risk`",
        ),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
