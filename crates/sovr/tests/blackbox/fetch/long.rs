//! A long answer that was not paid for comes in pieces, from one request.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use sovr_core::result_size::RESULT_BYTES;
use sovr_testkit::Outcome;
use sovr_testkit::echo::report;

use super::{FETCH, LIMIT, Scene};
use crate::sealed::{assert_nowhere, far_agent, far_client};
use crate::world::{assert_mentions, empty_home, text, with};

const REPORT: &str = "/v1/report?1500";

pub fn piece_of(result: &Value) -> Vec<u8> {
    match result["bodyBase64"].as_str() {
        Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap(),
        None => text(&result["body"]).into(),
    }
}

/// As a model does that fills in every field, and follows `nextOffset`.
#[track_caller]
pub fn read_all(mut call: impl FnMut(Value) -> Outcome, request: &Value) -> Vec<u8> {
    let (mut whole, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let mut result = call(with(request.clone(), "offset", offset)).ok();
        assert!(result.to_string().len() <= RESULT_BYTES, "{}", result.to_string().len());
        whole.extend(piece_of(&result));
        offset = result["nextOffset"].take();
        assert_eq!(result["truncated"], !offset.is_null());
        assert_eq!(result["size"] == whole.len(), offset.is_null());
    }
    whole
}

fn scrubbed_report() -> Vec<u8> {
    report(1500, "[REDACTED]").into_bytes()
}

impl Scene {
    fn post(&self) -> Value {
        json!({ "url": self.site.url(REPORT), "method": "POST", "body": "run it" })
    }

    fn read_on(&mut self) -> Outcome {
        self.call(REPORT, json!({ "offset": 100 }))
    }
}

#[test]
fn a_post_is_read_in_pieces_from_one_request_also_as_a_duplicate() {
    let mut scene = Scene::new(&[]);
    let post = with(scene.post(), "idempotencyKey", "a");
    assert!(read_all(|it| scene.client.call(FETCH, it), &post) == scrubbed_report());
    let piece = with(post.clone(), "offset", 100);
    for (name, other) in [("body", "other"), ("method", "PUT"), ("idempotencyKey", "b")] {
        scene.client.call(FETCH, with(piece.clone(), name, other)).refused("NOT_FOUND");
    }
    scene.client.call(FETCH, with(post.clone(), "offset", LIMIT)).refused("INVALID_INPUT");

    let mut later = scene.home.mcp().args(&["--tools", "secrets"]).start();
    later.call(FETCH, piece).refused("NOT_FOUND");
    assert_eq!(later.call(FETCH, post.clone()).ok()["duplicate"], true);
    assert!(read_all(|it| later.call(FETCH, it), &post) == scrubbed_report());
    assert_eq!(scene.site.seen().len(), 1);
    assert_nowhere(&scene.home, "Zoë said", &[]);
}

#[test]
fn a_program_gets_as_much_as_it_asks_for() {
    let mut scene = Scene::new(&[]);
    let whole = scene.call(REPORT, json!({ "maxBytes": LIMIT })).ok();
    assert!(piece_of(&whole) == scrubbed_report() && whole["truncated"] == false);
    let start = scene.call(REPORT, json!({ "maxBytes": 20_000 })).ok();
    assert_eq!((&start["truncated"], text(&start["incomplete"])), (&json!(true), "tooLong"));
    let rest = scene.call(REPORT, json!({ "maxBytes": LIMIT, "offset": start["nextOffset"] })).ok();
    assert!([piece_of(&start), piece_of(&rest)].concat() == scrubbed_report());
    assert_eq!(scene.site.seen().len(), 2);

    let endless = scene.get("/v1/after?5");
    assert!(endless["incomplete"] == "tooLong" && endless.to_string().len() <= RESULT_BYTES);
    assert_mentions(&endless["note"], "1 MiB");
}

#[test]
fn text_in_another_character_set_and_long_headers_fit_too() {
    let mut scene = Scene::new(&[]);
    let latin = json!({ "url": scene.site.url("/v1/latin?9000") });
    assert!(read_all(|it| scene.client.call(FETCH, it), &latin) == [0xe9; 9000]);
    assert_eq!(scene.get("/v1/headers?4").get("omittedHeaders"), None);

    let first = scene.get("/v1/headers?20");
    assert!(first["body"] == "short" && first.to_string().len() <= RESULT_BYTES);
    let (mut lines, mut offset) = (String::new(), first["headersOffset"].clone());
    while !offset.is_null() {
        let mut piece = scene.call("/v1/headers?20", json!({ "offset": offset })).ok();
        assert!(piece.to_string().len() <= RESULT_BYTES);
        lines += text(&piece["headersText"]);
        offset = piece["nextOffset"].take();
    }
    assert_mentions(&lines, &format!("location: {}\n", "l".repeat(20_000)));
    assert_eq!(lines.matches(&format!(": {}\n", "h".repeat(1000))).count(), 20);
    assert_eq!(scene.site.seen().len(), 3);
}

