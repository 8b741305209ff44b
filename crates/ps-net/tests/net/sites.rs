//! What a site's token or certificate allows, and what it does not.

use std::collections::BTreeSet;
use std::time::Duration;

use ps_coordinator::advanced::Replicate;
use ps_coordinator::{AveragingStrategy, ParameterServer, Rounds};
use ps_net::*;
use ps_worker::Client;

use crate::guards::{FULL, certificate, get, token};
use crate::{front, listen, weight};

fn rounds(nodes: usize) -> ServiceBuilder {
    front(ParameterServer::builder().consistency(Rounds::new(nodes, AveragingStrategy::Federated)))
        .1
}

fn as_site(address: &str, site: &str) -> Result<Remote> {
    Remote::builder(address).token(token(FULL).for_site(site).unwrap()).connect()
}

fn is_denied<T>(result: Result<T>) -> bool {
    matches!(result.err(), Some(Error::Denied { .. }))
}

#[test]
fn a_site_may_make_only_the_listed_requests_and_only_under_its_name() {
    let (service, address) = listen(rounds(1).token(token(FULL)).http("127.0.0.1:0"));
    let (remote, task) = (as_site(&address, "a").unwrap(), Task { stage: 0, index: 0 });
    let mut push = Push::new(Step(0), []);
    push.id = Some(PushId { sequence: 0, answered_below: 0 });
    let kinds = [
        ("join", true, Request::Join { next_sequence: 0 }),
        ("heartbeat", true, Request::Heartbeat),
        ("pull", true, Request::Pull(Pull::new([Read::dense("w")]))),
        ("lease", true, Request::Lease(Lease::default())),
        ("push", true, Request::Push(push)),
        ("evaluate", true, Request::Evaluate(Evaluation::new(Step(1), 1.0, Metrics::new()))),
        ("stats", true, Request::Stats),
        ("group_only", false, Request::Group),
        ("create_table", false, Request::CreateTable(TableSpec::buffer("new", vec![0.0_f32]))),
        ("edit", false, Request::Edit(Edit::assign("w", vec![9.0_f32]))),
        ("manage", false, Request::Manage(TableAction::Snapshot("own".into()).into())),
        ("scan", false, Request::Scan(Scan::new("w", None, 1))),
        ("open_view", false, Request::OpenView { view: 1, tables: None }),
        ("close_view", false, Request::CloseView(1)),
        ("start_job", false, Request::StartJob(JobSpec::new("terms", 1, Vec::new()))),
        ("review", false, Request::Review(Verdict::new(task, Vec::new(), None))),
        ("stop_job", false, Request::StopJob { cause: "no".into() }),
        ("checkpoint", false, Request::Checkpoint),
        ("promote", false, Request::Promote { force: true }),
        ("replicate", false, Request::Replicate(Replicate::Describe.into())),
        ("leave", true, Request::Leave),
    ];
    let (_, fields) =
        include_str!("../../proto/paramserve.proto").split_once("oneof request {").unwrap();
    let fields = fields.split('}').next().unwrap().lines();
    let on_the_wire: BTreeSet<_> =
        fields.filter_map(|line| line.split_once(" = ")?.0.rsplit(' ').next()).collect();
    assert_eq!(on_the_wire, kinds.iter().map(|(name, ..)| *name).collect());

    for (name, is_allowed, request) in kinds {
        let ask = |caller| {
            let (sender, answer) = std::sync::mpsc::channel();
            let call = Call::new(caller, request.clone(), Duration::from_mins(1));
            remote.submit(call, Box::new(move |result| drop(sender.send(result))));
            answer.recv().unwrap()
        };
        assert!(is_denied(ask(Caller::member("b", ClientId(2)))), "{name}");
        assert_eq!(
            is_denied(ask(Caller::guest("a"))),
            !["pull", "stats"].contains(&name),
            "{name}"
        );
        assert_eq!(is_denied(ask(Caller::member("a", ClientId(1)))), !is_allowed, "{name}");
    }
    let operator =
        Client::reader(Remote::builder(&address).token(token(FULL)).connect().unwrap()).unwrap();
    assert_eq!((weight(&operator), operator.stats().unwrap().rounds.len()), (0.0, 1));
    let seen = Client::reader(as_site(&address, "b").unwrap()).unwrap().stats().unwrap();
    assert!(seen.rounds.is_empty() && seen.workers.is_empty());
    let bearer = format!("Bearer {}", token(FULL).for_site("a").unwrap().reveal());
    assert!(
        get(service.http_address().unwrap(), "/stats.json", &bearer).starts_with("HTTP/1.1 403")
    );
}

