//! Replicas across the network: their tokens, the clients that look for the primary, and the replicas of a group.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use ps_coordinator::advanced::{Replicate, Shipment};
use ps_coordinator::{ParameterServer, ServerBuilder};
use ps_net::{Call, Caller, Connection, Remote, Request, Response, Service, Token};
use ps_worker::{Client, Error, Pull, Push, Read, Router, RowInit, Sgd, TableSpec, Version};

use crate::guards::{FULL, READ_ONLY, certificate, get, token};
use crate::link::{Condition, Link};
use crate::{front, listen, weight};

const PATIENCE: Duration = Duration::from_mins(1);

struct Host {
    service: Service,
    server: Arc<ParameterServer>,
    address: String,
}

impl Host {
    fn start(builder: ServerBuilder) -> Self {
        let server = Arc::new(builder.shards(1).start().unwrap());
        let (service, address) = listen(Service::builder(server.clone()).http("127.0.0.1:0"));
        server.advertise(&address);
        server.wait_until_current(PATIENCE).unwrap();
        Self { service, server, address }
    }

    fn follow(primary: &str, is_standby: bool) -> Self {
        Self::start(ParameterServer::builder().follow(primary, Remote::connect).standby(is_standby))
    }
}

fn raise(client: &Client) -> Version {
    client.push("w", vec![-1.0_f32], Version::new(0)).unwrap()
}

fn group(addresses: impl IntoIterator<Item = String>) -> Router {
    Router::new(addresses.into_iter().map(|address| Remote::connect(address).unwrap())).unwrap()
}

fn replicate(remote: &Remote, call: Replicate) -> Result<Response, Error> {
    let (sender, answer) = std::sync::mpsc::channel();
    let call = Call::new(Caller::guest("replica"), Request::Replicate(call.into()), PATIENCE);
    remote.submit(call, Box::new(move |result| drop(sender.send(result))));
    answer.recv().unwrap()
}

#[test]
fn the_read_only_token_is_enough_for_a_reader_and_not_for_a_standby_or_a_promotion() {
    let (authority, identity) = certificate();
    let builder = front(ParameterServer::builder()).1.tls(identity);
    let (_service, address) = listen(builder.token(token(FULL)).read_token(token(READ_ONLY)));
    let settings = |token: Token| Remote::builder(&address).tls_ca(&authority).token(token);
    let replica = |text, is_standby| {
        let settings = settings(token(text));
        let builder = ParameterServer::builder()
            .follow(&address, move |address| settings.clone().address(address).connect());
        let replica = builder.standby(is_standby).start().unwrap();
        replica.wait_until_current(PATIENCE).map(|()| replica)
    };
    assert_eq!(replica(READ_ONLY, true).unwrap_err(), Error::ReadOnly);
    assert!(matches!(replica("another-token-01234", false), Err(Error::Denied { .. })));
    replica(FULL, true).unwrap();

    let (_own, own) =
        listen(Service::builder(replica(READ_ONLY, false).unwrap()).read_token(token(READ_ONLY)));
    let client = Client::builder(Remote::builder(&own).token(token(READ_ONLY)).connect().unwrap())
        .guest("a")
        .unwrap();
    assert_eq!((weight(&client), client.promote(true).unwrap_err()), (0.0, Error::ReadOnly));
    assert!(matches!(Remote::connect(own), Err(Error::Denied { .. })));
}

#[test]
fn clients_and_readers_move_to_a_promoted_standby_while_the_old_link_only_stalls() {
    let (primary, link) = (Host::start(ParameterServer::builder()), Link::start());
    primary.server.create(TableSpec::dense("w", vec![0.0_f32], Sgd::new(1.0))).unwrap();
    link.lead_to(Some(primary.service.address()));
    let standby = Host::follow(&link.address.to_string(), true);
    let either = format!("{}|{}", standby.address, link.address);
    let (client, reader) = (
        Client::join(Remote::connect(&either).unwrap(), "a").unwrap(),
        Host::follow(&either, false),
    );
    let on_reader = Client::reader(Remote::connect(&reader.address).unwrap()).unwrap();
    raise(&client);

    link.set([Condition::Stalled; 2]);
    let push = client.start_push(Push::new(
        client.step(),
        [client.update("w", vec![-1.0_f32], Version::new(1))],
    ));
    Client::builder(Remote::connect(&standby.address).unwrap())
        .guest("operator")
        .unwrap()
        .promote(false)
        .unwrap();
    push.wait().unwrap();
    let version = raise(&client);
    assert_eq!(
        on_reader.read(Read::dense("w").at_least(version)).unwrap().values,
        vec![3.0_f32].into()
    );

    // The old primary does not know yet, and a new client that asks it first must not stay with it.
    let newcomer = Remote::connect(format!("{}|{}", primary.address, standby.address)).unwrap();
    assert_eq!(weight(&Client::reader(newcomer).unwrap()), 3.0);
}

