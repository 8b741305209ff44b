//! One short history that uses every kind of table and of change, as requests that can be resent.

use ps_coordinator::*;

use crate::call;

pub(crate) const KEYS: [u64; 8] = [0, 1, 2, 3, 4, 5, 6, u64::MAX];

const WIDE: usize = 8192;
const WIDE_ROWS: u64 = 20;

pub(crate) fn member() -> Caller {
    Caller::member("a", ClientId(7))
}

pub(crate) fn noise(seed: u64, len: usize) -> Vec<f32> {
    (0..len as u64).map(|index| (seed::derive(seed, index) % 2001) as f32 / 1000.0 - 1.0).collect()
}

/// `dense_len` may be large enough to span shards.
pub(crate) fn requests(dense_len: usize) -> Vec<Request> {
    let tables = [
        TableSpec::dense("dense", noise(0, dense_len), Adam::new(0.1)),
        TableSpec::dense(
            "scalar",
            Tensor::from(vec![1.0_f64]).reshape([]).unwrap(),
            Sgd::new(0.1).momentum(0.9),
        ),
        TableSpec::rows("rows", 2, RowInit::Normal { deviation: 0.1, seed: 5 }, Adagrad::new(0.1))
            .expire_after(4),
        TableSpec::buffer("counter", vec![0_i64]),
        TableSpec::buffer("mean", vec![bf16::ZERO; 3]),
    ];
    let id = |sequence| Some(PushId { sequence, answered_below: 0 });
    let push = |sequence: u64| {
        let gradients: [(_, Gradients); 5] = [
            ("dense", noise(sequence + 1, dense_len).into()),
            ("scalar", vec![0.5_f64].into()),
            ("rows", Gradients::rows([sequence % 7, u64::MAX, sequence % 7], noise(sequence, 6))),
            ("counter", vec![sequence.cast_signed()].into()),
            ("mean", vec![bf16::from_f32(sequence as f32); 3].into()),
        ];
        let mut updates = gradients.map(|(table, values)| {
            GradientUpdate::new("a", table, values, Step(0), Version::new(0))
        });
        updates[0].rates.learning_rate = Some(0.3 / (1.0 + sequence as f64));
        let mut push = Push::new(Step(0), updates).max_norm(1.0);
        push.id = id(sequence);
        Request::Push(push)
    };
    let edit = |sequence, mut edit: Edit| {
        edit.id = id(sequence);
        Request::Edit(edit)
    };
    let mut requests = vec![Request::Join { next_sequence: 0 }];
    requests.extend(tables.map(Request::CreateTable));
    requests.extend([
        push(0),
        push(1),
        Request::Checkpoint,
        edit(2, Edit::clear("rows")),
        push(3),
        push(4),
        Request::Checkpoint,
    ]);
    requests.extend([
        edit(5, Edit::assign_rows("rows", [1, 2], noise(9, 4))),
        push(6),
        Request::Checkpoint,
    ]);
    requests.extend([
        edit(7, Edit::delete_rows("rows", [2])),
        edit(8, Edit::assign("scalar", vec![3.0_f64])),
        push(9),
        push(10),
    ]);
    requests
}

/// A history whose table is large enough for incremental checkpoints, and that takes enough of them for a compaction.
pub(crate) fn requests_for_a_chain() -> Vec<Request> {
    let id = |sequence| Some(PushId { sequence, answered_below: 0 });
    let push = |sequence, keys: Vec<u64>| {
        let rows = Gradients::rows(keys.clone(), noise(sequence, keys.len() * WIDE));
        let update = GradientUpdate::new("a", "wide", rows, Step(0), Version::new(0));
        let mut push = Push::new(Step(0), [update]);
        push.id = id(sequence);
        Request::Push(push)
    };
    let table = TableSpec::rows("wide", WIDE, RowInit::Zeros, Adagrad::new(0.1)).max_rows(18);
    let mut requests = vec![Request::Join { next_sequence: 0 }, Request::CreateTable(table)];
    requests.push(push(0, (0..18).collect()));
    for sequence in 1..12 {
        requests.extend([Request::Checkpoint, push(sequence, vec![sequence * 7 % WIDE_ROWS])]);
    }
    requests
}

/// All that a reader can see of each table that exists: the values, the version and the stored rows.
pub(crate) type View = Vec<(Tensor, u64, Vec<bool>)>;

pub(crate) fn view(server: &ParameterServer) -> View {
    let reads = server.stats().unwrap().tables.into_iter().map(|table| match table.layout {
        Layout::Rows { width: WIDE } => {
            Read::lookup(table.name, (0..WIDE_ROWS).collect::<Vec<_>>())
        }
        Layout::Rows { .. } => Read::lookup(table.name, KEYS),
        _ => Read::dense(table.name),
    });
    let Ok(Response::Pulled(pulled)) =
        call(server, &Caller::guest("reader"), Request::Pull(Pull::new(reads)))
    else {
        panic!("cannot pull")
    };
    pulled
        .weights
        .into_iter()
        .map(|weights| (weights.values, weights.version.count(), weights.found))
        .collect()
}

/// What a server with no storage shows before each request, and after the last.
pub(crate) fn views(requests: &[Request]) -> Vec<View> {
    let server = ParameterServer::builder().start().unwrap();
    let after = |request: &Request| {
        assert!(
            call(&server, &member(), request.clone()).is_ok()
                || matches!(request, Request::Checkpoint)
        );
        view(&server)
    };
    [View::new()].into_iter().chain(requests.iter().map(after)).collect()
}

pub(crate) fn send_all(server: &ParameterServer, requests: &[Request]) {
    for request in requests {
        call(server, &member(), request.clone()).unwrap();
    }
}