#[test]
fn a_token_is_valid_for_one_site_of_a_lone_server_that_runs_rounds() {
    let (_service, address) = listen(front(ParameterServer::builder()).1.token(token(FULL)));
    assert!(is_denied(Client::join(as_site(&address, "ü b").unwrap(), "ü b")));
    let (_other, second) = listen(rounds(1).token(token(FULL)));
    let group = ps_worker::Router::new([&second, &address].map(|one| as_site(one, "a").unwrap()));
    assert!(
        group
            .and_then(|group| Client::join(group, "a"))
            .is_err_and(|error| error.to_string().contains("lone server"))
    );
    let own = token(FULL).for_site("a").unwrap();
    let renamed = token(&own.reveal().replace(".YQ.", ".Yg."));
    for wrong in [renamed, token("another-server's-token").for_site("a").unwrap()] {
        assert!(is_denied(Remote::builder(&address).token(wrong).connect()));
    }
    assert!(own.for_site("b").is_err());
    assert!(["", " a", "a\nb"].iter().all(|name| token(FULL).for_site(name).is_err()));
}

#[test]
fn a_certificate_names_a_site_whatever_the_token() {
    let mut parameters = rcgen::CertificateParams::default();
    parameters.subject_alt_names =
        vec![rcgen::SanType::URI("paramserve-site:a".try_into().unwrap())];
    let key = rcgen::KeyPair::generate().unwrap();
    let (own, (server_pem, server)) = (parameters.self_signed(&key).unwrap().pem(), certificate());
    let base = || rounds(1).tls(server.clone()).tls_client_ca(&own);
    for (builder, secret) in [(base(), None), (base().token(token(FULL)), Some(token(FULL)))] {
        let (_service, address) = listen(builder);
        let link = Remote::builder(&address)
            .tls_ca(&server_pem)
            .identity(Identity::from_pem(&own, key.serialize_pem()));
        let link = secret.into_iter().fold(link, RemoteBuilder::token);
        assert!(is_denied(Client::join(link.clone().connect().unwrap(), "b")));
        let site = Client::join(link.connect().unwrap(), "a").unwrap();
        assert!(is_denied(site.create(TableSpec::buffer("new", vec![0.0_f32]))));
        site.push("w", vec![1.0_f32], Version::new(0)).unwrap();
    }
}

#[test]
fn a_revoked_site_loses_its_place_and_its_held_update_without_a_restart() {
    let list = tempfile::NamedTempFile::new().unwrap();
    assert!(rounds(2).revoked_sites(list.path()).listen("127.0.0.1:0").is_err());
    let (_service, address) = listen(rounds(2).token(token(FULL)).revoked_sites(list.path()));
    let [a, b] =
        ["a", "b"].map(|site| Client::join(as_site(&address, site).unwrap(), site).unwrap());
    let held = a.start_push(Push::new(Step(0), [a.update("w", vec![100.0_f32], Version::new(0))]));
    a.stats().unwrap();
    std::fs::write(&list, "\u{feff}c\r\n a  # lost its laptop\r\n").unwrap();
    assert!(held.wait().is_err());
    b.push("w", vec![1.0_f32], Version::new(0)).unwrap();
    assert_eq!(weight(&b), -1.0);
    assert!(is_denied(as_site(&address, "a")));
}
