//! The proxy of `sovr run`, here without a jail and for plain HTTP on loopback.

mod environment;
mod gate;
mod replies;
mod swapping;

use sovr_testkit::TestHome;

use crate::support::proxied::Proxied;
use crate::support::secrets::{grant_url, home_with};
use crate::support::site::Message;

const SECRET: &str = "sk-planted-Zq7x41Lm9w-proxy";
const BEARER: &str = "Authorization: Bearer $KEY";
const DENIED: &str = "POLICY_DENIED";

/// The run is first, so that it ends before its home does.
struct Fixture {
    run: Proxied,
    home: TestHome,
    url: String,
    grant: String,
}

impl Fixture {
    /// [`SECRET`] is `KEY`, and is granted for this URL.
    #[track_caller]
    fn new(url: String, grant_flags: &[&str]) -> Self {
        let home = home_with(&format!("KEY={SECRET}"));
        let grant = grant_url(&home, "KEY", &url, grant_flags);
        Self { run: Proxied::start(&home, &[]), home, url, grant }
    }

    /// A path below the grant, with the placeholder as the bearer.
    #[track_caller]
    fn get(&self, path: &str) -> Message {
        self.run.get(&format!("{}{path}", self.url), &[BEARER])
    }
}
