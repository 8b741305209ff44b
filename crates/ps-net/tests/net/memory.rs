//! Requests under a server's memory limit.

use std::thread;

use futures_util::{StreamExt, stream};
use ps_coordinator::ParameterServer;
use ps_net::proto::parameter_server_client::ParameterServerClient;
use ps_net::proto::{self, ClientFrame};
use ps_net::{Remote, Service};
use ps_worker::{Adam, Client, Error, Limits, RowInit, Sgd, TableSpec, Version};

use crate::{front, listen};

const MIB: usize = 1 << 20;
/// The floats of a row that takes 1 KiB.
const WIDTH: usize = 256;

/// A server of 64 MiB, whose requests may thus take 32 more, and a member of it.
fn limited() -> (Service, String, Client) {
    let (server, builder) =
        front(ParameterServer::builder().limits(Limits::default().memory_bytes(64 << 20)));
    server.create(TableSpec::rows("rows", WIDTH, RowInit::Zeros, Sgd::new(1.0))).unwrap();
    let (service, address) = listen(builder);
    let client =
        Client::join(Remote::builder(&address).shared_memory(false).connect().unwrap(), "a")
            .unwrap();
    (service, address, client)
}

fn push(client: &Client, mib: usize) -> ps_worker::Result<Version> {
    let keys: Vec<_> = (0..(mib << 10) as u64).collect();
    client.push_rows("rows", keys, vec![1.0_f32; mib * MIB / 4], Version::new(0))
}

#[test]
fn a_request_that_cannot_fit_is_refused_and_a_full_server_can_be_read_and_emptied() {
    let (_service, _, client) = limited();
    for refused in
        [client.pull_rows("rows", vec![0; 100 << 10]).map(drop), push(&client, 40).map(drop)]
    {
        assert!(matches!(refused, Err(Error::OutOfMemory { .. })), "{refused:?}");
    }
    assert_eq!(client.stats().unwrap().tables[1].version.count(), 0);

    let fill = |page: u64| {
        client.assign_rows(
            "rows",
            (page << 8..(page + 1) << 8).collect::<Vec<_>>(),
            vec![1.0_f32; WIDTH << 8],
        )
    };
    assert!(matches!((0..1000).find_map(|page| fill(page).err()), Some(Error::OutOfMemory { .. })));
    let stats = client.stats().unwrap();
    assert!((63 << 20..=64 << 20).contains(&stats.memory_bytes));
    assert_eq!(
        client.scan("rows", 4096).map(|page| page.unwrap().keys.len() as u64).sum::<u64>(),
        stats.tables[1].rows
    );
    client.clear("rows").unwrap();
    push(&client, 10).unwrap();
}

#[test]
fn requests_that_fit_only_one_after_another_take_turns() {
    let (_service, address, _) = limited();
    thread::scope(|scope| {
        for name in 0..8_usize {
            let client = Client::join(
                Remote::builder(&address).shared_memory(false).connect().unwrap(),
                name,
            )
            .unwrap();
            scope.spawn(move || {
                for _ in 0..3 {
                    push(&client, 10).unwrap();
                    client.pull_rows("rows", vec![0; 30 << 10]).unwrap();
                }
            });
        }
    });
}

#[test]
fn stalled_uploads_give_their_room_to_others() {
    let (_service, address, client) = limited();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let stall = async || {
        let arrays = vec![proto::Array { dtype: 0, shape: vec![20 * MIB as u64] }];
        let call = Some(proto::Call { arrays, ..proto::Call::default() });
        // It trickles enough for its stream to stay open.
        let trickle =
            stream::repeat(ClientFrame { data: vec![0; 1024].into(), ..ClientFrame::default() })
                .then(|frame| async {
                    tokio::time::sleep(std::time::Duration::from_millis(250)).await;
                    frame
                });
        let frames = stream::iter([ClientFrame { call, ..ClientFrame::default() }]).chain(trickle);
        ParameterServerClient::connect(format!("http://{address}"))
            .await
            .unwrap()
            .exchange(frames)
            .await
            .unwrap()
    };
    let _stalled = [runtime.block_on(stall()), runtime.block_on(stall())];
    for _ in 0..3 {
        push(&client, 10).unwrap();
        client.pull_rows("rows", vec![0; 30 << 10]).unwrap();
    }
}

#[test]
fn a_table_that_fills_the_server_can_be_attached_to_again() {
    let (_service, _, client) = limited();
    let table = || TableSpec::dense("large", vec![0.0_f32; 5 * MIB], Adam::default());
    assert_eq!(client.create(table()).unwrap(), client.create(table()).unwrap());
}
