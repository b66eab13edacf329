//! Running a program to its end, and ending one.

use std::io::Write;
use std::process::Command;

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Runs a command from [`crate::TestHome::command`] with a short input.
    pub fn of(command: &mut Command, input: &str) -> Self {
        let mut child = command.spawn().unwrap();
        // A program may rightly end without reading.
        child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

/// `name` is one such as `TERM`.
pub fn signal(pid: u32, name: &str) {
    let kill = Command::new("sh").args(["-c", &format!("kill -s {name} {pid}")]).status();
    assert!(kill.unwrap().success());
}
