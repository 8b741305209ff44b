//! Ensembles, probabilities, ranks and going on from a model.

use std::collections::HashSet;
use std::fmt::Write;

use ps_coordinator::{Consistency, ParameterServer};
use ps_core::seed;
use ps_kge::{
    Calibration, Embeddings, Graph, ModelKind, Options, Predictor, Question, ReadOptions,
    SavedModel, Split, TripleSample,
};

use crate::job::{options, train};
use crate::reading::{folder, read};

fn trained(graph: &Graph, options: &Options) -> Embeddings {
    train(ParameterServer::builder().consistency(Consistency::sync(2)), graph, options)
        .unwrap()
        .0
        .embeddings
}

fn scores(graph: &Graph, model: &Embeddings) -> Vec<f32> {
    Predictor::new(graph, model, 1)
        .score(graph.test())
        .iter()
        .map(|prediction| prediction.score)
        .collect()
}

/// People in ten groups, who know a third of their own group.
fn acquaintances(people: u64) -> String {
    let pairs = (0..people).flat_map(|a| (a % 10..people).step_by(10).map(move |b| (a, b)));
    pairs.filter(|(a, b)| a != b && seed::derive(*a, *b).is_multiple_of(3)).fold(
        String::new(),
        |mut text, (a, b)| {
            let _ = writeln!(text, "p{a},knows,p{b}");
            text
        },
    )
}

#[test]
fn an_ensemble_of_any_kind_scores_the_mean_of_its_members_and_gives_them_back() {
    let graph = Graph::family(60, 0);
    for &kind in ModelKind::ALL {
        let members =
            [0, 1, 2].map(|seed| trained(&graph, &options(Some(2)).model(kind).seed(seed)));
        let (ensemble, own) = (
            Embeddings::ensemble(&members).unwrap(),
            members.each_ref().map(|member| scores(&graph, member)),
        );
        assert_eq!((ensemble.dim(), ensemble.members()), (96, 3));
        for (place, prediction) in
            Predictor::new(&graph, &ensemble, 1).score(graph.test()).iter().enumerate()
        {
            let mean = |value: &dyn Fn(f32) -> f32| {
                own.iter().map(|scores| value(scores[place])).sum::<f32>() / 3.0
            };
            let is_euclidean = matches!(kind, ModelKind::TransE | ModelKind::RotatE);
            let expected = if is_euclidean {
                -mean(&|score| score * score).sqrt()
            } else {
                mean(&|score| score)
            };
            let deviation = (1.5 * mean(&|score| (score - mean(&|score| score)).powi(2))).sqrt();
            assert!(
                (prediction.score - expected).abs() < 1e-4
                    && (prediction.spread.unwrap() - deviation).abs() < 1e-4,
                "{kind}"
            );
        }
        let again = scores(&graph, &ensemble.member(1));
        assert!(again.iter().zip(&own[1]).all(|(again, own)| (again - own).abs() < 1e-4), "{kind}");
    }
}

#[test]
fn agreement_is_the_share_of_members_that_list_a_triple_themselves() {
    let graph = read(acquaintances(100)).unwrap();
    let members = [0, 1].map(|seed| trained(&graph, &options(Some(3)).seed(seed)));
    let best = |model| Predictor::new(&graph, model, 20).new_pairs(0).unwrap();
    let ensemble = Embeddings::ensemble(&members).unwrap();
    let (together, alone) = (best(&ensemble), members.each_ref().map(best));
    for prediction in &together {
        let count = alone
            .iter()
            .filter(|list| list.iter().any(|own| own.triple == prediction.triple))
            .count();
        assert_eq!(prediction.agreement, Some(count as f64 / 2.0));
    }
    assert!(
        together.iter().any(|prediction| prediction.agreement == Some(0.5))
            && alone[0][0].agreement.is_none()
    );
}

#[test]
fn a_triples_rank_is_its_place_among_the_new_answers_whatever_else_is_scored() {
    let graph = Graph::family(60, 0);
    let model = trained(&graph, &options(Some(3)));
    let predictor = Predictor::new(&graph, &model, 999);
    let answers = predictor.answer(&[Question::Tail { head: 3, relation: 0 }]).concat();
    let new: Vec<_> = answers
        .iter()
        .filter(|answer| answer.known.is_none())
        .map(|answer| answer.triple)
        .collect();
    assert!(
        predictor
            .ranks(&new)
            .iter()
            .map(|[tail, _]| *tail)
            .eq((1..=new.len()).map(|rank| rank as f64))
    );

    let reciprocals: f64 = predictor.ranks(graph.test()).concat().into_iter().map(f64::recip).sum();
    let mrr = model.evaluate(&graph).unwrap().overall.mrr;
    assert!((reciprocals / (2 * graph.test().len()) as f64 - mrr).abs() < 1e-9);
}

