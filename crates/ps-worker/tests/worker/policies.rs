//! Which rows a table admits, evicts and expires early, and how it rounds them.

use std::sync::Arc;

use ps_coordinator::*;
use ps_worker::Client;

fn table(width: usize) -> TableSpec {
    TableSpec::rows("t", width, RowInit::Zeros, Sgd::new(1.0))
}

fn start(builder: ServerBuilder, table: TableSpec) -> Client {
    let client = Client::join(Arc::new(builder.shards(3).start().unwrap()), "a").unwrap();
    client.create(table).unwrap();
    client
}

/// Raises the one weight of each row by 1.
fn push(client: &Client, keys: impl IntoIterator<Item = u64>) {
    let keys: Vec<_> = keys.into_iter().collect();
    client.push_rows("t", keys.clone(), vec![-1.0_f32; keys.len()], Version::new(0)).unwrap();
}

fn stored(client: &Client, keys: impl IntoIterator<Item = u64>) -> usize {
    let found = client.lookup_rows("t", keys.into_iter().collect::<Vec<_>>()).unwrap().found;
    found.into_iter().filter(|&found| found).count()
}

fn stats(client: &Client) -> TableStats {
    client.stats().unwrap().tables.remove(0)
}

fn values(client: &Client, keys: &[u64]) -> Vec<f32> {
    client.pull_rows("t", keys).unwrap().values.into_vec().unwrap()
}

#[test]
fn a_row_is_stored_at_its_nth_push_and_pulls_and_repeats_do_not_count() {
    let client = start(ParameterServer::builder(), table(1).admit_after(3));
    for _ in 0..2 {
        push(&client, [7, 7, 7]);
        assert_eq!((values(&client, &[7]), stored(&client, [7])), (vec![0.0], 0));
    }
    push(&client, [7, 8]);
    assert_eq!((values(&client, &[7, 8]), stats(&client).admitted), (vec![1.0, 0.0], 1));
}

#[test]
fn keys_that_are_seen_once_are_not_admitted_and_old_counts_are_forgotten() {
    let client = start(ParameterServer::builder(), table(1).admit_after(2));
    let memory = client.stats().unwrap().memory_bytes;
    (0..50).for_each(|page| push(&client, 100_000 * page..100_000 * (page + 1)));
    assert!(stats(&client).rows < 10 && client.stats().unwrap().memory_bytes < memory + 1000);
    push(&client, (0..1000).chain(4_999_000..5_000_000));
    assert!(stored(&client, 0..1000) < 10 && stored(&client, 4_999_000..5_000_000) == 1000);
}

#[test]
fn lru_evicts_the_rows_that_were_pushed_longest_ago() {
    let client = start(ParameterServer::builder(), table(1).max_rows(3));
    for key in [1, 2, 3, 1] {
        push(&client, [key]);
    }
    values(&client, &[2]);
    push(&client, [4]);
    assert_eq!(values(&client, &[1, 2, 3, 4]), [2.0, 0.0, 1.0, 1.0]);
    push(&client, 10..20);
    assert_eq!((stats(&client).rows, stats(&client).evicted, stored(&client, 10..20)), (3, 11, 3));
}

#[test]
fn lfu_keeps_hot_rows_through_a_flood_and_lets_them_go_once_they_are_cold() {
    let client = start(ParameterServer::builder(), table(1).max_rows(20_000).evict(Eviction::Lfu));
    let flood = |pages: std::ops::Range<u64>| {
        pages.for_each(|page| push(&client, 10_000 * page..10_000 * (page + 1)));
    };
    (0..20).for_each(|_| push(&client, 0..5000));
    flood(1..41);
    assert_eq!((stored(&client, 0..5000), stats(&client).rows), (5000, 20_000));
    flood(41..150);
    assert_eq!(stored(&client, 0..5000), 0);
}

#[test]
fn a_full_server_without_a_folder_expires_the_oldest_rows_early() {
    let builder = ParameterServer::builder().limits(Limits::default().memory_bytes(1 << 20));
    let client = start(builder, table(1).expire_after(1000));
    (0..100).for_each(|page| push(&client, 1000 * page..1000 * (page + 1)));
    let TableStats { rows, expired_early, .. } = stats(&client);
    assert!(rows > 10_000 && rows + expired_early == 100_000, "{rows}");
    assert_eq!(stored(&client, 100_000 - rows..100_000) as u64, rows);
    assert!(client.stats().unwrap().memory_bytes <= 1 << 20);
}

