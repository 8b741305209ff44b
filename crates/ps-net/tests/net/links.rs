//! Links that break, and servers that go and come back.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use ps_coordinator::{ParameterServer, Storage};
use ps_net::{Remote, Service};
use ps_worker::{Client, Consistency, Error, Push, Router, Sgd, TableSpec, Version, seed};

use crate::link::{Condition, Link};
use crate::{front, listen, weight};

/// Forwards to `address`, and cuts each direction of each connection after a seeded number of bytes.
/// Returns its own address, and how many connections it has had.
fn unreliable_proxy(address: String) -> (String, Arc<AtomicU64>) {
    let (listener, connections) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicU64::new(0)));
    let result = (listener.local_addr().unwrap().to_string(), connections.clone());
    thread::spawn(move || {
        for near in listener.incoming().take(2000).map(Result::unwrap) {
            let (Ok(far), number) =
                (TcpStream::connect(&address), connections.fetch_add(1, Relaxed))
            else {
                return;
            };
            for (direction, (from, to)) in (0..).zip([(&near, &far), (&far, &near)]) {
                let [mut from, mut to] = [from, to].map(|stream| stream.try_clone().unwrap());
                let _ = to.set_nodelay(true);
                thread::spawn(move || {
                    let mut limited =
                        (&mut from).take(2000 + seed::derive(number, direction) % 3000);
                    let _ = (
                        std::io::copy(&mut limited, &mut to),
                        to.flush(),
                        to.shutdown(Shutdown::Both),
                        from.shutdown(Shutdown::Both),
                    );
                });
            }
        }
    });
    result
}

#[test]
fn each_push_is_applied_once_however_often_the_link_is_cut() {
    let (server, builder) = front(ParameterServer::builder());
    let (_service, address) = listen(builder);
    let (proxy, connections) = unreliable_proxy(address);
    let client = Client::join(Remote::connect(proxy).unwrap(), "a").unwrap();
    for _ in 0..100 {
        let push = || {
            client.start_push(Push::new(
                ps_worker::Step(0),
                [ps_worker::GradientUpdate::new(
                    "a",
                    "w",
                    vec![1.0_f32],
                    ps_worker::Step(0),
                    Version::new(0),
                )],
            ))
        };
        for ticket in [push(), push(), push()] {
            ticket.wait().unwrap();
        }
    }
    assert_eq!((weight(&client), server.stats().unwrap().gradients_applied), (-300.0, 300));
    assert!(connections.load(Relaxed) > 5);
}

#[test]
fn a_client_goes_on_through_a_restart_and_knows_of_it() {
    let folder = tempfile::tempdir().unwrap();
    let start = || front(ParameterServer::builder().storage(Storage::new(&folder))).1;
    let (service, address) = listen(start());
    let remote = Arc::new(Remote::connect(&address).unwrap());
    let client = Client::join(remote.clone(), "a").unwrap();
    let version = client.push("w", vec![1.0_f32], Version::new(0)).unwrap();
    drop(service);

    let waiting =
        client.start_push(Push::new(client.step(), [client.update("w", vec![1.0_f32], version)]));
    let _service = start().listen(&address).unwrap();
    waiting.wait().unwrap();
    assert_eq!((weight(&client), remote.server_restarts()), (-2.0, 1));
}

#[test]
fn each_client_of_a_server_that_has_lost_state_fails_until_it_rejoins() {
    let (service, address) = listen(front(ParameterServer::builder()).1);
    let remote = Arc::new(Remote::connect(&address).unwrap());
    let (member, reader) =
        (Client::join(remote.clone(), "a").unwrap(), Client::reader(remote.clone()).unwrap());
    member.push("w", vec![1.0_f32], Version::new(0)).unwrap();
    drop(service);
    let _service = front(ParameterServer::builder()).1.listen(&address).unwrap();

    for client in [&member, &reader] {
        for _ in 0..2 {
            assert_eq!(
                client.pull("w").unwrap_err(),
                Error::StateLost { address: address.clone() }
            );
        }
        client.rejoin().unwrap();
        assert_eq!(weight(client), 0.0);
    }
    assert_eq!(weight(&Client::reader(remote).unwrap()), 0.0);
}

