//! `serve` under the limits and the accidents of a real machine.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use ps_net::Remote;
use ps_worker::{Adagrad, Client, Error, RowInit, Sgd, TableSpec, Version};

use crate::serve::Server;
use crate::{Desk, signal};

/// A server that a shell starts after running `setup`.
fn start_after(desk: &Desk, setup: &str, flags: &str) -> Server {
    let script = format!("{setup}; exec \"$0\" serve --listen 127.0.0.1:0 {flags}");
    Server::spawn(
        Command::new("sh")
            .args(["-c", &script, env!("CARGO_BIN_EXE_paramserve")])
            .current_dir(desk.0.path()),
    )
}

/// A member, once the server has a table "w" of so many weights.
fn join(server: &Server, name: &str, len: usize) -> Client {
    let client = Client::join(Remote::connect(&server.1).unwrap(), name).unwrap();
    client.create(TableSpec::dense("w", vec![0.0_f32; len], Sgd::new(1.0))).unwrap();
    client
}

fn push(client: &Client, len: usize) -> ps_worker::Result<u64> {
    Ok(client.push("w", vec![1.0_f32; len], Version::new(0))?.count())
}

#[test]
fn a_folder_has_a_journal_unless_the_last_word_is_against_it_and_a_loss_is_never_silent() {
    for (flags, has_journal) in [
        ("", true),
        ("--no-journal --journal", true),
        ("--config off.toml --journal", true),
        ("--journal --no-journal", false),
        ("--config off.toml", false),
    ] {
        let desk = Desk::new();
        fs::write(desk.0.path().join("off.toml"), "journal = false").unwrap();
        let server = Server::start(&desk, &format!("--dir store {flags}"));
        let (client, address) = (join(&server, "a", 1), server.1.clone());
        client.checkpoint().unwrap();
        push(&client, 1).unwrap();
        drop(server);
        let _server = Server::start(&desk, &format!("--dir store {flags} --listen {address}"));
        if has_journal {
            assert_eq!(push(&client, 1), Ok(2), "{flags}");
        } else {
            assert_eq!(push(&client, 1), Err(Error::StateLost { address }), "{flags}");
            client.rejoin().unwrap();
            assert_eq!(push(&client, 1), Ok(1));
        }
    }
}

#[test]
fn a_failed_journal_ends_the_process_with_a_failing_status() {
    let desk = Desk::new();
    let mut server = start_after(&desk, "trap '' XFSZ; ulimit -f 2000", "--dir store");
    let client = join(&server, "a", 50_000);
    let acknowledged = (0..100).map_while(|_| push(&client, 50_000).ok()).last().unwrap();
    assert_eq!(server.0.wait().unwrap().code(), Some(1));
    assert_eq!(
        push(&join(&Server::start(&desk, "--dir store"), "b", 50_000), 50_000),
        Ok(acknowledged + 1)
    );
}

#[test]
fn a_freeze_of_the_server_counts_against_no_lease_and_no_deadline() {
    let desk = Desk::new();
    let server =
        Server::start(&desk, "--lease 2 --consistency sync --workers 2 --quorum 1 --grace 2");
    let [first, second] = ["a", "b"].map(|name| join(&server, name, 1));
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(push(&first, 1), Ok(1)));
        while second.stats().unwrap().waiting_for.unwrap().workers.len() > 1 {}
        signal(&server.0, "STOP");
        thread::sleep(Duration::from_secs(3));
        signal(&server.0, "CONT");
        second.stats().unwrap();
        assert_eq!(push(&second, 1), Ok(1));
    });
}

#[test]
fn the_soft_limit_on_descriptors_is_raised_and_some_are_kept_for_storage() {
    let desk = Desk::new();
    let server = start_after(&desk, "ulimit -n 200; ulimit -S -n 40", "--dir store --shards 8");
    let first = join(&server, "a", 1);
    let mut others = Vec::new();
    let refusal = (0..200)
        .find_map(|_| Remote::connect(&server.1).map(|remote| others.push(remote)).err())
        .unwrap();
    assert!(
        others.len() > 60 && refusal.to_string().contains("ulimit -n"),
        "{}: {refusal}",
        others.len()
    );
    push(&first, 1).unwrap();
    first.checkpoint().unwrap();
}

