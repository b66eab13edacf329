//! A reply loses the secret, and nothing else.

use std::net::TcpListener;

use sovr_testkit::echo::{EchoServer, encodings};

use super::{BEARER, DENIED, Fixture, SECRET};
use crate::support::assert_mentions;
use crate::support::site::{Message, Site, reply};

const ZIP: &[u8] = b"PK\x03\x04 and whatever is packed";

#[test]
fn an_echo_in_any_encoding_or_compression_is_redacted() {
    let site = EchoServer::start();
    let fixture = Fixture::new(site.url("/v1"), &[]);
    for path in ["/echo", "/gzip", "/deflate", "/bare-deflate"] {
        let mut reply = fixture.get(path);
        let body = reply.with_status(200);
        assert_eq!(body.matches("[REDACTED]").count(), encodings(SECRET).len(), "{body}");
        assert!(!reply.headers.contains_key("content-encoding"));
        let all = format!("{body}{:?}", reply.headers);
        assert!(encodings(SECRET).iter().all(|form| !all.contains(form)), "{all}");
    }
}

#[test]
fn a_secret_is_found_wherever_a_chunk_ends() {
    let site = Site::silent();
    let fixture = Fixture::new(site.url("/v1"), &[]);
    let pending = fixture.run.begin("GET", &fixture.url, &[BEARER], "");
    let mut answer = site.await_request().begin("text/plain");
    let mut reply = Message::read(pending).unwrap();
    for at in 1..SECRET.len() {
        // The line's arrival shows that the proxy has read the first part without the second.
        answer.chunk(&format!("line {at}.\n\n{}", &SECRET[..at]));
        reply.expect(&format!("line {at}.\n\n"));
        answer.chunk(&format!("{}.\n\n", &SECRET[at..]));
        reply.expect("[REDACTED].\n\n");
    }
    answer.chunk("ends with sk-");
    answer.chunk("");
    assert_eq!(reply.ok(), "ends with sk-");
}

#[test]
fn each_event_arrives_before_the_next_is_sent() {
    let site = Site::silent();
    let fixture = Fixture::new(site.url("/v1"), &[]);
    for (content_type, events) in [
        ("text/event-stream", [":\n\n", "data: {\"text\":\"sk\"}\n\n", "data: sk-\r\n\r\n"]),
        ("application/x-ndjson", ["{}\n", "{\"text\":\"Zoë\"}\n", "{\"done\":true}\n"]),
    ] {
        let pending = fixture.run.begin("GET", &fixture.url, &[BEARER], "");
        let mut answer = site.await_request().begin(content_type);
        let mut reply = Message::read(pending).unwrap();
        for event in events {
            answer.chunk(event);
            reply.expect(event);
        }
        answer.chunk("");
        assert_eq!(reply.ok(), "");
    }
}

#[test]
fn binary_replies_stay_as_they_are_and_only_short_ones_keep_a_length() {
    let noise = |length| {
        let mut random = fastrand::Rng::with_seed(7);
        Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(length))
    };
    let site = Site::answering(move |seen| {
        let body = [noise(seen.target["/v1/".len()..].parse().unwrap()), SECRET.into()].concat();
        reply("200 OK\ncontent-type: application/octet-stream\netag: \"7\"", body)
    });
    let fixture = Fixture::new(site.url("/v1"), &[]);
    for (length, keeps_length) in [(200 << 10, true), (1 << 20, false)] {
        let mut reply = fixture.get(&format!("/{length}"));
        assert!(reply.bytes() == [noise(length), "[REDACTED]".into()].concat());
        assert_eq!(reply.headers.contains_key("content-length"), keeps_length);
        assert_eq!(reply.headers["etag"], "\"7\"");
    }
}

