//! `sovr` with a person at its terminal.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use pty_process::blocking::{Command, Pty};
use sovr_testkit::TestHome;

/// Turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Terminal {
    child: Child,
    pty: Arc<Pty>,
    output: Receiver<Vec<u8>>,
    screen: Vec<u8>,
    answered_up_to: usize,
}

impl Terminal {
    pub fn run(home: &TestHome, args: &[&str]) -> Self {
        Self::start(home, home.command("sovr").get_program(), args)
    }

    /// A shell's line, in which `"$0"` is `sovr`.
    pub fn run_line(home: &TestHome, line: &str) -> Self {
        let sovr = home.command("sovr");
        Self::start(home, "/bin/sh".as_ref(), &["-c", line, sovr.get_program().to_str().unwrap()])
    }

    fn start(home: &TestHome, program: &OsStr, args: &[&str]) -> Self {
        let template = home.command("sovr");
        let env = template.get_envs().filter_map(|(name, value)| Some((name, value?)));
        let (pty, pts) = pty_process::blocking::open().unwrap();
        let command = Command::new(program).env_clear().envs(env).args(args);
        let child = command.spawn(pts).unwrap();
        let pty = Arc::new(pty);
        let (reader, (sender, output)) = (Arc::clone(&pty), mpsc::channel());
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            // Linux reports the program's end as an error.
            while let Ok(length @ 1..) = (&*reader).read(&mut chunk) {
                sender.send(chunk[..length].to_vec()).ok();
            }
        });
        Self { child, pty, output, screen: Vec::new(), answered_up_to: 0 }
    }

    #[track_caller]
    pub fn answer(&mut self, question: &str, line: &str) {
        self.await_text(question);
        self.press(&format!("{line}\n"));
    }

    #[track_caller]
    pub fn await_text(&mut self, text: &str) {
        while !String::from_utf8_lossy(&self.screen[self.answered_up_to..]).contains(text) {
            assert!(self.read(), "never showed {text:?}: {}", self.text());
        }
        self.answered_up_to = self.screen.len();
    }

    pub fn press(&self, keys: &str) {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
    }

    #[cfg(target_os = "linux")]
    pub fn resize(&self, rows: u16, columns: u16) {
        self.pty.resize(pty_process::Size::new(rows, columns)).unwrap();
    }

    /// Waits for this exit status, and gives everything that was shown.
    #[track_caller]
    pub fn finish(self, code: i32) -> String {
        self.finish_with(Some(code))
    }

    #[track_caller]
    pub fn finish_by_signal(self) -> String {
        self.finish_with(None)
    }

    #[track_caller]
    fn finish_with(mut self, code: Option<i32>) -> String {
        while self.read() {}
        assert_eq!(self.child.wait().unwrap().code(), code, "{}", self.text());
        self.text()
    }

    fn read(&mut self) -> bool {
        let chunk = self.output.recv_timeout(PATIENCE);
        assert!(chunk != Err(RecvTimeoutError::Timeout), "stuck at: {}", self.text());
        chunk.map(|chunk| self.screen.extend(chunk)).is_ok()
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.screen).into_owned()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
