//! A jail that would not protect is not started. Those that need no bubblewrap always run.

use std::fs;

use serde_json::Value;
use sovr_testkit::{Ran, TestHome};

use crate::support::assert_mentions;
use crate::support::jail::{home_of_alice, jailed, run};

#[track_caller]
fn assert_refused(ran: &Ran, why: &str) {
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(1), ""), "{ran:?}");
    assert_mentions(&ran.stderr, why);
}

fn run_in(home: &TestHome, folder: &str) -> Ran {
    Ran::of(jailed(home, &[], "echo started").current_dir(home.scratch(folder)), "")
}

#[test]
fn the_consoles_port_and_sovrs_own_variables_are_never_handed_over() {
    let home = home_of_alice();
    for (flags, why) in [
        (["--publish", "8484"], "pose as the console"),
        (["--env", "SOVR_PASSPHRASE"], "cannot be passed"),
        (["--env", "TOKEN=value"], "cannot be passed"),
    ] {
        assert_refused(&run(&home, &flags, "echo started"), why);
    }
    assert_refused(&home.run(&["run", "--", "absent"]), "no program");
}

#[test]
#[ignore = "needs bubblewrap"]
fn neither_the_users_home_nor_sovrs_files_nor_its_program_can_be_opened() {
    let home = home_of_alice();
    assert_refused(&run_in(&home, ""), "your whole home");
    assert_refused(&run_in(&home, "home/identities"), "overlaps sovr's own files");
    fs::create_dir_all(home.scratch(".local/share")).unwrap();
    let program = env!("CARGO_BIN_EXE_sovr");
    for (flags, why) in [
        (["--allow-read", "~"], "your whole home"),
        (["--allow-read", "~/home"], "overlaps sovr's own files"),
        (["--allow", "~/.local"], "overlaps sovr's own files"),
        (["--allow", program], "could replace"),
    ] {
        assert_refused(&run(&home, &[&flags[..], &["--save"]].concat(), "echo started"), why);
    }
    assert_eq!(run_in(&home, "project").stdout, "started\n", "nothing refused was saved");
}

#[test]
#[ignore = "needs bubblewrap"]
fn doctor_builds_a_jail() {
    let report: Value =
        serde_json::from_str(&home_of_alice().run(&["--json", "doctor"]).stdout).unwrap();
    let findings = report["findings"].as_array().unwrap();
    assert_eq!(findings.iter().find(|it| it["check"] == "jail").unwrap()["level"], "ok");
}
