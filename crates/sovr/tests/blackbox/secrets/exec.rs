//! `sovr exec`: the real values, for the owner alone.

use std::fs;

use sovr_testkit::{PASSPHRASE, Ran, TestHome};

use crate::support::holder::unlock;
use crate::support::owner::{OWNER_PASSPHRASE, owner_flag, under_one_passphrase};
use crate::support::project::{in_project, plant_script};
use crate::support::proxied::Proxied;
use crate::support::secrets::{MARK, assert_nowhere, audited, home_with, store};
use crate::support::terminal::Terminal;
use crate::support::{POLICY, assert_mentions};

/// Runs a script in this folder of the user's home.
fn exec_in(home: &TestHome, folder: &str, flags: &[&str], script: &str) -> Ran {
    fs::create_dir_all(home.scratch(folder)).unwrap();
    let mut command = in_project(home, "sovr");
    command.current_dir(home.scratch(folder)).arg("exec").args(flags);
    Ran::of(command.args(["--", "sh", "-c", script]), "typed\n")
}

fn exec(home: &TestHome, flags: &[&str], script: &str) -> Ran {
    exec_in(home, "project", flags, script)
}

#[track_caller]
fn assert_refused(ran: &Ran, why: &str) {
    assert!(ran.code != Some(0) && ran.stdout.is_empty(), "{ran:?}");
    assert_mentions(&ran.stderr, why);
}

#[test]
fn the_command_has_the_values_the_owners_streams_and_its_own_status() {
    let mut home = home_with(&format!("KEY={MARK}\nPORT=3000\nLD_PRELOAD=planted.so"));
    home.set_env("OWN", "kept");
    store(&home, &["add", "db", "--fields"], r#"{"user": "ada", "password": "two words"}"#);
    let script =
        r#"read line; echo "$KEY $PORT $DB_USER $DB_PASSWORD $OWN $line"; env >&2; exit 7"#;
    let ran = exec(&home, &[], script);
    assert_eq!(
        (ran.code, ran.stdout),
        (Some(7), format!("{MARK} 3000 ada two words kept typed\n"))
    );
    assert_mentions(&ran.stderr, "left out: LD_PRELOAD");
    assert!(!ran.stderr.contains(PASSPHRASE) && !ran.stderr.contains("planted.so"));
    assert_eq!(exec(&home, &[], "kill -s TERM $$").code, None);
}

#[test]
fn it_takes_one_profile_and_the_log_has_each_of_its_items() {
    let home = home_with(&format!("KEY={MARK}-default\nLONE={MARK}-lone"));
    store(&home, &["add", "KEY", "--profile", "live"], &format!("{MARK}-live"));
    assert_refused(&exec(&home, &["--profile", "misspelt"], "echo ran"), "misspelt");
    assert_ne!(home.run(&["exec", "--", "./missing"]).code, Some(0));
    assert!(audited(&home, "item.exec").is_empty());

    let script = r#"echo "$KEY,$LONE""#;
    assert_eq!(exec(&home, &["--profile", "live"], script).stdout, format!("{MARK}-live,\n"));
    assert_eq!(exec(&home, &[], script).stdout, format!("{MARK}-default,{MARK}-lone\n"));
    let logged = audited(&home, "item.exec");
    assert_eq!(logged.len(), 3);
    assert_mentions(&logged[0], "/sh");
    assert_nowhere(&home, MARK, &[]);
}

#[test]
fn it_needs_the_owners_passphrase_although_a_holder_has_the_keys() {
    let home = &under_one_passphrase(POLICY).home;
    store(home, &["add", "KEY", &owner_flag(home)], MARK);
    unlock(home, &[]);
    assert_refused(&exec(home, &[], "echo $KEY"), "passphrase");
    let flag = owner_flag(home);
    fs::write(home.scratch("owner-passphrase"), "a guess at it").unwrap();
    assert_refused(&exec(home, &[&flag], "echo $KEY"), "passphrase");
    assert!(audited(home, "item.exec").is_empty());

    assert_eq!(exec(home, &[&owner_flag(home)], "echo $KEY").stdout, format!("{MARK}\n"));
    let script = "test -t 0 && test -t 1 && echo $KEY";
    let mut terminal = Terminal::run(home, &["exec", "--", "/bin/sh", "-c", script]);
    terminal.answer("Passphrase", OWNER_PASSPHRASE);
    assert_mentions(&terminal.finish(0), MARK);
}

#[test]
fn where_an_agent_has_run_it_needs_reveal() {
    let home = home_with(&format!("KEY={MARK}"));
    let program = plant_script(&home, "project/bin/show", "echo $KEY");
    assert_eq!(exec(&home, &[], "echo $KEY").code, Some(0));
    Proxied::start(&home, &[]).finish();

    for folder in ["project", "project/src/deep"] {
        let refused = exec_in(&home, folder, &[], "echo $KEY");
        assert_refused(&refused, "--reveal");
        assert_mentions(&refused.stderr, "run -- COMMAND");
    }
    assert_refused(&home.run(&["exec", "--", program.to_str().unwrap()]), "--reveal");
    assert_eq!(audited(&home, "item.exec").len(), 1);
    for (folder, flags) in [("project/src", &["--reveal"][..]), ("project-2", &[])] {
        assert_eq!(exec_in(&home, folder, flags, "echo $KEY").stdout, format!("{MARK}\n"));
    }
}

#[test]
fn a_project_is_known_as_an_argument_and_after_a_move() {
    let home = home_with(&format!("KEY={MARK}"));
    let program = plant_script(&home, "project/show", "echo $KEY");
    Proxied::start(&home, &[]).finish();
    assert_refused(&home.run(&["exec", "--", "/bin/sh", program.to_str().unwrap()]), "--reveal");
    fs::rename(home.scratch("project"), home.scratch("renamed")).unwrap();
    assert_refused(&exec_in(&home, "renamed", &[], "echo $KEY"), "--reveal");
}

#[test]
fn a_run_in_the_users_home_does_not_count_for_every_project() {
    let home = home_with(&format!("KEY={MARK}"));
    let mut command = in_project(&home, "sovr");
    command.current_dir(home.scratch("")).args(["run", "--no-jail", "--", "true"]);
    assert_eq!(Ran::of(&mut command, "").code, Some(0));
    assert_eq!(exec(&home, &[], "echo $KEY").stdout, format!("{MARK}\n"));
}