#[test]
fn reading_on_needs_no_second_approval() {
    let mut scene = Scene::new(&["--ask"]);
    let post = scene.post();
    let id =
        scene.client.call(FETCH, post.clone()).refused("APPROVAL_REQUIRED")["approvalId"].take();
    scene.home.ok(&["approve", text(&id)]);
    let approved = with(post, "approvalId", id);
    assert!(read_all(|it| scene.client.call(FETCH, it), &approved) == scrubbed_report());
    assert_eq!(scene.site.seen().len(), 1);
}

#[test]
fn a_lock_a_freeze_an_hour_or_many_newer_answers_end_it_and_nothing_is_sent() {
    let mut scene = Scene::new(&[]);
    let unlock = |scene: &mut Scene| scene.client.call("sovr_identity_unlock", json!({})).ok();
    let endings: [&dyn Fn(&mut Scene); 5] = [
        &|scene| {
            scene.client.call("sovr_identity_lock", json!({})).ok();
            scene.read_on().refused("LOCKED");
            unlock(scene);
        },
        &|scene| {
            scene.home.ok(&["freeze", "alice"]);
            scene.read_on().refused("FROZEN");
            scene.home.ok(&["unfreeze", "alice"]);
            unlock(scene);
        },
        &|scene| {
            scene.home.ok(&["freeze", "@home"]);
            assert_mentions(&scene.read_on().refused("NOT_FOUND"), "freeze");
            scene.home.ok(&["unfreeze", "@home"]);
        },
        &|scene| scene.home.shift_clocks(3_600_000, 3_600_000),
        &|scene| (0..16).for_each(|more| drop(scene.get(&format!("/v1/report?{}", 600 + more)))),
    ];
    for end in endings {
        scene.get(REPORT);
        scene.read_on().ok();
        end(&mut scene);
        assert_mentions(&scene.read_on().refused("NOT_FOUND"), "sends nothing");
    }
    assert_eq!(scene.site.seen().len(), 5 + 16);
}

#[test]
fn it_is_read_through_a_broker_until_that_is_frozen() {
    let scene = Scene::new(&[]);
    let (agent, served) = (far_agent(&scene.home, "far"), scene.home.serve(&[]));
    scene.home.ok(&["secret", "grant", "api", "--to", "far", "--url", &scene.site.url("/v1")]);
    let elsewhere = empty_home();
    let mut client = far_client(&elsewhere, &agent, &served).start();
    assert!(read_all(|it| client.call(FETCH, it), &scene.post()) == scrubbed_report());
    let piece = with(scene.post(), "offset", 100);
    scene.home.ok(&["freeze", "@home"]);
    client.call(FETCH, piece.clone()).refused("FROZEN");
    scene.home.ok(&["unfreeze", "@home"]);
    client.call(FETCH, piece).refused("NOT_FOUND");
    assert_eq!(scene.site.seen().len(), 1);
}

#[test]
fn over_http_it_is_one_agents_and_with_a_database_any_replica_has_it() {
    let scene = Scene::new(&[]);
    let (home, elsewhere) = (&scene.home, empty_home());
    let (agent, other) = (far_agent(home, "far"), far_agent(home, "other"));
    for who in ["far", "other"] {
        home.ok(&["secret", "grant", "api", "--to", who, "--url", &scene.site.url("/v1")]);
    }
    let mut replicas = vec![home.serve(&[])];
    replicas.extend(home.environment().contains_key("SOVR_DATABASE_URL").then(|| home.serve(&[])));
    let bridge = |agent, at: usize| {
        let url = format!("http://{}", replicas[at].address);
        far_client(&elsewhere, agent, &replicas[at]).args(&["--connect", &url]).start()
    };
    let (mut bridges, mut turn) =
        (Vec::from_iter((0..replicas.len()).map(|at| bridge(&agent, at))), 0);
    let in_turn = |arguments| {
        turn += 1;
        bridges[turn % replicas.len()].call(FETCH, arguments)
    };
    assert!(read_all(in_turn, &scene.post()) == scrubbed_report());
    let piece = with(scene.post(), "offset", 100);
    bridge(&other, 0).call(FETCH, piece.clone()).refused("NOT_FOUND");
    let alice = replicas[0].with_key(&home.key("alice", "secrets", &["--identity", "alice"]));
    alice.call(FETCH, piece.clone()).refused("NOT_FOUND");
    assert_nowhere(home, "Zoë said", &[]);

    home.ok(&["freeze", "@home"]);
    // A server that has not seen a freeze yet sees it now.
    alice.call(FETCH, piece.clone());
    home.ok(&["unfreeze", "@home"]);
    bridges[0].call(FETCH, piece).refused("NOT_FOUND");
    assert_eq!(scene.site.seen().len(), 1);
}