#[test]
fn a_transfer_that_outlasts_the_lease_and_the_wait_for_a_sign_of_life_finishes() {
    // At 500 KB a second it takes over 6 s, all of which the system's buffers may hold.
    let values = || vec![1.0_f32; 800_000];
    let (server, builder) = front(ParameterServer::builder().lease(Duration::from_secs(2)));
    server.create(TableSpec::dense("large", values(), Sgd::new(1.0))).unwrap();
    let (service, link) = (listen(builder).0, Link::start());
    link.lead_to(Some(service.address()));
    let [pusher, puller] = ["a", "b"].map(|name| {
        Client::join(Remote::connect(link.address.to_string()).unwrap(), name).unwrap()
    });
    link.set([Condition::Throttled; 2]);
    thread::scope(|scope| {
        scope.spawn(|| puller.pull("large").unwrap());
        pusher.push("large", values(), Version::new(0)).unwrap();
    });
    puller.push("w", vec![1.0_f32], Version::new(0)).unwrap();
}

#[test]
fn without_a_server_calls_end_and_name_it() {
    let (service, address) = listen(front(ParameterServer::builder()).1);
    let client = Client::builder(Remote::connect(&address).unwrap())
        .timeout(Duration::from_millis(200))
        .join("a")
        .unwrap();
    drop(service);
    assert!(client.pull("w").unwrap_err().to_string().contains(&address));
    assert!(matches!(
        client.push("w", vec![1.0_f32], Version::new(0)),
        Err(Error::Unreachable { .. })
    ));
    assert!(matches!(Remote::connect(&address), Err(Error::Unreachable { .. })));
    assert!(Remote::connect("localhost").unwrap_err().to_string().contains("HOST:PORT"));
}

#[test]
fn host_names_ipv4_and_ipv6_all_work() {
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    for host in ["localhost", "127.0.0.1", "[::1]"].into_iter().take(2 + usize::from(has_ipv6)) {
        let service = front(ParameterServer::builder()).1.listen(format!("{host}:0")).unwrap();
        assert_eq!(
            weight(
                &Client::reader(
                    Remote::connect(format!("{host}:{}", service.address().port())).unwrap()
                )
                .unwrap()
            ),
            0.0
        );
    }
}

#[test]
fn a_held_push_does_not_keep_a_server_running_once_its_service_is_gone() {
    let (server, builder) = front(ParameterServer::builder().consistency(Consistency::sync(2)));
    let (service, address) = listen(builder);
    let client = Client::join(Remote::connect(address).unwrap(), "a").unwrap();
    let _held = client.start_push(Push::new(client.step(), []));
    client.stats().unwrap();
    drop(service);
    assert_eq!(Arc::strong_count(&server), 1);
}

#[test]
fn once_one_of_several_servers_has_lost_state_the_others_take_nothing_either() {
    let start = || Service::builder(ParameterServer::builder().start().unwrap());
    let [(_kept, first), (lost, second)] = [listen(start()), listen(start())];
    let remotes = [&first, &second].map(|address| Remote::connect(address).unwrap());
    let client = Client::join(Router::new(remotes).unwrap(), "a").unwrap();
    client.create(TableSpec::dense("w", vec![0.0_f32; 1 << 16], Sgd::new(1.0))).unwrap();
    drop(lost);
    let _empty = start().listen(&second).unwrap();

    assert!(matches!(client.pull("w"), Err(Error::StateLost { .. })));
    assert!(matches!(
        client.push("w", vec![1.0_f32; 1 << 16], Version::new(0)),
        Err(Error::StateLost { .. })
    ));
    let stats = Client::reader(Remote::connect(&first).unwrap()).unwrap().stats().unwrap();
    assert_eq!(stats.tables[0].version.count(), 0);
}
