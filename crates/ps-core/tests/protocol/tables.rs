//! Creating, reading and updating tables, and everything that validation refuses.

use ps_core::*;

use crate::rig::{Rig, update};

fn with_rows(init: RowInit) -> Rig {
    let mut rig = Rig::new(Consistency::Async, &[]);
    rig.create(TableSpec::rows("rows", 2, init, Sgd::new(1.0)));
    rig
}

#[test]
fn a_bad_update_is_a_typed_error_that_leaves_even_the_good_one_unapplied() {
    let mut rig = with_rows(RowInit::Zeros);
    let matrix = |shape| Tensor::zeros(DType::F32, &[6]).reshape(shape).unwrap();
    rig.create(TableSpec::dense("m", matrix([2, 3]), Sgd::new(1.0)));
    let with_value = |value: f32| update("m", vec![0.0, 0.0, 0.0, 0.0, value, 0.0]);
    let from = |version| {
        let mut update = with_value(0.0);
        update.version = version;
        update
    };
    macro_rules! refused {
        ($($update:expr => $error:ident,)+) => {$(
            let error = rig.push_as_guest([update("w", vec![1.0_f32]), $update]).unwrap_err();
            assert!(matches!(error, Error::$error { .. }), "{error:?}");
        )+};
    }
    refused! {
        update("m", vec![0.0_f32; 5]) => WrongLength,
        update("m", vec![0.0_f32; 7]) => WrongLength,
        update("m", matrix([3, 2])) => WrongShape,
        update("m", vec![0.0_f64; 6]) => WrongDType,
        with_value(f32::NAN) => BadValue,
        with_value(f32::NEG_INFINITY) => BadValue,
        with_value(2e19) => BadValue,
        update("nothing", vec![0.0_f32]) => UnknownTable,
        from(Version::new(1)) => FutureVersion,
        from(Version::in_epoch(Epoch(8), 0)) => ForeignVersion,
        update("w", vec![1.0_f32]) => Invalid,
        GradientUpdate::new("another", "m", matrix([2, 3]), Step(0), Version::new(0)) => Invalid,
        update("m", Gradients::rows([1], vec![0.0_f32; 6])) => WrongKind,
        update("rows", vec![0.0_f32; 2]) => WrongKind,
        update("rows", Gradients::rows([1, 2], vec![0.0_f32; 3])) => WrongLength,
        update("rows", Gradients::rows([1], vec![0.0, f32::NAN])) => BadValue,
        update("rows", Gradients::rows([1, 1], vec![1.5e19_f32; 4])) => BadValue,
    }
    let stats = rig.stats();
    assert_eq!((rig.weight(), stats.version, stats.tables[1].rows), ((0.0, 0), 0, 0));
}

