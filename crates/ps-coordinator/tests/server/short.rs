//! The short methods, and the mailbox.

use std::sync::Arc;
use std::thread;

use ps_coordinator::crossbeam_channel::{Sender, bounded};
use ps_coordinator::*;

fn server() -> ParameterServer {
    ParameterServer::new([Tensor::from(vec![0.0_f32; 2]), Tensor::from(vec![0.0_f64])]).unwrap()
}

fn ones() -> [Tensor; 2] {
    [vec![1.0_f32; 2].into(), vec![1.0_f64].into()]
}

#[test]
fn threads_share_a_server_without_joining_it() {
    let server = server();
    thread::scope(|scope| {
        for worker in 0..4 {
            let server = &server;
            scope.spawn(move || {
                for _ in 0..50 {
                    let (_, versions) = server.get_parameters(worker).unwrap();
                    server.update_parameters(worker, ones(), &versions, 0.5).unwrap();
                }
            });
        }
    });
    assert_eq!(
        server.get_parameters("last").unwrap().0,
        [vec![-100.0_f32; 2].into(), Tensor::from(vec![-100.0_f64])]
    );
    let stats = server.stats().unwrap();
    assert_eq!(
        (server.get_global_step().unwrap(), stats.gradients_applied, stats.weights_pulled),
        (200, 200, 201)
    );
    assert!(
        stats
            .workers
            .iter()
            .all(|worker| worker.presence == Presence::Guest && worker.pushes == 50)
    );
}

#[test]
fn a_bad_call_changes_nothing() {
    let server = server();
    let (before, versions) = server.get_parameters("a").unwrap();
    let [first, second] = ones();
    for result in [
        server.update_parameters("a", [first.clone()], &versions, 0.5),
        server.update_parameters("a", ones(), &versions[..1], 0.5),
        server.update_parameters("a", [first.clone(), first], &versions, 0.5),
        server.update_parameters("a", [vec![1.0_f32].into(), second], &versions, 0.5),
        server.update_parameters("a", ones(), &versions, f64::NAN),
    ] {
        result.unwrap_err();
    }
    assert_eq!(server.get_parameters("a").unwrap(), (before, versions));
    assert!(ParameterServer::builder().start().unwrap().get_parameters("a").is_err());
    assert!(
        ParameterServer::builder().consistency(Consistency::sync(1)).start_with(ones()).is_err()
    );
}

#[test]
fn a_mailbox_validates_applies_and_shrugs_off_dropped_replies() {
    let server = Arc::new(ParameterServer::builder().start().unwrap());
    server.create(TableSpec::dense("w", vec![0.0_f32], Sgd::new(2.0))).unwrap();
    assert!(matches!(server.sender("other"), Err(Error::UnknownTable { .. })));
    let mailbox = server.sender("w").unwrap();
    drop(server);

    let push = |gradient: f32, reply: Sender<_>| {
        let (worker, worker_version) = ("a".into(), Version::new(0));
        mailbox
            .send(ParameterServerMsg::PushGradient {
                worker,
                worker_version,
                gradient: vec![gradient].into(),
                reply,
            })
            .unwrap();
    };
    push(1.0, bounded(1).0);
    let (reply, answers) = bounded(2);
    push(f32::NAN, reply.clone());
    push(1.0, reply);
    assert!(matches!(answers.recv().unwrap(), Err(Error::BadValue { .. })));
    assert_eq!(answers.recv().unwrap().unwrap().count(), 2);

    let (reply, answer) = bounded(1);
    mailbox.send(ParameterServerMsg::PullWeights { worker: "a".into(), reply }).unwrap();
    assert_eq!(answer.recv().unwrap().unwrap().0, Tensor::from(vec![-4.0_f32]));
    let (reply, answer) = bounded(1);
    mailbox.send(ParameterServerMsg::Stats { reply }).unwrap();
    let stats = answer.recv().unwrap();
    assert_eq!(
        (stats.version, stats.gradients_applied, stats.weights_pulled, stats.avg_staleness),
        (2, 2, 1, 0.5)
    );
}
