//! Ranks and predictions beside the CPU's.

use std::sync::Arc;

use ps_coordinator::ParameterServer;
use ps_core::seed;
use ps_kge::{Device, Embeddings, Graph, KgeModel, ModelKind, Prediction, Predictor, Question};
use ps_worker::{Client, Model};

use super::assert_portable;

/// A model whose entity `e` has row number `row_of(e)`.
fn embeddings(graph: &Graph, kind: ModelKind, row_of: impl Fn(u64) -> u64) -> Embeddings {
    let (labels, mut model) = (graph.labels(), KgeModel::new(kind, 0));
    model.dim = 22;
    let client = Client::join(Arc::new(ParameterServer::builder().start().unwrap()), "a").unwrap();
    model.tables().into_iter().for_each(|table| drop(client.create(table).unwrap()));
    let assign = |table: &str, count: usize, width: usize, row_of: &dyn Fn(u64) -> u64| {
        let keys: Vec<u64> = (0..count as u64).collect();
        let row = |&key| {
            (0..width as u64)
                .map(move |k| (seed::derive(row_of(key), k) % 2001) as f32 / 1000.0 - 1.0)
        };
        client
            .assign_rows(table, keys.clone(), keys.iter().flat_map(row).collect::<Vec<_>>())
            .unwrap();
    };
    assign("entities", labels.entities.len(), 22, &row_of);
    assign("relations", 2 * labels.relations.len(), kind.relation_dim(22), &|key| !key);
    Embeddings::from_server(&client, kind, labels).unwrap()
}

/// On a software adapter it takes several tiles each way.
fn graph() -> Graph {
    Graph::family(1101, 0)
}

#[test]
fn filtered_ranks_are_the_cpus_but_for_rounding() {
    let (gpu, graph) = (gpu!(), graph());
    for &kind in ModelKind::ALL {
        let model = embeddings(&graph, kind, |entity| entity);
        let actual = Device::from(gpu.clone()).evaluate(&model, &graph).unwrap().unwrap();
        for (actual, expected) in
            actual.relations.iter().zip(model.evaluate(&graph).unwrap().relations)
        {
            let gaps =
                [actual.heads_mrr / expected.heads_mrr, actual.tails_mrr / expected.tails_mrr]
                    .map(|ratio| (ratio - 1.0).abs());
            assert!(gaps[0].max(gaps[1]) < 1e-4, "{kind}: {actual:?}, not {expected:?}");
        }
    }
    assert_portable(&gpu);
}

#[test]
fn equal_rows_tie_exactly_as_on_the_cpu() {
    let (device, graph) = (Device::from(gpu!()), graph());
    for (&kind, distinct) in ModelKind::ALL.iter().flat_map(|kind| [(kind, 1), (kind, 7)]) {
        let model = embeddings(&graph, kind, |entity| entity % distinct);
        assert_eq!(device.evaluate(&model, &graph).unwrap(), model.evaluate(&graph), "{kind}");
    }
}

#[test]
fn predictions_are_the_cpus() {
    let (gpu, graph) = (gpu!(), graph());
    let device = Device::from(gpu.clone());
    let assert_same = |actual: &[Prediction], expected: &[Prediction]| {
        assert_eq!(actual.len(), expected.len());
        for (actual, expected) in actual.iter().zip(expected) {
            assert_eq!((actual.triple, actual.known), (expected.triple, expected.known));
            assert!((actual.score - expected.score).abs() < 1e-4);
        }
    };
    let tails = (0..600).map(|head| Question::Tail { head, relation: 0 });
    let questions: Vec<_> = tails.chain([Question::Head { relation: 1, tail: 5 }]).collect();
    // With rows that repeat, the earlier of equals must win.
    for (kind, distinct) in
        [(ModelKind::ComplEx, 5000), (ModelKind::RotatE, 400), (ModelKind::TransEL1, 5000)]
    {
        let model = embeddings(&graph, kind, |entity| entity % distinct);
        let predictor = Predictor::new(&graph, &model, 4).novel(true);
        for (actual, expected) in predictor
            .answer_with(&device, &questions)
            .unwrap()
            .iter()
            .zip(predictor.answer(&questions))
        {
            assert_same(actual, &expected);
        }
        let none =
            predictor.clone().candidates(Vec::new()).answer_with(&device, &questions[..1]).unwrap();
        assert_eq!(none, [[]]);
        if distinct > 1101 {
            assert_same(
                &predictor.new_pairs_with(&device, 2).unwrap(),
                &predictor.new_pairs(2).unwrap(),
            );
        }
    }
    assert_portable(&gpu);
}