#[test]
fn probabilities_hold_on_triples_that_they_were_not_fitted_to() {
    let graph = read(acquaintances(400)).unwrap();
    let model = trained(&graph, &options(Some(5)).regularization(0.1));
    let calibration = Calibration::fit(&model, &graph).unwrap();
    assert_eq!((calibration.false_triples, calibration.true_share), (0, 0.5));
    let check = calibration.check(&model, &graph).unwrap();
    assert!(check.accuracy > 0.9 && check.calibration_error < 0.05, "{check:?}");

    // Of the corruptions, 0.067 / 0.967 stay in their group. So with even odds a pair within a group has 1 / 1.069.
    let of_test = calibration.probabilities(&model, &graph, graph.test());
    let mean = of_test.iter().flatten().sum::<f64>() / of_test.len() as f64;
    assert!((mean - 0.935).abs() < 0.04, "{mean}");
}

#[test]
fn the_datas_own_false_triples_calibrate_and_keep_their_share() {
    let whole = read(acquaintances(400)).unwrap();
    let line = |head: u32, tail: u32| {
        format!("{},knows,{}\n", whole.labels().describe(head), whole.labels().describe(tail))
    };
    let lines = |split| {
        whole.split(split).iter().map(|triple| line(triple.head, triple.tail)).collect::<String>()
    };
    let strangers = |gaps: [usize; 3]| {
        let of = |gap| {
            (0..whole.valid().len()).map(move |a| format!("p{a},knows,p{}\n", (a + gap) % 400))
        };
        gaps.into_iter().flat_map(of).collect::<String>()
    };
    let files = [
        ("train", lines(Split::Train)),
        ("valid", lines(Split::Valid)),
        ("test", lines(Split::Test)),
        ("valid_negatives", strangers([1, 2, 3])),
        ("test_negatives", strangers([4, 5, 6])),
    ];
    let data = folder(&files.each_ref().map(|(name, text)| (*name, text.as_bytes())));
    let graph = Graph::read(data.path(), 0).unwrap();
    let model =
        SavedModel::new(graph.clone(), trained(&graph, &options(Some(5)).regularization(0.1)))
            .calibrated();
    let calibration = model.calibration.as_ref().unwrap();
    assert_eq!((calibration.corruptions, calibration.true_share), (0, 0.25));
    let measured =
        model.evaluate(&ps_kge::Device::default()).unwrap().unwrap().classification.unwrap();
    assert!(
        measured.accuracy > 0.98 && measured.false_triples == 3 * whole.valid().len(),
        "{measured:?}"
    );

    let false_triple = graph.false_triples(Split::Test)[0];
    let asked = [Question::Tail { head: false_triple.head, relation: 0 }];
    let find = |is_novel| {
        model
            .predictor(999)
            .novel(is_novel)
            .answer(&asked)
            .concat()
            .into_iter()
            .find(|own| own.triple == false_triple)
    };
    assert!(find(false).unwrap().is_known_false && find(true).is_none());
    model.save(data.path().join("model")).unwrap();
    assert_eq!(SavedModel::load(data.path().join("model")).unwrap(), model);
}

#[test]
fn a_type_filter_admits_any_shared_type_and_says_what_it_hides() {
    let text = "head,head_type,relation,tail,tail_type\n\
                a,thing|drug,treats,s,thing|disease\nb,thing|salt|drug,binds,g,thing|gene\nc,,binds,g,thing|gene\n";
    let graph = read(text).unwrap();
    let model = trained(&graph, &options(Some(1)));
    let (predictor, asked) =
        (Predictor::new(&graph, &model, 9), [Question::Head { relation: 0, tail: 1 }]);
    let heads = |predictor: &Predictor<'_>| {
        predictor.answer(&asked).concat().iter().map(|own| own.triple.head).collect::<HashSet<_>>()
    };
    assert_eq!(heads(&predictor), [0, 2, 4].into());
    assert!(predictor.hidden_answers(&asked).concat().contains("the other 2"));
    assert!(
        predictor
            .misfit(Question::Tail { head: 1, relation: 0 })
            .unwrap()
            .contains("never a head of \"treats\"")
    );
    assert!(predictor.relations_between(2, 1).iter().map(|own| own.triple.relation).eq([0]));
    let all = predictor.all_types(true);
    assert_eq!(
        (heads(&all).len(), all.hidden_answers(&asked).len(), all.relations_between(2, 1).len()),
        (5, 0, 2)
    );
}

