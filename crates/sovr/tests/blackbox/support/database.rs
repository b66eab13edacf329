//! Puts homes on PostgreSQL, when the interop tests run this binary beside a server.

use std::env;
use std::process::{self, Command};
use std::sync::atomic::{AtomicUsize, Ordering};

use sovr_testkit::TestHome;

/// `SOVR_TEST_POSTGRES` is the server's URL, without a database. Each home gets a new one.
pub fn attach_if_asked(home: &mut TestHome) {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    let Ok(server) = env::var("SOVR_TEST_POSTGRES") else { return };
    let name = format!("home_{}_{}", process::id(), MADE.fetch_add(1, Ordering::Relaxed));
    let (maintenance, create) = (format!("{server}/postgres"), format!("CREATE DATABASE {name}"));
    let made = Command::new("psql").args([&maintenance, "--command", &create]).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    home.set_env("SOVR_DATABASE_URL", format!("{server}/{name}"));
}