#[test]
fn a_client_does_not_take_an_empty_server_at_the_old_address_for_the_primary() {
    let (primary, link) = (Host::start(ParameterServer::builder()), Link::start());
    primary.server.create(TableSpec::dense("w", vec![0.0_f32], Sgd::new(1.0))).unwrap();
    link.lead_to(Some(primary.service.address()));
    let connect = |other: &str| Remote::connect(format!("{}|{other}", link.address));
    let standby = Host::follow(&link.address.to_string(), true);
    let client = Client::builder(connect(&standby.address).unwrap()).join("a").unwrap();
    raise(&client);

    let empty = Host::start(ParameterServer::builder());
    link.lead_to(Some(empty.service.address()));
    link.cut();
    let pull = client.start_pull(Pull::new([Read::dense("w")]));
    let error = connect(&standby.address).unwrap_err().to_string();
    assert!(
        error.contains("is in term 0, and term 1 has begun")
            && error.contains("is not the primary"),
        "{error}"
    );
    standby.server.promote(false).unwrap();
    assert_eq!(pull.wait().unwrap().weights[0].values, vec![1.0_f32].into());
}

#[test]
fn the_metrics_have_the_role_and_the_lag() {
    let primary = Host::start(ParameterServer::builder());
    let standby = Host::follow(&primary.address, true);
    let [first, second] =
        [&primary, &standby].map(|host| get(host.service.http_address().unwrap(), "/metrics", ""));
    for line in [
        "paramserve_role{role=\"primary\"} 1",
        "paramserve_standbys 1",
        "paramserve_replica_lag_records{replica=",
    ] {
        assert!(first.contains(line), "{first}");
    }
    for line in [
        "paramserve_role{role=\"standby\"} 1",
        "paramserve_in_step 1",
        "paramserve_lag_seconds ",
        "paramserve_term 1",
    ] {
        assert!(second.contains(line), "{second}");
    }
}

#[test]
fn the_readers_of_a_group_show_one_version_while_each_of_its_servers_is_replaced_by_its_standby() {
    let primaries: Vec<_> = (0..2).map(|_| Host::start(ParameterServer::builder())).collect();
    let standbys: Vec<_> =
        primaries.iter().map(|primary| Host::follow(&primary.address, true)).collect();
    let pairs = || {
        primaries
            .iter()
            .zip(&standbys)
            .map(|(primary, standby)| format!("{}|{}", primary.address, standby.address))
    };
    let readers: Vec<_> = pairs().map(|pair| Host::follow(&pair, false)).collect();
    let reader =
        Client::reader(group(readers.iter().map(|reader| reader.address.clone()))).unwrap();
    let (client, keys) = (Client::join(group(pairs()), "a").unwrap(), (0..64).collect::<Vec<_>>());
    client.create(TableSpec::rows("rows", 1, RowInit::Zeros, Sgd::new(1.0))).unwrap();
    let mut version =
        client.create(TableSpec::dense("w", vec![0.0_f32; 100_000], Sgd::new(1.0))).unwrap();
    let read = |least: &Version| {
        let reads =
            [Read::rows("rows", keys.clone()), Read::dense("w")].map(|read| read.at_least(least));
        let weights = reader.start_pull(Pull::new(reads)).wait().unwrap().weights;
        let count = weights[0].version.count();
        let mut values = weights.iter().flat_map(|one| one.values.as_slice::<f32>().unwrap());
        assert!(count >= least.count() && values.all(|&value| value == count as f32));
    };
    read(&version);

    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            std::iter::repeat_with(|| read(&Version::new(0))).any(|()| is_done.load(SeqCst))
        });
        for step in 0..90 {
            let rows = ps_worker::Gradients::rows(keys.clone(), vec![-1.0_f32; 64]);
            let updates = [
                client.update("rows", rows, &version),
                client.update("w", vec![-1.0_f32; 100_000], &version),
            ];
            let push = client.start_push(Push::new(client.step(), updates));
            if let Some(standby) = [30, 60].iter().position(|&at| at == step) {
                standbys[standby].server.promote(false).unwrap();
            }
            version = push
                .wait()
                .inspect_err(|_| is_done.store(true, SeqCst))
                .unwrap()
                .versions
                .remove(0);
        }
        is_done.store(true, SeqCst);
    });
    assert_eq!(version.count(), 90);
    read(&version);
    assert_eq!(reader.scan("rows", 10).map(|page| page.unwrap().keys.len()).sum::<usize>(), 64);
    assert_eq!(reader.weights(["w"]).unwrap()[0].weights, client.pull("w").unwrap().values);
}

#[test]
fn a_reader_of_a_group_never_learns_its_key() {
    let primaries: Vec<_> = (0..2).map(|_| Host::start(ParameterServer::builder())).collect();
    let reader = Host::follow(&primaries[0].address, false);
    let on_readers = Client::reader(group([reader.address.clone(), primaries[1].address.clone()]));
    let client =
        Client::join(group(primaries.iter().map(|primary| primary.address.clone())), "a").unwrap();
    let version = client.create(TableSpec::dense("w", vec![0.0_f32], Sgd::new(1.0))).unwrap();
    on_readers.unwrap().read(Read::dense("w").at_least(version)).unwrap();
    assert!(reader.server.promote(true).unwrap_err().to_string().contains("lacks the key"));

    let remote = Remote::connect(&primaries[0].address).unwrap();
    let ask = |call| match replicate(&remote, call).unwrap() {
        Response::Shipped(shipment) => *shipment,
        other => panic!("{other:?}"),
    };
    let Shipment::Copy { number: copy, .. } = ask(Replicate::Copy { is_standby: false }) else {
        panic!()
    };
    let [open, secret] = [false, true].map(|with_key| Replicate::Manifest { copy, with_key });
    assert!(open.only_reads() && !secret.only_reads());
    let Shipment::Manifest(Some(text)) = ask(open) else { panic!() };
    assert!(text.split_whitespace().collect::<String>().contains(r#""key":[0,0,0,0]"#), "{text}");
}