#[test]
fn by_default_memory_runs_out_as_a_refusal() {
    let desk = Desk::new();
    let server = start_after(&desk, "ulimit -v 1000000", "");
    let client = join(&server, "a", 1);
    client.create(TableSpec::rows("rows", 1024, RowInit::Zeros, Adagrad::default())).unwrap();
    let grow = |page: u64| {
        client.push_rows(
            "rows",
            (page << 10..(page + 1) << 10).collect::<Vec<_>>(),
            vec![1.0_f32; 1 << 20],
            Version::new(0),
        )
    };
    let refusals = [
        client.pull_rows("rows", vec![0; 1 << 18]).unwrap_err(),
        client.delete_rows("rows", vec![0; 50 << 20]).unwrap_err(),
        (0..200).find_map(|page| grow(page).err()).unwrap(),
        client.pull_rows("rows", vec![0; 1 << 16]).unwrap_err(),
        client.create(TableSpec::buffer("large", vec![0_u8; 200 << 20])).unwrap_err(),
    ];
    assert!(
        refusals.iter().all(|error| matches!(error, Error::OutOfMemory { .. })),
        "{refusals:?}"
    );
    assert!(client.stats().unwrap().memory_bytes > 300 << 20);
}

#[test]
fn another_user_needs_a_token_unless_the_server_is_insecure() {
    const NOBODY: u32 = 65_534;
    let desk = Desk::new();
    if fs::metadata(desk.0.path()).unwrap().uid() != 0 {
        return eprintln!("SKIPPED: only root can act as another user");
    }
    let command = desk.0.path().join("paramserve");
    fs::copy(env!("CARGO_BIN_EXE_paramserve"), &command).unwrap();
    fs::set_permissions(desk.0.path(), fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(desk.0.path().join("token"), "0123456789abcdef").unwrap();
    let as_user = |user, line: &str| {
        let mut command = Command::new(&command);
        command.uid(user).current_dir(desk.0.path()).args(line.split_whitespace());
        command
    };
    for (flags, admitted) in
        [("", [true, true, false]), ("--insecure", [true; 3]), ("--token-file token", [true; 3])]
    {
        let server =
            Server::spawn(&mut as_user(NOBODY - 1, &format!("serve --listen 127.0.0.1:0 {flags}")));
        let status =
            |user| as_user(user, &format!("status {} {flags}", server.1)).output().unwrap();
        assert_eq!(
            [NOBODY - 1, 0, NOBODY].map(|user| status(user).status.success()),
            admitted,
            "{flags}"
        );
    }
}

#[test]
fn a_token_in_the_users_own_file_can_stand_in_for_the_system() {
    let desk = Desk::new();
    let mut server = start_after(&desk, "export HOME=$PWD PARAMSERVE_LOCAL_TOKEN=1", "");
    let file = desk.0.path().join(format!(".paramserve/token-{}", server.1.replace(':', "-")));
    assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);
    let status = |home| {
        desk.command(&format!("status {}", server.1))
            .env("HOME", home)
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(status(desk.0.path().to_owned()) && !status(desk.0.path().join("other")));
    signal(&server.0, "TERM");
    assert!(server.0.wait().unwrap().success() && !file.exists());
}

#[test]
fn status_shows_the_servers_that_are_up_and_names_those_that_are_down() {
    let desk = Desk::new();
    let [up, mut down] = [(); 2].map(|()| Server::start(&desk, ""));
    signal(&down.0, "STOP");
    let line = format!("status {},{}", down.1, up.1);
    let (text, _) = desk.run(&line, 0);
    assert!(
        text.contains(&format!("{} is down", down.1))
            && text.contains(&format!("{} is up: step 0", up.1)),
        "{text}"
    );
    signal(&down.0, "CONT");
    signal(&down.0, "TERM");
    down.0.wait().unwrap();
    let servers = &desk.json(&line)["servers"];
    assert!(servers[0]["error"].is_string() && servers[1]["stats"]["version"] == 0, "{servers}");
}
