//! A server whose disk may fail, and whose background rounds run when they are asked for.

use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;
use std::{fs, thread};

use serde_json::json;
use sovr_testkit::{Client, MODERN, TestHome};

use super::scenario::{DiskFault, variables};

pub const SECRET: &str = "sk-planted-in-the-simulation";

/// Killed when dropped.
pub struct Server {
    pub client: Client,
    pub disk_fault: Option<DiskFault>,
    rounds: UnixListener,
    /// Open from the end of one round until the next is wanted.
    resting: Option<UnixStream>,
}

impl Server {
    /// No two that run in one home have the same `slot`. Its first round begins at once.
    pub fn start(home: &TestHome, name: &str, slot: usize, disk_fault: Option<DiskFault>) -> Self {
        let socket = home.scratch(&format!("rounds-{slot}"));
        fs::remove_file(&socket).ok();
        let rounds = UnixListener::bind(&socket).unwrap();
        rounds.set_nonblocking(true).unwrap();
        let launch = home.mcp().args(&["--identity", name]).env("SOVR_TEST_ROUNDS", socket);
        let launch =
            variables(disk_fault).fold(launch, |launch, (name, value)| launch.env(name, value));
        Self { client: launch.revision(MODERN).spawn(), disk_fault, rounds, resting: None }
    }

    /// Has it follow its payments once. False if it has died, or holds no keys.
    pub fn run_round(&mut self) -> bool {
        if !self.await_round() {
            return false;
        }
        // Not just closed, since a process that is being started may hold a copy of it.
        self.resting.take().map(|resting| resting.shutdown(Shutdown::Both));
        self.await_round()
    }

    pub fn await_round(&mut self) -> bool {
        for waited in 1..=20_000 {
            self.resting = self.resting.take().or_else(|| Some(self.rounds.accept().ok()?.0));
            if self.resting.is_some() {
                return true;
            }
            if !self.client.is_running() || (waited % 200 == 0 && !self.is_unlocked()) {
                return false;
            }
            thread::sleep(Duration::from_millis(5));
        }
        panic!("a round does not end: {}", self.client.log());
    }

    fn is_unlocked(&mut self) -> bool {
        let ticket = self.client.begin("sovr_wallet_addresses", json!({}));
        self.client.try_finish(ticket).is_some_and(|outcome| !outcome.is_error)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let log = self.client.log();
        if !thread::panicking() {
            assert!(!log.contains("panicked") && !log.contains(SECRET), "{log}");
        } else if !log.is_empty() {
            eprintln!("A server's log:\n{log}");
        }
    }
}