fn named(graph: &Graph, triples: &[TripleSample]) -> HashSet<[String; 2]> {
    triples
        .iter()
        .map(|triple| [triple.head, triple.tail].map(|entity| graph.labels().describe(entity)))
        .collect()
}

fn read_after(earlier: &Graph, files: &[(&str, &[u8])], seed: u64) -> Graph {
    Graph::read_after(folder(files).path(), &ReadOptions::default(), earlier, seed).unwrap()
}

#[test]
fn triples_that_an_earlier_model_was_trained_on_are_never_held_out() {
    let (old, more) = (read(acquaintances(200)).unwrap(), acquaintances(220));
    let held_out = |graph: &Graph| named(graph, &[graph.valid(), graph.test()].concat());
    for earlier in [old.clone(), old.merged()] {
        let new = read_after(&earlier, &[("train", more.as_bytes())], 7);
        assert!(
            held_out(&new).is_disjoint(&named(&earlier, earlier.train()))
                && new.valid().len() >= 40
        );
    }
    let new = read_after(&old, &[("train", more.as_bytes())], 7);
    assert!(
        named(&new, new.test()).intersection(&named(&old, old.test())).count()
            > old.test().len() * 9 / 10
    );

    let retracted = read_after(
        &old.merged(),
        &[(
            "train",
            more.lines()
                .enumerate()
                .map(|(n, line)| format!("{line},{}\n", if n % 9 == 0 { -1 } else { 1 }))
                .collect::<Vec<_>>()
                .concat()
                .as_bytes(),
        )],
        0,
    );
    let tested = named(&retracted, retracted.false_triples(Split::Test));
    assert!(!tested.is_empty() && tested.is_disjoint(&named(&old, old.merged().train())));

    // The second graph lacks `b r c`, which the first model has still learned.
    let first = read("a,r,b\nb,r,c\n").unwrap();
    let second = read_after(&first, &[("train", b"c,r,a\na,r,b\n")], 0);
    let third =
        read_after(&second, &[("train", b"a,r,b\n"), ("test", b"b,r,c\nc,r,a\nc,r,b\n")], 0);
    assert_eq!(
        (named(&third, third.test()), third.train().len()),
        ([["c".into(), "b".into()]].into(), 3)
    );
}

#[test]
fn training_goes_on_from_the_rows_of_the_same_names() {
    let old = read(acquaintances(200)).unwrap();
    let earlier =
        SavedModel::new(old.clone(), trained(&old, &options(Some(10)).regularization(0.1)));
    let reversed: Vec<_> =
        acquaintances(220).lines().rev().map(String::from).chain(["p1,likes,p2".into()]).collect();
    let new = read_after(&old, &[("train", reversed.join("\n").as_bytes())], 0);
    let mut settings = earlier
        .settings_for(&new, &Options::default().epochs(1).workers(1).regularization(0.1))
        .unwrap();
    let start = earlier.start_for(&new, &settings, 0).unwrap();
    let number = |graph: &Graph| graph.labels().entities.iter().position(|id| id == "p7").unwrap();
    assert_eq!(
        start.entities()[32 * number(&new)..][..32],
        earlier.embeddings.entities()[32 * number(&old)..][..32]
    );

    let mut hits = |start| {
        settings.start = start;
        let trained =
            ps_kge::train(ParameterServer::builder().start().unwrap(), &new, &settings, |_| {})
                .unwrap();
        trained.embeddings.evaluate(&new).unwrap().overall.hits_at_10
    };
    let (warm, cold) = (hits(Some(start)), hits(None));
    assert!(warm > 0.5 && warm > cold + 0.1, "{warm} {cold}");
    assert!(
        earlier
            .settings_for(&new, &Options::default().dim(8))
            .unwrap_err()
            .to_string()
            .contains("dim 32")
    );
}
