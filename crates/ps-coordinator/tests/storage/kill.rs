//! A real process under load is killed again and again. `PARAMSERVE_KILLS` sets how often.
//!
//! The child is this test's own program. Each of its workers raises row `(worker, n)` by 1 in its push
//! number `n`, and prints a line once that is answered.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use ps_coordinator::*;

use crate::{call, start};

const WORKERS: u64 = 4;
const DENSE_LEN: usize = 70_000;

fn worker(number: u64) -> Caller {
    Caller::member(number as usize, ClientId(number))
}

fn push(server: &ParameterServer, number: u64, sequence: u64) {
    let row = Gradients::rows([number << 32 | sequence], vec![-1.0_f32]);
    let dense = sequence.is_multiple_of(16).then(|| ("dense", vec![-1.0_f32; DENSE_LEN].into()));
    let updates = [("rows", row)].into_iter().chain(dense);
    let mut push = Push::new(
        Step(0),
        updates.map(|(table, values)| {
            GradientUpdate::new(number as usize, table, values, Step(0), Version::new(0))
        }),
    );
    push.id = Some(PushId { sequence, answered_below: sequence });
    call(server, &worker(number), Request::Push(push)).unwrap();
}

fn open(folder: &str, shards: usize) -> std::sync::Arc<ParameterServer> {
    let server = start(
        Storage::new(folder).journal(true).interval(Duration::from_millis(15)).keep(2),
        shards,
    )
    .unwrap();
    server.create(TableSpec::rows("rows", 1, RowInit::Zeros, Sgd::new(1.0))).unwrap();
    server.create(TableSpec::dense("dense", vec![0.0_f32; DENSE_LEN], Sgd::new(1.0))).unwrap();
    for number in 0..WORKERS {
        call(&server, &worker(number), Request::Join { next_sequence: 0 }).unwrap();
    }
    server
}

/// Fails unless each worker's first `answered` pushes are there once, and at most one more.
fn check(server: &ParameterServer, answered: &[u64]) {
    let rows = (0..).zip(answered).map(|(number, count)| {
        Read::rows(
            "rows",
            (0..count + 3).map(|sequence| number << 32 | sequence).collect::<Vec<u64>>(),
        )
    });
    let pull = Request::Pull(Pull::new(rows.chain([Read::dense("dense")])));
    let Ok(Response::Pulled(Pulled { mut weights, .. })) =
        call(server, &Caller::guest("check"), pull)
    else {
        panic!("cannot pull")
    };
    let (dense, mut dense_pushes) = (weights.pop().unwrap().values, 0);
    for (rows, &count) in weights.iter().zip(answered) {
        let rows: &[f32] = rows.values.as_slice().unwrap();
        let applied = rows.iter().take_while(|&&row| row == 1.0).count();
        assert!(
            (count..=count + 1).contains(&(applied as u64))
                && rows[applied..].iter().all(|&row| row == 0.0)
        );
        dense_pushes += applied.div_ceil(16);
    }
    assert!(dense.as_slice::<f32>().unwrap().iter().all(|&value| value == dense_pushes as f32));
}

/// Recovers, checks, and goes on from each worker's unanswered push until it is killed.
fn child(orders: &str) {
    let (counts, folder) = orders.split_once(' ').unwrap();
    let answered: Vec<u64> = counts.split(',').map(|count| count.parse().unwrap()).collect();
    println!("\nrecovering");
    let server = open(folder, 1 + answered[0] as usize % 3);
    check(&server, &answered);
    println!("recovered {}", server.recovery().unwrap().warnings.len());
    thread::scope(|scope| {
        for (number, &first) in (0..).zip(&answered) {
            let server = &server;
            scope.spawn(move || {
                for sequence in first..first + 100_000 {
                    push(server, number, sequence);
                    println!("answered {number}");
                }
            });
        }
    });
}

#[test]
fn every_acknowledged_push_survives_sigkill_exactly_once() {
    if let Ok(orders) = env::var("PARAMSERVE_KILL_CHILD") {
        return child(&orders);
    }
    let (folder, mut answered) = (tempfile::tempdir().unwrap(), [0_u64; WORKERS as usize]);
    let (folder, mut in_recovery, mut in_checkpoint) = (folder.path().to_str().unwrap(), 0, 0);
    let kills = env::var("PARAMSERVE_KILLS").map_or(20, |kills| kills.parse().unwrap());
    for kill in 0..kills {
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["--nocapture", "every_acknowledged_push_survives_sigkill"])
            .env(
                "PARAMSERVE_KILL_CHILD",
                format!("{} {folder}", answered.map(|count| count.to_string()).join(",")),
            )
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let (after, most_microseconds) =
            if kill % 4 == 3 { ("recovering", 8000) } else { ("recovered", 60_000) };
        let has_started = lines.any(|line| line.starts_with(after));
        thread::sleep(Duration::from_micros(seed::derive(1, kill) % most_microseconds));
        child.kill().unwrap();
        let (lines, output) = (lines.collect::<Vec<_>>(), child.wait_with_output().unwrap());
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(
            has_started && errors.lines().all(|line| line.contains("never finished")),
            "kill {kill}: {errors}"
        );

        for number in
            lines.iter().filter_map(|line| line.strip_prefix("answered ")?.parse::<usize>().ok())
        {
            answered[number] += 1;
        }
        in_recovery += u64::from(after == "recovering" && lines.is_empty());
        in_checkpoint += u64::from(
            std::fs::read_dir(folder)
                .unwrap()
                .any(|entry| entry.unwrap().path().extension().is_some()),
        );
    }
    let server = open(folder, 2);
    check(&server, &answered);
    (0..).zip(answered).for_each(|(number, sequence)| push(&server, number, sequence));
    assert_eq!(
        server.stats().unwrap().tables[0].version.count(),
        answered.iter().sum::<u64>() + WORKERS
    );
    assert!(kills < 200 || (in_recovery > 0 && in_checkpoint > 0));
    println!(
        "{kills} kills, {in_recovery} in recovery, {in_checkpoint} with a checkpoint unfinished; answered {answered:?}"
    );
}
