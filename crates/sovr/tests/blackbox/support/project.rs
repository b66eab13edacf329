//! Files and a project beside the home.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use sovr_testkit::TestHome;

pub const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Writes a file under the user's home, with the folders on its way.
pub fn plant(home: &TestHome, name: &str, text: &str) -> PathBuf {
    let path = home.scratch(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    path
}

/// As [`plant`], for a shell script that can be run.
pub fn plant_script(home: &TestHome, name: &str, script: &str) -> PathBuf {
    let path = plant(home, name, &format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(&path, Permissions::from_mode(0o700)).unwrap();
    path
}

/// A program, started in the folder `project`.
pub fn in_project(home: &TestHome, program: &str) -> Command {
    fs::create_dir_all(home.scratch("project")).unwrap();
    let mut command = home.command(program);
    command.current_dir(home.scratch("project")).env("PATH", PATH);
    command
}
