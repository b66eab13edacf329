//! A project beside the home, and `sovr run` in it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use sovr_testkit::{Launch, Ran, TestHome};

use super::empty_home;

pub const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Alice unlocks herself, so a run asks for nothing.
pub fn home_of_alice() -> TestHome {
    let home = empty_home();
    home.init("alice");
    home
}

/// Writes a file under the user's home, with the folders on its way.
pub fn plant(home: &TestHome, name: &str, text: &str) -> PathBuf {
    let path = home.scratch(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    path
}

/// A program, started in the folder `project`.
pub fn in_project(home: &TestHome, program: &str) -> Command {
    fs::create_dir_all(home.scratch("project")).unwrap();
    let mut command = home.command(program);
    command.current_dir(home.scratch("project")).env("PATH", PATH);
    command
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
