//! Approvals, expiry, freezes and the log hold in the proxy as they do in `sovr_fetch`.

use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};

use super::{BEARER, DENIED, Fixture, SECRET};
use crate::support::holder::unlock;
use crate::support::proxied::Proxied;
use crate::support::secrets::{assert_nowhere, audited, grant_url, home_with};
use crate::support::site::{Message, Site};
use crate::support::{assert_mentions, eventually, text};

const ASKS: &str = "APPROVAL_REQUIRED";
const HOUR_MS: i64 = 3_600_000;

#[test]
fn an_approval_lets_the_same_request_pass_once_and_no_other() {
    let site = Site::start();
    let Fixture { run, home, url, .. } = &Fixture::new(site.url("/v1"), &["--ask"]);
    let post = |header, body| run.send("POST", url, &[BEARER, header], body);
    let mut asked = post("X-Request-Id: 1", "amount=5");
    let said = asked.refused(ASKS);
    let id = &asked.headers["x-sovr-approval-id"];
    assert_mentions(&said, &format!("--id {id} --approve"));
    assert_mentions(&said, "send the same request again");
    home.ok(&["approve", id]);

    post("X-Request-Id: 1", "amount=500").refused(ASKS);
    post("X-Account: another", "amount=5").refused(ASKS);
    assert!(site.seen().is_empty());
    post("X-Request-Id: 2", "amount=5").ok();
    post("X-Request-Id: 2", "amount=5").refused(ASKS);
    assert_eq!((site.seen().len(), site.last().body.as_str()), (1, "amount=5"));
}

#[test]
fn the_log_has_a_use_before_the_site_answers_and_never_the_value() {
    let site = Site::silent();
    let Fixture { run, home, url, .. } = &Fixture::new(site.url("/v1"), &["--query", "key"]);
    let pending = run.begin("GET", &format!("{url}/models?key=$KEY"), &[], "");
    let answer = site.await_request();
    let logged = audited(home, "access.fetch");
    assert!(!logged.is_empty() && audited(home, "access.outcome").is_empty());
    assert_mentions(&logged[0], &format!("GET {url}/models"));
    assert_mentions(&logged[0], r#""surface":"proxy""#);

    answer.begin("text/plain").chunk("");
    Message::read(pending).unwrap().ok();
    eventually("the outcome is logged", || !audited(home, "access.outcome").is_empty());
    assert_mentions(&audited(home, "access.outcome")[0], r#""status":200"#);
    assert_nowhere(home, SECRET, &[]);
}

/// Opens a stream, which `end` must cut on both sides. A new request is then refused with `code`.
#[track_caller]
fn assert_cut_by(end: impl Fn(&Fixture), code: &str) {
    let site = Site::silent();
    let fixture = Fixture::new(site.url("/v1"), &["--expires", "1h"]);
    let pending = fixture.run.begin("GET", &fixture.url, &[BEARER], "");
    let mut answer = site.await_request().begin("text/event-stream");
    let mut events = Message::read(pending).unwrap();
    answer.chunk("data: 1\n\n");
    events.expect("data: 1\n\n");

    end(&fixture);
    answer.await_hang_up();
    let cut = events.chunk().map_err(|error| error.kind());
    assert!(matches!(cut, Err(UnexpectedEof | ConnectionReset)), "{cut:?}");
    fixture.get("").refused(code);
    assert_eq!(site.seen().len(), 1);
}

#[test]
fn expiry_cuts_an_open_stream() {
    assert_cut_by(|it| it.home.shift_clocks(HOUR_MS, HOUR_MS), DENIED);
}

#[test]
fn revocation_cuts_an_open_stream() {
    assert_cut_by(|it| drop(it.home.ok(&["secret", "revoke", &it.grant])), DENIED);
}

#[test]
fn a_freeze_cuts_an_open_stream() {
    assert_cut_by(|it| drop(it.home.ok(&["freeze"])), "FROZEN");
}

#[test]
fn a_wider_grant_for_the_same_site_holds_at_once() {
    let site = Site::start();
    let Fixture { run, home, .. } = &Fixture::new(site.url("/v1"), &[]);
    run.get(&site.url("/v2"), &[BEARER]).refused(DENIED);
    grant_url(home, "KEY", &site.url("/v2"), &[]);
    run.get(&site.url("/v2"), &[BEARER]).ok();
}

#[test]
fn refusals_are_logged_and_count_towards_a_freeze() {
    let site = Site::start();
    let fixture = Fixture::new(site.url("/v1"), &[]);
    let alice = fixture.home.json(&["secret", "grants"])["grants"][0]["to"].take();
    fixture.home.write_policy(text(&alice), "autonomy:\n  auto_freeze_denials: 2\n");
    fixture.run.get(&site.url("/v2"), &[BEARER]).refused(DENIED);
    assert_mentions(&audited(&fixture.home, "access.fetch")[0], "denied");
    fixture.run.get(&site.url("/v3"), &[BEARER]);
    fixture.get("").refused("FROZEN");
    assert!(site.seen().is_empty());
}

#[test]
fn without_a_holder_a_granted_site_is_refused_until_the_next_unlock() {
    let site = Site::start();
    let fixture = Fixture::new(site.url("/v1"), &[]);
    fixture.home.ok(&["lock"]);
    assert_mentions(&fixture.get("").refused("LOCKED"), "sovr unlock");
    assert!(site.seen().is_empty());
    fixture.run.get(&Site::start().url("/"), &[]).ok();

    unlock(&fixture.home, &[]);
    fixture.get("").ok();
    assert_eq!(site.last().headers["authorization"], format!("Bearer {SECRET}"));
}

#[test]
fn an_approval_for_one_secret_does_not_send_a_second_along() {
    let (home, site) = (home_with(&format!("KEY={SECRET}\nADMIN={SECRET}-admin")), Site::start());
    grant_url(&home, "KEY", &site.url("/"), &["--ask"]);
    grant_url(&home, "ADMIN", &site.url("/"), &["--ask", "--header", "X-Admin: {}"]);
    let run = Proxied::start(&home, &[]);
    let mut asked = run.get(&site.url("/"), &[BEARER]);
    asked.refused(ASKS);
    home.ok(&["approve", &asked.headers["x-sovr-approval-id"]]);

    run.get(&site.url("/"), &[BEARER, "X-Admin: $ADMIN"]).refused(ASKS);
    assert!(site.seen().is_empty());
    run.get(&site.url("/"), &[BEARER]).ok();
}

#[test]
fn a_websocket_can_write_and_so_needs_what_a_post_needs() {
    let site = Site::start();
    let upgrade = [BEARER, "Connection: Upgrade", "Upgrade: websocket"];
    let reading = Fixture::new(site.url("/v1"), &["--method", "GET"]);
    reading.run.get(&reading.url, &upgrade).refused(DENIED);

    let asking = Fixture::new(site.url("/v1"), &[]);
    grant_url(&asking.home, "KEY", &asking.url, &["--method", "POST", "--ask"]);
    asking.run.get(&asking.url, &upgrade).refused(ASKS);
    assert!(site.seen().is_empty());
    asking.get("").ok();
}

#[test]
fn a_form_cannot_name_a_method_that_the_grant_leaves_out() {
    let site = Site::start();
    let Fixture { run, url, .. } = &Fixture::new(site.url("/v1"), &["--method", "POST"]);
    let form = [BEARER, "Content-Type: application/x-www-form-urlencoded"];
    assert_mentions(&run.send("POST", url, &form, "a=1&_method=DELETE").refused(DENIED), "_method");
    assert!(site.seen().is_empty());
    run.send("POST", url, &form, "payment_method=card").ok();
}
