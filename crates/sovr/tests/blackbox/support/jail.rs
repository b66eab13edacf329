//! `sovr run` in a project beside the home.

use std::process::Command;

use sovr_testkit::{Launch, Ran, TestHome};

use super::empty_home;
pub use super::project::{PATH, in_project, plant};

/// Alice unlocks herself, so a run asks for nothing.
pub fn home_of_alice() -> TestHome {
    let home = empty_home();
    home.init("alice");
    home
}

/// `sovr run` with a shell as its client.
pub fn jailed(home: &TestHome, flags: &[&str], script: &str) -> Command {
    let mut command = in_project(home, "sovr");
    command.arg("run").args(flags).args(["--", "sh", "-c", script]);
    command
}

pub fn run(home: &TestHome, flags: &[&str], script: &str) -> Ran {
    Ran::of(&mut jailed(home, flags, script), "")
}

/// Runs a script of which every line must succeed, and gives its output. In it, `refused COMMAND`
/// succeeds if the command exists and fails.
#[track_caller]
pub fn ok(home: &TestHome, flags: &[&str], script: &str) -> String {
    let refused = r#"refused() { command -v "$1" > /dev/null; if "$@"; then exit 1; fi; }"#;
    let ran = run(home, flags, &format!("{refused}\nset -ex\n{script}"));
    assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
    ran.stdout
}

/// `sovr mcp` in a jail.
pub fn mcp(home: &TestHome, flags: &[&str], inner_flags: &str) -> Launch {
    Launch::new(jailed(home, flags, &format!("exec sovr mcp {inner_flags}")))
}
