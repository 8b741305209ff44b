//! Readers, and the calls that treat a table as a store.

use std::sync::Arc;

use ps_coordinator::ParameterServer;
use ps_worker::*;

#[test]
fn a_reader_sees_everything_changes_nothing_and_holds_up_nobody() {
    let server =
        Arc::new(ParameterServer::builder().consistency(Consistency::sync(1)).start().unwrap());
    let (reader, writer) =
        (Client::reader(server.clone()).unwrap(), Client::join(server, "a").unwrap());
    writer.create(TableSpec::rows("rows", 1, RowInit::Zeros, Sgd::new(1.0))).unwrap();
    let version = writer.assign_rows("rows", [1, 2, 3], vec![1.0_f32, 2.0, 3.0]).unwrap();
    writer.push_rows("rows", [4], vec![-4.0_f32], version).unwrap();
    let version = writer.delete_rows("rows", [2]).unwrap();

    let looked_up = reader.lookup_rows("rows", [4, 2]).unwrap();
    assert_eq!(
        (looked_up.values.as_slice().unwrap(), looked_up.version),
        (&[4.0_f32, 0.0][..], version.clone())
    );
    assert_eq!(looked_up.found, [true, false]);
    let mut keys: Vec<_> = reader.scan("rows", 1).flat_map(|page| page.unwrap().keys).collect();
    keys.sort_unstable();
    assert_eq!(keys, [1, 3, 4]);
    assert!(matches!(
        reader.scan("nothing", 1).collect::<Vec<_>>()[..],
        [Err(Error::UnknownTable { .. })]
    ));

    assert_eq!(reader.push_rows("rows", [4], vec![1.0_f32], version), Err(Error::ReadOnly));
    assert_eq!(reader.delete_rows("rows", [4]), Err(Error::ReadOnly));
    assert_eq!(reader.stats().unwrap().workers.len(), 1);
}

#[test]
fn a_guest_sets_up_and_clears_tables_without_counting_as_a_worker() {
    let server =
        Arc::new(ParameterServer::builder().consistency(Consistency::sync(2)).start().unwrap());
    let guest = Client::builder(server).guest("setup").unwrap();
    guest.create(TableSpec::rows("rows", 1, RowInit::Zeros, Sgd::new(1.0))).unwrap();
    guest.assign_rows("rows", [7], vec![1.0_f32]).unwrap();
    assert_eq!(guest.lookup_rows("rows", [7]).unwrap().found, [true]);
    guest.clear("rows").unwrap();
    assert_eq!(guest.lookup_rows("rows", [7]).unwrap().found, [false]);
    assert_eq!(guest.stats().unwrap().waiting_for.unwrap().unjoined, 2);
}