#[test]
fn steps_below_the_precision_of_16_bits_add_up() {
    for dtype in [RowDType::BFloat16, RowDType::Float16] {
        let client = start(ParameterServer::builder(), table(4001).dtype(dtype));
        client.assign_rows("t", [0], vec![1.000_01_f32; 4001]).unwrap();
        assert_eq!(values(&client, &[0]), [1.0; 4001]);
        for _ in 0..1000 {
            client.push_rows("t", [0], vec![-1e-4_f32; 4001], Version::new(0)).unwrap();
        }
        let row = values(&client, &[0]);
        let mean = row.iter().map(|&weight| f64::from(weight)).sum::<f64>() / 4001.0;
        assert!((mean - 1.1).abs() < 0.002, "{dtype:?}: {mean}");
        assert!(row.iter().all(|&weight| f32::from(f16::from_f32(weight)) == weight));
    }
}

#[test]
fn a_float16_weight_that_would_overflow_stays_and_its_row_has_diverged() {
    let client = start(ParameterServer::builder(), table(2).dtype(RowDType::Float16));
    client.push_rows("t", [5], vec![-1e5_f32, -2.0], Version::new(0)).unwrap();
    assert_eq!(
        (values(&client, &[5]), client.diverged_rows("t").unwrap()),
        (vec![0.0, 2.0], vec![5])
    );
}

#[test]
fn options_that_mean_nothing_are_refused_by_name() {
    let client = start(ParameterServer::builder(), table(1));
    let change = Alteration::default();
    for (alteration, name) in [
        (change.admit_after(0), "admit_after"),
        (change.admit_after(256), "admit_after"),
        (change.max_rows(0), "max_rows"),
        (change.evict(Eviction::Lfu), "evict needs max_rows"),
    ] {
        assert!(client.alter("t", alteration).unwrap_err().to_string().contains(name));
    }
    let dense = TableSpec::dense("w", vec![0.0_f32], Sgd::new(1.0)).max_rows(5);
    assert!(client.create(dense).is_err() && client.create(table(1).max_rows(5)).is_err());
}

#[test]
fn after_a_change_to_lru_the_rows_that_were_hot_leave_before_the_newest() {
    let client = start(ParameterServer::builder(), table(1).max_rows(2).evict(Eviction::Lfu));
    (0..50).for_each(|_| push(&client, [1, 2]));
    client.alter("t", Alteration::default().evict(Eviction::Lru)).unwrap();
    push(&client, [3]);
    push(&client, [4]);
    assert_eq!(values(&client, &[1, 2, 3, 4]), [0.0, 0.0, 1.0, 1.0]);
}

#[test]
fn an_import_that_a_partition_cannot_hold_is_refused_and_changes_nothing() {
    let (client, folder) =
        (start(ParameterServer::builder(), table(1)), tempfile::tempdir().unwrap());
    push(&client, 0..20_000);
    client.export(&folder).unwrap();
    for (max_rows, rows) in [(20_000, 1), (21_000, 20_000)] {
        let other = start(ParameterServer::builder(), table(1).max_rows(max_rows));
        push(&other, [u64::MAX]);
        assert_eq!((other.import(&folder).is_ok(), stats(&other).rows), (rows > 1, rows));
    }
}

#[test]
fn rows_can_be_copied_and_deleted_in_the_order_of_their_scan() {
    let client = start(ParameterServer::builder(), table(1));
    client.create(TableSpec::rows("copy", 1, RowInit::Zeros, Sgd::new(1.0))).unwrap();
    push(&client, 0..100_000);
    for page in client.scan("t", 1000) {
        let Page { keys, values, .. } = page.unwrap();
        client.assign_rows("copy", keys.clone(), values).unwrap();
        client.delete_rows("t", keys).unwrap();
    }
    let rows: Vec<_> = client.stats().unwrap().tables.iter().map(|table| table.rows).collect();
    assert_eq!(rows, [0, 100_000]);
}
