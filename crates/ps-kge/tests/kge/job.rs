//! Whole training runs on a small family graph.

use std::sync::{Arc, mpsc};

use ps_coordinator::{Consistency, ParameterServer, ServerBuilder};
use ps_kge::{
    Embeddings, Event, Graph, HeldOut, LossKind, ModelKind, Options, Predictor, Question, Settings,
    Trained, TripleSample,
};
use ps_worker::{Client, Worker, WorkerConfig};

pub(crate) fn options(epochs: Option<u64>) -> Options {
    let mut options = Options::default();
    (options.dim, options.epochs, options.workers) = (Some(32), epochs, Some(2));
    options
}

pub(crate) fn train(
    server: ServerBuilder,
    graph: &Graph,
    options: &Options,
) -> ps_kge::Result<(Trained, Vec<Event>)> {
    let (sender, events) = mpsc::channel();
    let settings = Settings::choose(graph, options)?;
    let trained =
        ps_kge::train(server.start()?, graph, &settings, move |event| sender.send(event).unwrap())?;
    Ok((trained, events.iter().collect()))
}

#[test]
fn training_stops_by_itself_and_returns_the_epoch_that_validated_best() {
    let graph = Graph::family(200, 1);
    let (trained, events) = train(ParameterServer::builder(), &graph, &options(None)).unwrap();
    assert!(
        trained.embeddings.evaluate(&graph).unwrap().overall.mrr > 0.7
            && trained.untrained.unwrap().mrr < 0.1
    );

    let scores = events.iter().filter_map(|event| {
        if let Event::Epoch { valid_mrr, .. } = event { *valid_mrr } else { None }
    });
    assert_eq!(scores.clone().count() as u64, trained.epochs);
    assert_eq!(scores.reduce(f64::max), trained.valid_mrr);

    // Ranking the validation facts again shows that the weights are those of that epoch.
    let mut validation = HeldOut::default();
    validation.triples = graph.valid().to_vec();
    assert_eq!(
        Some(trained.embeddings.evaluate_on(&validation, &graph).overall.mrr),
        trained.valid_mrr
    );
}

#[test]
fn every_model_learns_with_every_loss() {
    let graph = Graph::family(100, 1);
    for &kind in ModelKind::ALL {
        for loss in [LossKind::Softmax, LossKind::Margin, LossKind::Adversarial] {
            let mut options = options(Some(20));
            (options.model, options.loss, options.dim) = (Some(kind), Some(loss), Some(100));
            let trained = train(
                ParameterServer::builder().consistency(Consistency::sync(2)),
                &graph,
                &options,
            )
            .unwrap()
            .0;
            let test = trained.embeddings.evaluate(&graph).unwrap();
            assert!(
                test.overall.mrr > 3.0 * trained.untrained.unwrap().mrr.max(test.baseline.mrr),
                "{kind} {loss:?}: {test:?}"
            );
        }
    }
}

#[test]
fn a_number_of_epochs_is_exactly_that_many_passes_in_both_directions() {
    let graph = Graph::family(200, 1);
    let (trained, events) = train(ParameterServer::builder(), &graph, &options(Some(3))).unwrap();
    let examples: usize = events
        .iter()
        .map(|event| if let Event::Step { examples, .. } = event { *examples } else { 0 })
        .sum();
    assert_eq!((trained.epochs, examples), (3, 3 * 2 * graph.train().len()));
}

#[test]
fn sync_runs_give_the_same_bits_with_one_or_three_shards() {
    let graph = Graph::family(200, 1);
    let run = |shards, seed| {
        let mut options = options(Some(3));
        options.seed = seed;
        train(
            ParameterServer::builder().shards(shards).consistency(Consistency::sync(2)),
            &graph,
            &options,
        )
        .unwrap()
        .0
        .embeddings
    };
    assert_eq!(run(1, 0), run(3, 0));
    assert_ne!(run(1, 0), run(1, 1));
}

#[test]
fn a_rate_that_is_too_high_stops_training_and_says_why() {
    let mut options = options(Some(5));
    options.learning_rate = Some(1e20);
    let error = train(ParameterServer::builder(), &Graph::family(200, 1), &options).unwrap_err();
    assert!(error.to_string().contains("lower learning rate"), "{error}");
}

#[test]
fn a_vector_of_triples_is_enough_to_make_a_worker() {
    let ring: Vec<_> =
        (0..20).map(|entity| TripleSample::new(entity, 0, (entity + 1) % 20)).collect();
    let server = Arc::new(ParameterServer::builder().start().unwrap());
    let loss = Worker::new(WorkerConfig::default().epochs(30), server, ring).run().unwrap();
    // Before the first step, all 20 entities are equally likely.
    assert!((loss.steps[0].loss - 20_f64.ln()).abs() < 1e-3 && loss.last().unwrap() < 1.5);
}

#[test]
fn names_in_memory_and_a_worker_of_ones_own_lead_to_a_prediction() {
    let ring = (0..20).map(|n| [format!("{n} "), "next".into(), ((n + 1) % 20).to_string()]);
    let graph = Graph::from_triples(ring.clone().chain(ring), 0).unwrap().merged();
    assert_eq!((graph.train().len(), graph.labels().entities.len()), (20, 20));
    let server = Arc::new(ParameterServer::builder().start().unwrap());
    let config = WorkerConfig::default().epochs(30);
    Worker::new(config, server.clone(), graph.train().to_vec()).run().unwrap();

    let reader = Client::reader(server).unwrap();
    let model = Embeddings::from_server(&reader, ModelKind::ComplEx, graph.labels()).unwrap();
    let answers =
        Predictor::new(&graph, &model, 1).answer(&[Question::Tail { head: 4, relation: 0 }]);
    assert_eq!(answers[0][0].triple.tail, 5);
    assert!(Embeddings::from_server(&reader, ModelKind::RotatE, graph.labels()).is_err());
    let error = Graph::from_triples([["a", "r", "b"], ["a", " ", "b"]], 0).unwrap_err();
    assert_eq!(error.to_string(), "triple 1: the relation is empty");
}

#[test]
fn evaluation_ranks_unseen_entities_and_filters_the_answers_of_every_split() {
    // Every other entity is a known answer both ways, so any model ranks the test fact first.
    let files: [(&str, &[u8]); 3] = [
        ("train.txt", b"a r a\nb r b\n"),
        ("valid.txt", b"a r b\nb r new\nnew r new\n"),
        ("test.txt", b"a r new\n"),
    ];
    let graph = Graph::read(crate::reading::folder(&files).path(), 0).unwrap();
    let model = train(ParameterServer::builder(), &graph, &options(Some(5))).unwrap().0.embeddings;
    assert_eq!((graph.audit().unseen, model.evaluate(&graph).unwrap().overall.mrr), (1, 1.0));
}

#[test]
fn a_symmetric_relations_new_pairs_are_listed_once() {
    let ring: String =
        (0..6).map(|n| format!("{n} r {0}\n{0} r {n}\n", (n + 1) % 6)).collect::<Vec<_>>().concat();
    let graph = crate::reading::read(ring).unwrap();
    let model = train(ParameterServer::builder(), &graph, &options(Some(1))).unwrap().0.embeddings;
    // Six entities make 15 pairs, and the ring has 6.
    assert_eq!(Predictor::new(&graph, &model, 100).new_pairs(0).unwrap().len(), 9);
}
