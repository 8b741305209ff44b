"""Knowledge graphs from Python."""

import json
import pickle
import signal

import numpy as np
import pandas as pd
import pytest

import paramserve
from paramserve import kge

# Within each of six groups, each drug binds each gene and treats each disease, but for d0 and s0.
PAIRS = [(a, b) for a in range(36) for b in range(a % 6, 36, 6)]
TRIPLES = [
    *((f"d{a}", "binds", f"g{b}") for a, b in PAIRS),
    *((f"s{a}", "involves", f"g{b}") for a, b in PAIRS),
    *((f"d{a}", "treats", f"s{b}") for a, b in PAIRS[1:]),
]
NODES = [
    (f"{kind[0]}{n}", f"{kind} {n}", kind)
    for kind in ("drug", "gene", "sickness")
    for n in range(36)
]
SYNC = {"dim": 16, "consistency": "sync", "workers": 1, "progress": False}

pytestmark = pytest.mark.filterwarnings("ignore::paramserve.kge.GraphWarning")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    out = tmp_path_factory.mktemp("kge") / "model"
    options = {"target": "treats", "epochs": 30, "ensemble": 2, "refit": True}
    return kge.train(TRIPLES, nodes=NODES, out=out, **options, **SYNC)


def weights(model):
    return (model.folder / "model.safetensors").read_bytes()


def test_paths_lists_and_frames_train_the_same_model(tmp_path):
    frame = pd.DataFrame(TRIPLES, columns=["subject", "predicate", "object"])
    frame.to_csv(tmp_path / "facts.csv")
    marked = [*TRIPLES, ("d0", "treats", "s1", False)]
    forms = [
        tmp_path / "facts.csv",
        TRIPLES,
        iter(TRIPLES),
        np.array(TRIPLES),
        marked,
        frame,
        frame.astype("category"),
        pd.DataFrame(TRIPLES),
        frame.to_dict("list"),
        frame.to_dict("records"),
    ]
    models = [
        kge.train(form, out=tmp_path / str(n), epochs=1, **SYNC) for n, form in enumerate(forms)
    ]
    assert len({weights(model) for model in models}) == 1


def test_a_frames_missing_values_are_no_entities_and_its_floats_are_ids(tmp_path):
    frame = pd.DataFrame({"head": [1, 2, 3], "relation": ["r", "r", pd.NA], "tail": [2, np.nan, 1]})
    with pytest.warns(kge.GraphWarning, match="triples: skipped 2 incomplete rows"):
        model = kge.train(frame, out=tmp_path, epochs=1, **SYNC)
    assert json.loads((tmp_path / "labels.json").read_text())["entities"] == ["1", "2"]
    assert model.score(frame)["problem"] == [None, "the tail is empty", "the relation is empty"]


def test_answers_are_columns_and_those_of_the_command(model, python):
    with pytest.warns(kge.GraphWarning, match="all_types=True ranks the other 72"):
        best = pd.DataFrame(model.predict(head="drug 0", relation="treats", novel=True, top=3))
    assert best.tail_name[0] == "sickness 0" and best.probability[0] > 0.9 > best.probability[1]
    flags = ("--head", "d0", "--relation", "treats", "--novel", "--top", "3", "--json")
    printed = json.loads(python("-m", "paramserve", "predict", model.folder, *flags).stdout)
    pd.testing.assert_frame_equal(best, pd.DataFrame(printed["predictions"]), check_like=True)

    assert model.predict(head="d0", tail="s0")["relation"] == ["treats"]
    assert model.predict(queries=[(None, "treats", "s1")], candidates=["d2", "drug 7"])["head"] == [
        "d7",
        "d2",
    ]
    assert model.predict(relation="treats", candidates=pd.Series(["d0"]), top=1)["tail"] == ["s0"]
    assert int(model.similar("g2", top=1)["entity"][0][1:]) % 6 == 2
    assert model.evaluate() == model.results["test"] and model.probabilities["true_share"] == 0.5


def test_scores_keep_their_order_and_an_unknown_name_marks_only_its_row(model):
    asked = [
        ("d0", "treats", "s1"),
        ("nobody", "treats", "s0"),
        (None,) * 3,
        ("drug 0", "treats", "s0"),
    ]
    with pytest.warns(kge.GraphWarning, match="2 of the 4 rows"):
        scores = pickle.loads(pickle.dumps(model)).score(asked)
    assert scores["head"] == ["d0", "nobody", "", "d0"]
    assert scores["probability"][0] < 0.5 < scores["probability"][3]
    assert scores["rank"][1:] == [None, None, 1] and "nobody" in scores["problem"][1]
    pairs = pd.DataFrame({"drug": ["d0"], "disease": ["s0"]})
    assert (
        model.score(pairs)["score"] == model.score([("d0", "s0")])["score"] == scores["score"][3:]
    )


def test_training_goes_on_from_a_model(model, tmp_path):
    more = TRIPLES + [("new", "binds", f"g{n}") for n in range(1, 36, 6)]
    later = kge.train(more, start_from=model, out=tmp_path, progress=False)
    assert int(later.predict(head="new", relation="treats", top=1)["tail"][0][1:]) % 6 == 1


def test_errors_speak_of_arguments_and_their_advice_works(tmp_path):
    frame = pd.DataFrame(TRIPLES, columns=["the drug", "action", "gene"])
    with pytest.raises(paramserve.InvalidArgument, match="columns='the drug,action,gene'") as error:
        kge.train(frame, out=tmp_path / "m")
    assert str(error.value).startswith("triples: ")
    kge.train(frame, out=tmp_path / "m", columns="the drug,action,gene", epochs=1, **SYNC)
    for arguments, problem in [
        ({"triples": TRIPLES, "epocs": 1}, "epochs="),
        ({"triples": [("a",)]}, "row 1"),
        ({"triples": []}, "no rows"),
        ({"triples": TRIPLES, "out": tmp_path / "m"}, "already holds"),
    ]:
        with pytest.raises(paramserve.InvalidArgument, match=problem):
            kge.train(**arguments)
    with pytest.raises(FileNotFoundError):
        kge.load(tmp_path / "missing")


def test_ctrl_c_saves_the_run_and_the_same_process_resumes_it(tmp_path, request):
    # A shell starts its background jobs with SIGINT ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    options = SYNC | {"epochs": 150, "ensemble": 2}
    whole = kge.train(TRIPLES, out=tmp_path / "whole", **options)

    def interrupt(line):
        if line.startswith("epoch  3"):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as error:
        kge.train(TRIPLES, out=tmp_path / "cut", **options | {"progress": interrupt})
    assert "resume=True" in error.value.__notes__[0] and not (tmp_path / "cut/model.json").exists()
    lines = []
    resumed = kge.train(
        TRIPLES, out=tmp_path / "cut", resume=True, **options | {"progress": lines.append}
    )
    assert "resumed after" in "".join(lines) and weights(resumed) == weights(whole)


def test_pandas_is_optional(python):
    script = """
        import sys
        sys.modules["pandas"] = None
        import paramserve.kge
        print(paramserve.kge.train([("a", "r", "b")], epochs=1).predict(head="a", relation="r")["tail"][0])
    """
    finished = python(script=script)
    assert finished.stdout == "b\n" and "epoch  1/1" in finished.stderr
