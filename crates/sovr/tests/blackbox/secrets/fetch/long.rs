//! A long answer that was not paid for comes in pieces, from one request.

use serde_json::{Value, json};
use sovr_core::result_size::RESULT_BYTES;
use sovr_testkit::Outcome;
use sovr_testkit::echo::report;

use super::{FETCH, Fixture, LIMIT};
use crate::support::secrets::{assert_nowhere, piece_of, read_all, remote_agent, remote_client};
use crate::support::{assert_mentions, empty_home, text, with};

const REPORT: &str = "/v1/report?1500";

fn scrubbed_report() -> Vec<u8> {
    report(1500, "[REDACTED]").into_bytes()
}

impl Fixture {
    fn post(&self) -> Value {
        json!({ "url": self.site.url(REPORT), "method": "POST", "body": "run it" })
    }

    fn read_on(&mut self) -> Outcome {
        self.call(REPORT, json!({ "offset": 100 }))
    }
}

#[test]
fn a_post_is_read_in_pieces_from_one_request_also_as_a_duplicate() {
    let mut fixture = Fixture::new(&[]);
    let post = with(fixture.post(), "idempotencyKey", "a");
    assert!(read_all(|it| fixture.client.call(FETCH, it), &post) == scrubbed_report());
    let piece = with(post.clone(), "offset", 100);
    for (name, other) in [("body", "other"), ("method", "PUT"), ("idempotencyKey", "b")] {
        fixture.client.call(FETCH, with(piece.clone(), name, other)).refused("NOT_FOUND");
    }
    fixture.client.call(FETCH, with(post.clone(), "offset", LIMIT)).refused("INVALID_INPUT");

    let mut later = fixture.home.mcp().args(&["--tools", "secrets"]).start();
    later.call(FETCH, piece).refused("NOT_FOUND");
    assert_eq!(later.call(FETCH, post.clone()).ok()["duplicate"], true);
    assert!(read_all(|it| later.call(FETCH, it), &post) == scrubbed_report());
    assert_eq!(fixture.site.seen().len(), 1);
    assert_nowhere(&fixture.home, "Zoë said", &[]);
}

#[test]
fn a_program_gets_as_much_as_it_asks_for() {
    let mut fixture = Fixture::new(&[]);
    let whole = fixture.call(REPORT, json!({ "maxBytes": LIMIT })).ok();
    assert!(piece_of(&whole) == scrubbed_report() && whole["truncated"] == false);
    let start = fixture.call(REPORT, json!({ "maxBytes": 20_000 })).ok();
    assert_eq!((&start["truncated"], text(&start["incomplete"])), (&json!(true), "tooLong"));
    let rest =
        fixture.call(REPORT, json!({ "maxBytes": LIMIT, "offset": start["nextOffset"] })).ok();
    assert!([piece_of(&start), piece_of(&rest)].concat() == scrubbed_report());
    assert_eq!(fixture.site.seen().len(), 2);

    let endless = fixture.get("/v1/after?5");
    assert!(endless["incomplete"] == "tooLong" && endless.to_string().len() <= RESULT_BYTES);
    assert_mentions(&endless["note"], "1 MiB");
}

#[test]
fn text_in_another_character_set_and_long_headers_fit_too() {
    let mut fixture = Fixture::new(&[]);
    let latin = json!({ "url": fixture.site.url("/v1/latin?9000") });
    assert!(read_all(|it| fixture.client.call(FETCH, it), &latin) == [0xe9; 9000]);
    assert_eq!(fixture.get("/v1/headers?4").get("omittedHeaders"), None);

    let first = fixture.get("/v1/headers?20");
    assert!(first["body"] == "short" && first.to_string().len() <= RESULT_BYTES);
    let (mut lines, mut offset) = (String::new(), first["headersOffset"].clone());
    while !offset.is_null() {
        let mut piece = fixture.call("/v1/headers?20", json!({ "offset": offset })).ok();
        assert!(piece.to_string().len() <= RESULT_BYTES);
        lines += text(&piece["headersText"]);
        offset = piece["nextOffset"].take();
    }
    assert_mentions(&lines, &format!("location: {}\n", "l".repeat(20_000)));
    assert_eq!(lines.matches(&format!(": {}\n", "h".repeat(1000))).count(), 20);
    assert_eq!(fixture.site.seen().len(), 3);
}

#[test]
fn reading_on_needs_no_second_approval() {
    let mut fixture = Fixture::new(&["--ask"]);
    let post = fixture.post();
    let id =
        fixture.client.call(FETCH, post.clone()).refused("APPROVAL_REQUIRED")["approvalId"].take();
    fixture.home.ok(&["approve", text(&id)]);
    let approved = with(post, "approvalId", id);
    assert!(read_all(|it| fixture.client.call(FETCH, it), &approved) == scrubbed_report());
    assert_eq!(fixture.site.seen().len(), 1);
}

