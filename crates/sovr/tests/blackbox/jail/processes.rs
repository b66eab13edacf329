//! The client's streams, terminal, signals and end are as they would be without a jail.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Child;

use sovr_testkit::{Ran, TestHome, signal};

use crate::support::holder::unlock;
use crate::support::jail::{PATH, home_of_alice, in_project, jailed, ok, plant, run};
use crate::support::terminal::Terminal;
use crate::support::{assert_mentions, eventually};

const IDLE: &str = "echo ready; while :; do sleep 0.05; done";
/// It leaves its session, and has the lock on `daemon` for as long as it lives.
const DAEMON: &str = "setsid flock daemon sh -c 'touch started; sleep 120' > /dev/null 2>&1 &
    until [ -e started ]; do sleep 0.01; done";

/// Returns once the script has printed a line.
fn start(home: &TestHome, script: &str) -> Child {
    let (mut child, mut line) = (jailed(home, &[], script).spawn().unwrap(), String::new());
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n");
    child
}

#[test]
#[ignore = "needs bubblewrap"]
fn streams_the_exit_status_and_death_by_a_signal_pass_through() {
    let home = home_of_alice();
    let ran = Ran::of(&mut jailed(&home, &[], "cat; echo aside >&2; exit 42"), "one\ntwo");
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(42), "one\ntwo"));
    assert!(ran.stderr.ends_with("aside\n"), "{ran:?}");
    for number in [2, 9, 15] {
        let ended = jailed(&home, &[], &format!("kill -{number} $$")).output().unwrap();
        assert_eq!(ended.status.signal(), Some(number));
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_signal_to_the_run_reaches_the_client() {
    let home = home_of_alice();
    for name in ["TERM", "USR1"] {
        let mut child = start(&home, &format!("trap 'exit 7' {name}; {IDLE}"));
        signal(child.id(), name);
        assert_eq!(child.wait().unwrap().code(), Some(7));
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn typing_the_windows_size_and_ctrl_c_reach_the_client() {
    let mut home = home_of_alice();
    home.set_env("PATH", PATH);
    let script = r#"trap 'exit 7' INT; stty size; read line < /dev/tty
        trap 'stty size' WINCH; echo "<$line>"; while :; do sleep 0.05; done"#;
    plant(&home, "project/client", script);
    let line = r#"cd ~/project; stty rows 31 cols 97; exec "$0" run -- sh client"#;
    let mut terminal = Terminal::run_line(&home, line);
    terminal.answer("31 97", "typed");
    terminal.await_text("<typed>");
    terminal.resize(40, 120);
    terminal.await_text("40 120");
    terminal.press("\u{3}");
    terminal.finish(7);
}

#[test]
#[ignore = "needs bubblewrap"]
fn outside_processes_and_inherited_descriptors_are_out_of_reach() {
    let home = home_of_alice();
    let holder = unlock(&home, &[]);
    ok(&home, &[], &format!("refused kill -0 {holder}; refused ls /proc/{holder}"));

    plant(&home, "private", "a key");
    let line = r#""$0" run -- sh -c 'ls -l /proc/*/fd/; cat <&7' 7< ~/private"#;
    let mut shell = in_project(&home, "/bin/sh");
    let ran = Ran::of(shell.args(["-c", line, env!("CARGO_BIN_EXE_sovr")]), "");
    assert_mentions(&ran.stderr, "Bad file descriptor");
    assert!(!ran.stdout.contains("private") && !ran.stdout.contains("a key"), "{ran:?}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn nothing_outlives_the_client_or_a_run_that_is_killed() {
    let is_dead =
        |home: &TestHome| File::open(home.scratch("project/daemon")).unwrap().try_lock().is_ok();
    let home = home_of_alice();
    assert_eq!(run(&home, &[], DAEMON).code, Some(0));
    assert!(is_dead(&home));

    let home = home_of_alice();
    let mut child = start(&home, &format!("{DAEMON}; {IDLE}"));
    assert!(!is_dead(&home));
    child.kill().and_then(|()| child.wait()).unwrap();
    eventually("the daemon dies", || is_dead(&home));
}
