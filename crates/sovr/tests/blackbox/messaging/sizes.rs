//! Messages and contacts come in results that a client passes on whole, and nothing is skipped.

use serde_json::{Value, json};
use sovr_core::result_size::{RESULT_BYTES, json_bytes};
use sovr_testkit::Client;

use crate::support::messaging::{ADD, Pair, WAIT, WRITE, card, column, states, to};
use crate::support::{assert_mentions, eventually, text, with};

const INBOX: &str = "sovr_message_inbox";

#[track_caller]
fn small(agent: &mut Client, tool: &str, arguments: Value) -> Value {
    let result = agent.call(tool, arguments).ok();
    assert!(json_bytes(&result) <= RESULT_BYTES, "{tool}: {} bytes", json_bytes(&result));
    result
}

/// The texts of a page, each followed to its end.
fn whole_texts(agent: &mut Client, tool: &str, arguments: &Value, page: &Value) -> Vec<String> {
    let whole = |first: &Value| {
        let (mut all, mut part) = (text(&first["text"]).to_owned(), first.clone());
        while !part["rest"].is_null() {
            let next = with(arguments.clone(), "cursor", part["rest"].take());
            part = small(agent, tool, next)["messages"][0].take();
            assert_eq!(part["offset"], all.len());
            all += text(&part["text"]);
        }
        assert!(first["rest"].is_null() || first["textBytes"] == all.len());
        all
    };
    page["messages"].as_array().unwrap().iter().map(whole).collect()
}

#[test]
fn long_messages_come_in_parts_and_no_cursor_or_mark_skips_one() {
    let pair = Pair::new();
    let (mut alice, mut bob) = (pair.start("alice"), pair.start("bob"));
    let mut texts: Vec<_> = (0..7).map(|n| n.to_string().repeat(4000)).collect();
    texts.insert(3, "é\u{1}\"".repeat(4096));
    texts.iter().for_each(|text| drop(alice.call(WRITE, to("bob", text)).ok()));
    let all = json!({ "peer": "bob", "limit": 51 });
    eventually("all are stored", || {
        column(&alice.call("sovr_thread_history", all.clone()).ok(), "state") == ["delivered"; 8]
    });

    let (mut waited, at_once) = (Vec::new(), json!({ "timeoutMs": 0 }));
    while waited.len() < texts.len() {
        let page = small(&mut bob, WAIT, at_once.clone());
        assert_ne!(page["messages"], json!([]), "{} were shown", waited.len());
        waited.extend(whole_texts(&mut bob, WAIT, &at_once, &page));
        // What was left out is unread for a later server too.
        bob = pair.start("bob");
    }
    assert_eq!(waited, texts);

    let limited = small(&mut bob, WAIT, json!({ "cursor": "0", "limit": 5 }));
    assert_eq!(column(&limited, "text"), texts[..2]);

    for tool in [INBOX, "sovr_thread_history"] {
        let peer = json!({ "peer": "alice", "limit": 50 });
        let mut page = small(&mut bob, tool, with(peer.clone(), "cursor", "0"));
        assert_eq!(page["more"], 6);
        let mut read = whole_texts(&mut bob, tool, &peer, &page);
        while !page["more"].is_null() {
            page = small(&mut bob, tool, with(peer.clone(), "cursor", page["cursor"].take()));
            read.extend(whole_texts(&mut bob, tool, &peer, &page));
        }
        assert_eq!(read, texts);

        page = small(&mut bob, tool, json!({ "peer": "alice" }));
        read = whole_texts(&mut bob, tool, &peer, &page);
        assert_eq!(read, texts[6..]);
        while !page["older"].is_null() {
            assert_mentions(&page["note"], "`older`");
            page = small(&mut bob, tool, with(peer.clone(), "cursor", page["older"].take()));
            read = [whole_texts(&mut bob, tool, &peer, &page), read].concat();
        }
        assert_eq!(read, texts);
    }

    let mut part = small(&mut bob, INBOX, json!({ "cursor": "3" }));
    assert_mentions(&part["note"], "`rest`");
    assert_mentions(&part["note"], "Newer messages");
    while let Some(rest) = part["messages"][0].get("rest").cloned() {
        part = small(&mut bob, INBOX, json!({ "cursor": rest }));
    }
    assert_mentions(&part["note"], "Pass the cursor");
    let next = small(&mut bob, INBOX, json!({ "cursor": part["cursor"] }));
    assert_eq!(column(&next, "text"), texts[4..6]);

    assert_eq!(column(&bob.call(INBOX, json!({ "limit": 51 })).ok(), "text"), texts);
    for cursor in ["4+1", "4+99999", "99+0", "4+-1"] {
        bob.call(INBOX, json!({ "cursor": cursor })).refused("INVALID_INPUT");
    }
}

#[test]
fn a_long_contact_list_comes_in_pages() {
    let pair = Pair::new();
    let mut alice = pair.start("alice");
    for name in ["carol", "dave"] {
        pair.home.init(name);
        alice.call(ADD, card(&mut pair.start(name))).ok();
    }
    for name in ["bob", "carol", "dave"] {
        small(&mut alice, ADD, json!({ "address": name, "notes": "\u{1}".repeat(800) }));
    }
    let names = |page: &Value| -> Vec<Value> {
        page["contacts"].as_array().unwrap().iter().map(|it| it["name"].clone()).collect()
    };
    let first = small(&mut alice, "sovr_contact_list", json!({}));
    assert_eq!((names(&first), &first["total"]), (vec!["bob".into(), "carol".into()], &json!(3)));
    for (limit, shown) in [(1, 1), (3, 2), (51, 3)] {
        let page = alice.call("sovr_contact_list", json!({ "limit": limit })).ok();
        assert_eq!(names(&page).len(), shown);
    }

    alice.call("sovr_contact_remove", json!({ "address": "bob" })).ok();
    let last = small(&mut alice, "sovr_contact_list", json!({ "cursor": first["cursor"] }));
    assert_eq!((names(&last), &last["cursor"]), (vec!["dave".into()], &Value::Null));
}

#[test]
fn a_large_group_still_tells_how_each_member_fared() {
    let pair = Pair::new();
    let mut alice = pair.start("alice");
    let members: Vec<_> = (0..256).map(|n| if n % 2 == 0 { "bob" } else { "nobody" }).collect();
    let group = json!({ "members": members, "text": "all", "idempotencyKey": "k" });
    let sent = small(&mut alice, "sovr_group_send", group.clone());

    let mut fared: Vec<_> =
        sent["results"].as_array().unwrap().iter().map(|it| it["ok"].clone()).collect();
    fared.resize(256, Value::Null);
    for alike in sent["others"].as_array().unwrap() {
        for place in alike["positions"].as_array().unwrap() {
            fared[place.as_u64().unwrap() as usize] = alike["ok"].clone();
        }
    }
    assert_eq!(fared, members.iter().map(|name| *name == "bob").collect::<Vec<_>>());
    let whole = alice.call("sovr_group_send", with(group, "limit", 256)).ok();
    assert_eq!(whole["results"].as_array().unwrap().len(), 256);
    assert_eq!(states(&mut alice, "bob").len(), 1);
}
