//! A server in a process of its own, on loopback.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::resume::start;
use crate::{Desk, signal};

/// It is killed if a test fails before it has ended.
pub(crate) struct Server(pub(crate) Child, pub(crate) String);

impl Server {
    pub(crate) fn start(desk: &Desk, flags: &str) -> Self {
        Self::spawn(&mut desk.command(&format!("serve --listen 127.0.0.1:0 {flags}")))
    }

    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self(child, line.strip_prefix("listening on ").unwrap().into())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn processes_share_a_job_although_one_of_them_and_the_server_are_killed() {
    let desk = Desk::new();
    let flags = "--dir store --journal --lease 1 --consistency sync --workers 2";
    let server = Server::start(&desk, flags);
    let (address, job) =
        (server.1.clone(), "train facts.tsv --epochs 150 --dim 16 --batch-size 50");
    let train = |name: &str| format!("{job} --workers 1 --server {address} --out {name}");

    let (mut doomed, _lines) = start(&desk, &train("doomed"), 2);
    signal(&doomed, "STOP");
    assert!(
        desk.run(&train("other").replace("--dim 16", "--dim 18"), 1).1.contains("dim 16, not 18")
    );
    doomed.kill().unwrap();
    doomed.wait().unwrap();
    let (mut survivor, lines) = start(&desk, &train("survivor"), 2);
    drop(server);
    let mut server = Server::start(&desk, &format!("{flags} --listen {address}"));
    desk.run(&train("latecomer"), 0);
    let lines: Vec<_> = lines.collect();
    assert!(
        survivor.wait().unwrap().success()
            && lines.iter().any(|line| line.contains("has been restarted")),
        "{lines:?}"
    );

    desk.run(&format!("{job} --consistency sync --workers 2 --out alone"), 0);
    let [alone, survivor, latecomer] = ["alone", "survivor", "latecomer"]
        .map(|name| desk.read(&format!("{name}/model.safetensors")).unwrap());
    assert!(alone == survivor && alone == latecomer);

    let (status, step) = (
        desk.run(&format!("status {address}"), 0).0,
        desk.json(&format!("status {address}"))["version"].clone(),
    );
    assert!(status.contains("60 rows of 16"), "{status}");
    signal(&server.0, "TERM");
    assert!(server.0.wait().unwrap().success());
    assert_eq!(
        desk.json("inspect store")["checkpoints"].as_array().unwrap().last().unwrap()["step"],
        step
    );
}

#[test]
fn a_job_on_two_servers_outlives_a_kill_and_a_stop_and_moves_to_three() {
    let desk = Desk::new();
    let serve = |flags: &str| Server::start(&desk, &format!("--journal --lease 1 --dir {flags}"));
    let train = |name: &str, servers: &[&Server]| {
        let list: Vec<_> = servers.iter().map(|server| server.1.as_str()).collect();
        format!(
            "train facts.tsv --epochs 100 --dim 16 --batch-size 50 --workers 1 --out {name} --server {}",
            list.join(",")
        )
    };
    let (a, b) = (serve("a"), serve("b"));
    let (mut first, mut lines) = start(&desk, &train("first", &[&a, &b]), 2);
    let address = b.1.clone();
    drop(b);
    let mut b = serve(&format!("b --listen {address}"));
    assert_eq!(lines.by_ref().skip_while(|line| !line.contains("restarted")).take(3).count(), 3);
    signal(&b.0, "TERM");
    assert!(b.0.wait().unwrap().success());
    let b = serve(&format!("b --listen {address}"));
    assert!(desk.run(&train("backwards", &[&b, &a]), 1).1.contains("but it is server 2 of 2"));
    lines.for_each(drop);
    assert!(first.wait().unwrap().success());
    assert!(desk.run(&format!("status {},{}", a.1, b.1), 0).0.contains("60 rows of 16"));
    let steps =
        [&a, &b].map(|server| desk.json(&format!("status {}", server.1))["version"].clone());
    assert_eq!(steps[0], steps[1]);
    drop((a, b));

    assert!(desk.run("reshard a b --to x y z", 0).0.contains("server 3 of 3: z"));
    desk.run(&train("second", &[&serve("x"), &serve("y"), &serve("z")]), 0);
    let [first, second] =
        ["first", "second"].map(|name| desk.read(&format!("{name}/model.safetensors")).unwrap());
    assert!(first == second);
}

#[test]
fn a_file_gives_flags_and_the_command_line_overrides_them() {
    let desk = Desk::new();
    fs::write(desk.0.path().join("token"), "0123456789abcdef\n").unwrap();
    let file = "consistency = 'rounds'\nworkers = 5\nstrategy = 'trimmed-mean:0.2'\nshards = 3\ntoken_file = 'token'\ninsecure = false";
    fs::write(desk.0.path().join("serve.toml"), file).unwrap();
    let server = Server::start(&desk, "--config serve.toml --shards 1");
    assert!(desk.run(&format!("status {}", server.1), 1).1.contains("token is missing or wrong"));
    let (status, _) = desk.run(&format!("status {} --token-file token", server.1), 0);
    assert!(
        status.contains("rounds of trimmed mean 0.2, 1 shard,")
            && status.contains("waiting for 5 more workers to join"),
        "{status}"
    );

    let busy = desk.run(&format!("serve --listen {}", server.1), 1).1;
    assert!(busy.contains(&format!("cannot listen on {}", server.1)), "{busy}");
}

#[test]
fn a_wrong_setting_is_named_with_its_file() {
    let desk = Desk::new();
    for (setting, problem) in [
        ("jornal = true", "jornal: there is no such setting"),
        ("journal = 'yes'", "journal: expected true or false"),
        ("lease = '10s'", "lease: invalid value '10s'"),
        ("dir = '~/state'", "dir starts with ~"),
    ] {
        fs::write(desk.0.path().join("serve.toml"), setting).unwrap();
        let (_, error) = desk.run("serve --listen 127.0.0.1:0 --config serve.toml", 2);
        assert!(error.contains(&format!("serve.toml: {problem}")), "{error}");
    }
}

#[test]
fn flags_that_would_do_nothing_are_refused() {
    let desk = Desk::new();
    fs::write(desk.0.path().join("typo.toml"), "sharts = 2").unwrap();
    for flags in [
        "--journal",
        "--no-journal",
        "--dir=",
        "--dir state --no-journal --journal-bytes 9",
        "--consistency sync --workers 2 --grace 1",
        "--workers 2",
        "--consistency sync",
        "--strategy median",
        "--quorum 1",
        "--strategy krum:0.5",
        "--config typo.toml",
        "--config missing.toml",
    ] {
        desk.run(&format!("serve --listen 127.0.0.1:0 {flags}"), 2);
    }
    desk.run("train facts.tsv --server 127.0.0.1:0 --shards 2", 2);
    desk.run("train facts.tsv --insecure", 2);
}