#[test]
fn a_refusal_names_the_table_the_worker_and_the_place() {
    let error = with_rows(RowInit::Zeros)
        .push_as_guest([update("rows", Gradients::rows([4, 9], vec![0.0, 0.0, 0.0, f32::NAN]))]);
    assert!(
        error
            .unwrap_err()
            .to_string()
            .starts_with(r#"table "rows": worker "guest" sent NaN at key 9,"#)
    );
}

#[test]
fn rows_with_the_same_key_are_summed_before_the_optimizer_sees_them() {
    let mut rig = Rig::new(Consistency::Async, &[]);
    rig.create(TableSpec::rows("rows", 1, RowInit::Zeros, Adagrad::new(1.0)));
    let keys = [u64::MAX, 0, u64::MAX, u64::MAX];
    rig.push_as_guest([update("rows", Gradients::rows(keys, vec![1.0_f32, -2.0, 1.0, 1.0]))])
        .unwrap();
    rig.push_as_guest([update("rows", Gradients::rows([u64::MAX], vec![4.0_f32]))]).unwrap();
    assert_eq!(rig.values(Read::rows("rows", keys)), [-1.8, 1.0, -1.8, -1.8]);
}

#[test]
fn a_pull_stores_no_row_and_a_push_starts_from_what_it_showed() {
    let mut rig = with_rows(RowInit::Uniform { bound: 0.5, seed: 1 });
    let first = rig.values(Read::rows("rows", [5, 6]));
    assert_eq!(rig.stats().tables[1].rows, 0);
    rig.push_as_guest([update("rows", Gradients::rows([6], vec![1.0_f32, 1.0]))]).unwrap();
    assert_eq!(
        rig.values(Read::rows("rows", [5, 6])),
        [first[0], first[1], first[2] - 1.0, first[3] - 1.0]
    );
    assert_eq!(rig.stats().tables[1].rows, 1);
}

#[test]
fn first_rows_have_the_spread_that_was_asked_for() {
    let cases = [
        (RowInit::Normal { deviation: 2.0, seed: 1 }, 4.0),
        (RowInit::Uniform { bound: 3.0, seed: 1 }, 3.0),
    ];
    for (init, variance) in cases {
        let values = with_rows(init).values(Read::rows("rows", (0..20_000).collect::<Vec<_>>()));
        let moment =
            |power| values.iter().map(|value| value.powi(power)).sum::<f32>() / values.len() as f32;
        assert!(moment(1).abs() < 0.05 && (moment(2) - variance).abs() < 0.1, "{init:?}");
    }
}

#[test]
fn creating_a_table_again_attaches_to_it_or_conflicts() {
    let mut rig = Rig::new(Consistency::Async, &[]);
    rig.push_as_guest([update("w", vec![1.0_f32])]).unwrap();
    let again =
        rig.guest(Request::CreateTable(TableSpec::dense("w", vec![7.0_f32], Sgd::new(0.1))));
    assert!(matches!(again, Ok(Response::Version(version)) if version.count() == 1));
    for other in [
        TableSpec::dense("w", vec![0.0_f32; 2], Sgd::default()),
        TableSpec::dense("w", vec![0.0_f64], Sgd::default()),
        TableSpec::dense("w", vec![0.0_f32], Adam::default()),
        TableSpec::rows("w", 1, RowInit::Zeros, Sgd::default()),
    ] {
        assert!(matches!(rig.guest(Request::CreateTable(other)), Err(Error::TableConflict { .. })));
    }
    assert_eq!(rig.weight(), (-1.0, 1));
}

#[test]
fn empty_and_zero_dimensional_tables_keep_their_shape() {
    let mut rig = with_rows(RowInit::Zeros);
    for (name, shape) in [("empty", &[0, 3][..]), ("scalar", &[])] {
        let zeros = Tensor::zeros(DType::F64, shape);
        rig.create(TableSpec::dense(name, zeros.clone(), Adam::default()));
        rig.push_as_guest([update(name, zeros.clone())]).unwrap();
        assert_eq!(rig.read(Read::dense(name)).unwrap().values, zeros);
    }
    assert_eq!(rig.read(Read::rows("rows", [])).unwrap().values.shape(), [0, 2]);
}

#[test]
fn a_weight_that_would_overflow_is_kept_and_reported() {
    let mut rig = Rig::new(Consistency::Async, &[]);
    rig.create(TableSpec::dense("hot", vec![1.0_f32, 1.0], Sgd::new(1e30)));
    rig.push_as_guest([update("hot", vec![1e19_f32, 0.0])]).unwrap();
    assert!(rig.read(Read::dense("hot")).unwrap().diverged);
    assert_eq!(
        (rig.values(Read::dense("hot")), rig.stats().tables[1].diverged),
        (vec![1.0, 1.0], 1)
    );

    rig.guest(Request::Edit(Edit::assign("hot", vec![0.0_f32; 2]))).unwrap();
    assert!(!rig.read(Read::dense("hot")).unwrap().diverged);
}

#[test]
fn an_oversized_read_is_refused_before_it_is_allocated() {
    let mut rig = Rig::new(Consistency::Async, &[]);
    rig.create(TableSpec::rows("wide", limits::MAX_ROW_WIDTH, RowInit::Zeros, Sgd::default()));
    assert!(matches!(
        rig.read(Read::rows("wide", vec![0; 1 << 20])),
        Err(Error::LimitExceeded { .. })
    ));
}
