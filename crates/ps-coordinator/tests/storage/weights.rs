//! Export and import of weights alone.

use std::fs;
use std::sync::Arc;

use ps_coordinator::*;
use ps_worker::Client;

use crate::history::{requests, send_all, view};
use crate::push_noise;

fn server(requests: &[Request]) -> (Arc<ParameterServer>, Client) {
    let server = Arc::new(ParameterServer::builder().start().unwrap());
    requests
        .iter()
        .filter(|request| !matches!(request, Request::Checkpoint))
        .for_each(|request| send_all(&server, std::slice::from_ref(request)));
    (server.clone(), Client::builder(server).guest("guest").unwrap())
}

#[test]
fn an_export_starts_another_server_from_the_same_weights() {
    let (folder, requests) = (tempfile::tempdir().unwrap(), requests(70_000));
    let ((trained, exporter), (fresh, importer)) = (server(&requests), server(&requests[..6]));
    exporter.export(folder.path().join("new")).unwrap();
    assert_eq!(importer.import(folder.path().join("new")).unwrap().len(), 5);
    let values = |server| {
        view(server).into_iter().map(|(values, _, found)| (values, found)).collect::<Vec<_>>()
    };
    assert_eq!(values(&fresh), values(&trained));
}

#[test]
fn rows_of_many_pages_and_other_float_types_come_through() {
    let (folder, [(_, from), (_, to)]) =
        (tempfile::tempdir().unwrap(), [(); 2].map(|()| server(&[])));
    let (keys, rows): (Vec<u64>, Vec<f32>) =
        ((0..100).map(|key| !key).collect(), (0..100 << 15).map(|value| value as f32).collect());
    for client in [&from, &to] {
        client
            .create(
                TableSpec::rows("rows", 1 << 15, RowInit::Zeros, Sgd::default()).expire_after(2),
            )
            .unwrap();
    }
    from.assign_rows("rows", keys.clone(), rows.clone()).unwrap();
    from.create(TableSpec::buffer("w", vec![f16::from_f32(1.5)])).unwrap();
    to.create(TableSpec::dense("w", vec![0.0_f64], Sgd::default())).unwrap();
    to.import(from.export(&folder).unwrap()).unwrap();
    assert!(to.pull_rows("rows", keys).unwrap().values.as_slice::<f32>().unwrap() == rows);
    assert_eq!(to.pull("w").unwrap().values, vec![1.5_f64].into());
}

#[test]
fn a_plain_matrix_fills_a_row_table_from_row_0() {
    let (folder, [(_, from), (_, to)]) =
        (tempfile::tempdir().unwrap(), [(); 2].map(|()| server(&[])));
    from.create(TableSpec::buffer(
        "items",
        Tensor::from(vec![1.0_f32, 2.0, 3.0, 4.0]).reshape([2, 2]).unwrap(),
    ))
    .unwrap();
    to.create(TableSpec::rows("items", 2, RowInit::Zeros, Sgd::default())).unwrap();
    to.import(from.export(&folder).unwrap()).unwrap();
    assert_eq!(
        to.pull_rows("items", [1, 2]).unwrap().values.as_slice::<f32>().unwrap(),
        [3.0, 4.0, 0.0, 0.0]
    );
}

#[test]
fn a_file_that_does_not_fit_imports_nothing() {
    let (folder, requests) = (tempfile::tempdir().unwrap(), requests(5));
    let path = server(&requests).1.export(&folder).unwrap();
    let whole = fs::read(&path).unwrap();
    let replaced = |from: &str, to: &str| {
        let start = whole.windows(from.len()).position(|text| text == from.as_bytes()).unwrap();
        [&whole[..start], to.as_bytes(), &whole[start + from.len()..]].concat()
    };
    let cases = [
        (whole[..whole.len() - 1].to_vec(), "not a whole safetensors file"),
        ([&whole[..whole.len() - 2], &bf16::NAN.to_le_bytes()].concat(), "NaN"),
        (replaced("\"mean\"", "\"moan\""), "no table takes its tensor \"moan\""),
        (replaced("\"F64\"", "\"I64\""), "is i64 [], and its table needs f64 []"),
        (replaced("rows.keys", "rows.ends"), "no table takes"),
    ];
    for (bytes, problem) in cases {
        let (server, client) = server(&requests[..6]);
        let before = view(&server);
        fs::write(&path, bytes).unwrap();
        let error = client.import(&path).unwrap_err().to_string();
        assert!(error.contains(problem) && view(&server) == before, "{error}");
    }
}

#[test]
fn exports_of_changes_apply_on_top_of_each_other() {
    let (folder, requests) = (tempfile::tempdir().unwrap(), requests(5));
    let ((_, from), (_, to)) = (server(&requests), server(&requests[..6]));
    let path = |name: &str| folder.path().join(name);
    let big = TableSpec::rows("big", 8, RowInit::Zeros, Sgd::new(1.0));
    let weights = |client: &Client| {
        let tables = client.weights(["big", "rows", "dense"]).unwrap().into_iter();
        tables.map(|table| (table.state.keys, table.weights)).collect::<Vec<_>>()
    };
    from.create(big.clone()).and_then(|_| to.create(big)).unwrap();
    push_noise(&from, "big", 8, (0..10_000).collect(), 0).unwrap();
    let full = from.export(path("run/0")).unwrap();

    push_noise(&from, "big", 8, (9950..10_050).collect(), 1).unwrap();
    from.delete_rows("big", [3, 4]).unwrap();
    let first = from.export_since(path("run/1"), &full).unwrap();
    assert!(fs::metadata(first).unwrap().len() < fs::metadata(full).unwrap().len() / 50);

    fs::rename(path("run"), path("moved")).unwrap();
    push_noise(&from, "big", 8, vec![3], 2).unwrap();
    from.delete_rows("big", [10_000]).unwrap();
    from.assign("dense", vec![7.0_f32; 5]).unwrap();
    from.export_since(path("moved/2"), path("moved/1")).unwrap();
    for name in ["1", "0", "2"] {
        let refusal = to.import(path("moved").join(name)).err().map(|error| error.to_string());
        assert_eq!(refusal.is_some_and(|refusal| refusal.contains("in order")), name != "0");
    }
    let set = ["0", "1", "2"].map(|name| to.import(path("moved").join(name)).unwrap().len());
    assert_eq!(set, [6, 2, 3]);
    assert!(weights(&to) == weights(&from));

    let refusal = |to: &str| from.export_since(path(to), path("moved/2")).unwrap_err().to_string();
    assert!(refusal("moved/1").contains("would replace"));
    from.export(path("moved/0")).unwrap();
    assert!(refusal("moved/3").contains("has been replaced"));
    fs::remove_dir_all(path("moved/0")).unwrap();
    assert!(refusal("moved/3").contains("is lost"));
}