#[test]
fn a_redirect_is_not_followed_and_cookies_and_new_tokens_are_kept_back() {
    let site = Site::answering(|seen| match seen.method.as_str() {
        "POST" => reply("200 OK", r#"{"access_token":"minted-4417-aaaa","expires_in":60}"#),
        _ => reply(&format!("302 Found\nlocation: /v1/b?key={SECRET}\nset-cookie: a=1"), ""),
    });
    let fixture = Fixture::new(site.url("/v1"), &[]);
    let moved = fixture.get("/a");
    assert_eq!((moved.status(), site.seen().len()), (302, 1));
    assert_eq!(moved.headers["location"], "/v1/b?key=[REDACTED]");
    assert!(!moved.headers.contains_key("set-cookie"));
    let minted = fixture.run.send("POST", &site.url("/v1/oauth/token"), &[BEARER], "a=1").ok();
    assert_eq!(minted, r#"{"access_token":"[WITHHELD]","expires_in":60}"#);
}

#[test]
fn a_reply_to_a_request_without_a_placeholder_is_scrubbed_too() {
    let site = Site::answering(|_| reply("200 OK\nset-cookie: a=1", format!("last key: {SECRET}")));
    let fixture = Fixture::new(site.url("/v1"), &[]);
    let mut reply = fixture.run.get(&site.url("/v1/log"), &[]);
    assert_eq!(reply.with_status(200), "last key: [REDACTED]");
    assert_eq!(reply.headers["set-cookie"], "a=1");
}

#[test]
fn archives_ranges_and_unknown_codings_pass_only_under_a_grant_that_says_so() {
    let site = Site::answering(|seen| match seen.target.as_str() {
        "/v1/zip" => reply("200 OK\ncontent-type: application/zip", ZIP),
        "/v1/mislabelled" => reply("200 OK\ncontent-type: text/plain", ZIP),
        "/v1/br" => reply("200 OK\ncontent-encoding: br", "coded"),
        _ => reply("206 Partial Content\ncontent-range: bytes 0-3/9", "part"),
    });
    let range = [BEARER, "Range: bytes=0-3"];
    let strict = Fixture::new(site.url("/v1"), &[]);
    assert_mentions(&strict.run.get(&strict.url, &range).refused(DENIED), "--archives");
    assert!(site.seen().is_empty());
    for path in ["/zip", "/mislabelled", "/br"] {
        assert_mentions(&strict.get(path).refused(DENIED), "--archives");
    }

    let lenient = Fixture::new(site.url("/v1"), &["--archives"]);
    assert_eq!(lenient.run.get(&lenient.url, &range).with_status(206), "part");
    assert_eq!(site.last().headers["range"], "bytes=0-3");
    assert_eq!(lenient.get("/zip").bytes(), ZIP);
    assert_eq!(lenient.get("/br").headers["content-encoding"], "br");
}

#[test]
fn a_reply_that_breaks_off_is_not_passed_on_as_whole() {
    let site = Site::silent();
    let fixture = Fixture::new(site.url("/v1"), &[]);
    let pending = fixture.run.begin("GET", &fixture.url, &[BEARER], "");
    let mut answer = site.await_request().begin("text/plain");
    let mut reply = Message::read(pending).unwrap();
    answer.chunk(&format!("begun.\n\n{}", &SECRET[..SECRET.len() - 1]));
    reply.expect("begun.\n\n");
    drop(answer);
    assert!(reply.chunk().is_err());
}

#[test]
fn a_site_that_hangs_up_is_a_bad_gateway_whose_text_has_no_secret() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let fixture = Fixture::new(url, &["--query", "key"]);
    let pending = fixture.run.begin("GET", &format!("{}?key=$KEY", fixture.url), &[], "");
    std::thread::spawn(move || drop(listener.accept()));
    let said = Message::read(pending).unwrap().with_status(502);
    assert!(said.starts_with("sovr run: ") && !said.contains(SECRET), "{said}");
}

#[test]
fn leaving_the_placeholder_out_gets_no_reply_that_hides_the_secret() {
    let site = Site::answering(|seen| match seen.target.as_str() {
        "/v1/zip" => reply("200 OK", ZIP),
        _ => reply("200 OK", &seen.headers["accept-encoding"]),
    });
    let Fixture { run, url, .. } = &Fixture::new(site.url("/v1"), &[]);
    assert_eq!(run.get(url, &["Accept-Encoding: br, zstd"]).ok(), "identity");
    run.get(url, &["Range: bytes=0-3"]).refused(DENIED);
    run.get(&site.url("/v1/zip"), &[]).refused(DENIED);
}

#[test]
fn gits_lines_keep_the_lengths_that_they_state() {
    let head = "200 OK\ncontent-type: application/x-git-receive-pack-result";
    let site = Site::answering(|_| reply(head, format!("0024ng {SECRET}\n0000")));
    let expected = format!("0024ng {}\n0000", "*".repeat(SECRET.len()));
    assert_eq!(Fixture::new(site.url("/v1"), &[]).get("").ok(), expected);
}