#[test]
fn a_lock_a_freeze_an_hour_or_many_newer_answers_end_it_and_nothing_is_sent() {
    let mut fixture = Fixture::new(&[]);
    let unlock =
        |fixture: &mut Fixture| fixture.client.call("sovr_identity_unlock", json!({})).ok();
    let endings: [&dyn Fn(&mut Fixture); 5] = [
        &|fixture| {
            fixture.client.call("sovr_identity_lock", json!({})).ok();
            fixture.read_on().refused("LOCKED");
            unlock(fixture);
        },
        &|fixture| {
            fixture.home.ok(&["freeze", "alice"]);
            fixture.read_on().refused("FROZEN");
            fixture.home.ok(&["unfreeze", "alice"]);
            unlock(fixture);
        },
        &|fixture| {
            fixture.home.ok(&["freeze", "@home"]);
            assert_mentions(&fixture.read_on().refused("NOT_FOUND"), "freeze");
            fixture.home.ok(&["unfreeze", "@home"]);
        },
        &|fixture| fixture.home.shift_clocks(3_600_000, 3_600_000),
        &|fixture| {
            (0..16).for_each(|more| drop(fixture.get(&format!("/v1/report?{}", 600 + more))))
        },
    ];
    for end in endings {
        fixture.get(REPORT);
        fixture.read_on().ok();
        end(&mut fixture);
        assert_mentions(&fixture.read_on().refused("NOT_FOUND"), "sends nothing");
    }
    assert_eq!(fixture.site.seen().len(), 5 + 16);
}

#[test]
fn it_is_read_through_a_broker_until_that_is_frozen() {
    let fixture = Fixture::new(&[]);
    let (agent, served) = (remote_agent(&fixture.home, "far"), fixture.home.serve(&[]));
    fixture.home.ok(&["secret", "grant", "api", "--to", "far", "--url", &fixture.site.url("/v1")]);
    let elsewhere = empty_home();
    let mut client = remote_client(&elsewhere, &agent, &served).start();
    assert!(read_all(|it| client.call(FETCH, it), &fixture.post()) == scrubbed_report());
    let piece = with(fixture.post(), "offset", 100);
    fixture.home.ok(&["freeze", "@home"]);
    client.call(FETCH, piece.clone()).refused("FROZEN");
    fixture.home.ok(&["unfreeze", "@home"]);
    client.call(FETCH, piece).refused("NOT_FOUND");
    assert_eq!(fixture.site.seen().len(), 1);
}

#[test]
fn over_http_it_is_one_agents_and_with_a_database_any_replica_has_it() {
    let fixture = Fixture::new(&[]);
    let (home, elsewhere) = (&fixture.home, empty_home());
    let (agent, other) = (remote_agent(home, "far"), remote_agent(home, "other"));
    for who in ["far", "other"] {
        home.ok(&["secret", "grant", "api", "--to", who, "--url", &fixture.site.url("/v1")]);
    }
    let mut replicas = vec![home.serve(&[])];
    replicas.extend(home.environment().contains_key("SOVR_DATABASE_URL").then(|| home.serve(&[])));
    let bridge = |agent, at: usize| {
        let url = format!("http://{}", replicas[at].address);
        remote_client(&elsewhere, agent, &replicas[at]).args(&["--connect", &url]).start()
    };
    let (mut bridges, mut turn) =
        (Vec::from_iter((0..replicas.len()).map(|at| bridge(&agent, at))), 0);
    let in_turn = |arguments| {
        turn += 1;
        bridges[turn % replicas.len()].call(FETCH, arguments)
    };
    assert!(read_all(in_turn, &fixture.post()) == scrubbed_report());
    let piece = with(fixture.post(), "offset", 100);
    bridge(&other, 0).call(FETCH, piece.clone()).refused("NOT_FOUND");
    let alice = replicas[0].with_key(&home.key("alice", "secrets", &["--identity", "alice"]));
    alice.call(FETCH, piece.clone()).refused("NOT_FOUND");
    assert_nowhere(home, "Zoë said", &[]);

    home.ok(&["freeze", "@home"]);
    // A server that has not seen a freeze yet sees it now.
    alice.call(FETCH, piece.clone());
    home.ok(&["unfreeze", "@home"]);
    bridges[0].call(FETCH, piece).refused("NOT_FOUND");
    assert_eq!(fixture.site.seen().len(), 1);
}
