//! What was bought arrives byte for byte, in a form that its reader can use.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sovr_home::Home;
use sovr_home::store::rusqlite::Connection;
use sovr_home::store::{Database, seal};
use sovr_keys::{Keys, Passphrase};
use sovr_testkit::evm::{PRICE, SELLER};
use sovr_testkit::{Client, LEGACY, MockEvm, Outcome, PASSPHRASE, Ran};

use super::{Buyer, FETCH, buyer};
use crate::support::chains::StandIn;
use crate::support::secrets::{piece_of, read_all};
use crate::support::{assert_mentions, empty_home, eventually, text, with};

const SECRET: &str = "planted-heron-7731";
const RESULT_BYTES: usize = 12_000;
const MIB: usize = 1 << 20;
const DAY_MS: i64 = 86_400_000;

impl Buyer {
    fn order_of(&self, item: &str) -> Value {
        with(self.order(), "url", format!("{}/shop/{item}", self.node.url()))
    }
}

fn goods(item: &str) -> Vec<u8> {
    MockEvm::goods(item, "").1
}

/// The file that a result names, which must be private and as the result describes it.
#[track_caller]
fn file_of(result: &Value) -> Vec<u8> {
    let path = Path::new(text(&result["file"]));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let bytes = fs::read(path).unwrap();
    let digest = hex::encode(Sha256::digest(&bytes));
    assert_eq!((&result["size"], &result["sha256"]), (&json!(bytes.len()), &json!(digest)));
    bytes
}

/// Gives the result, and any image that comes with it.
fn call_for_image(client: &mut Client, order: Value) -> (Value, Option<Vec<u8>>) {
    let response = client.request("tools/call", json!({ "name": FETCH, "arguments": order }));
    let image = response["result"]["content"].get(1).map(|block| {
        assert_eq!((text(&block["type"]), text(&block["mimeType"])), ("image", "image/png"));
        BASE64_STANDARD.decode(text(&block["data"])).unwrap()
    });
    (Outcome::of(&response).ok(), image)
}

#[test]
fn an_image_is_shown_and_filed_and_a_very_large_one_only_filed() {
    let (alice, mut client) = buyer();
    for (item, is_shown) in [("picture?200000", true), ("picture?750001", false)] {
        let (result, image) = call_for_image(&mut client, alice.order_of(item));
        assert!(file_of(&result) == goods(item) && image == is_shown.then(|| goods(item)));
        assert_eq!(
            (&result["truncated"], text(&result["contentType"])),
            (&json!(!is_shown), "image/png")
        );
        assert!(text(&result["file"]).ends_with(".png") && result.to_string().len() < 2000);
    }
}

#[test]
fn a_client_that_would_drop_the_image_gets_no_structured_content() {
    let (alice, _) = buyer();
    let mut client = alice.home.mcp().spawn();
    let info = json!({ "name": "codex-mcp-client", "version": "1" });
    client.request(
        "initialize",
        json!({ "protocolVersion": LEGACY, "capabilities": {}, "clientInfo": info }),
    );
    client.notify("notifications/initialized", json!({}));
    let call = json!({ "name": FETCH, "arguments": alice.order_of("picture?5000") });
    let result = client.request("tools/call", call)["result"].take();
    assert_eq!(
        (result.get("structuredContent"), text(&result["content"][1]["type"])),
        (None, "image")
    );
    assert_mentions(&text(&result["content"][0]["text"]), r#""delivered":true"#);
}

#[test]
fn long_text_comes_as_its_start_and_a_file_and_short_text_stays_sealed() {
    let (alice, mut client) = buyer();
    let (item, order) = ("prose?80000", alice.order_of("prose?80000"));
    let result = client.call(FETCH, order.clone()).ok();
    assert!(file_of(&result) == goods(item) && goods(item).starts_with(&piece_of(&result)));
    assert_eq!(
        (&result["truncated"], &result["nextOffset"]),
        (&json!(true), &json!(piece_of(&result).len()))
    );
    assert!((RESULT_BYTES - 500..=RESULT_BYTES).contains(&result.to_string().len()));

    let at_once = piece_of(&client.call(FETCH, with(order.clone(), "maxBytes", MIB)).ok());
    assert!(at_once.len() > MIB - 4 && goods(item).starts_with(&at_once));
    client.call(FETCH, with(order.clone(), "maxBytes", MIB + 1)).refused("INVALID_INPUT");
    let within_a_character = client.call(FETCH, with(order, "offset", 3)).ok();
    assert!(
        within_a_character["offset"] == 2 && text(&within_a_character["body"]).starts_with('ë')
    );

    let short = client.call(FETCH, alice.order()).ok();
    assert_eq!((&short["truncated"], short.get("file")), (&json!(false), None));
    let is_plain = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).contains("the goods");
    assert!(!alice.home.files().values().any(is_plain));
    assert_eq!(alice.node.paid_to(SELLER), 2 * PRICE);
}

#[test]
fn another_machine_reads_in_pieces_for_a_week_and_never_buys_again_by_an_offset() {
    let (alice, _) = buyer();
    let served = alice.home.serve(&[]);
    let far = served.with_key(&alice.home.key("far", "wallet,secrets", &["--identity", "alice"]));
    let orders = ["noise?30000", "prose?2000"]
        .map(|item| (item, with(alice.order_of(item), "idempotencyKey", item)));
    let mut files = Vec::new();
    for (_, order) in &orders {
        far.call(FETCH, with(order.clone(), "offset", 1)).refused("NOT_FOUND");
        // Some models fill in every field.
        files.push(far.call(FETCH, with(order.clone(), "offset", 0)).ok()["file"].take());
    }
    assert!(text(&files[0]).ends_with(".bin"), "the seller's type names no file");

    alice.home.shift_clocks(6 * DAY_MS, 6 * DAY_MS);
    for (item, order) in &orders {
        let (mut whole, mut offset) = (Vec::new(), json!(0));
        while !offset.is_null() {
            let mut result = far.call(FETCH, with(order.clone(), "offset", offset)).ok();
            assert!(result.to_string().len() <= RESULT_BYTES);
            whole.extend(piece_of(&result));
            offset = result["nextOffset"].take();
            assert_eq!(result["truncated"], !offset.is_null());
        }
        assert!(whole == goods(item), "{item}");
        far.call(FETCH, with(order.clone(), "offset", whole.len() + 1)).refused("INVALID_INPUT");
    }
    let again = with(orders[0].1.clone(), "offset", 1);
    far.call(FETCH, with(again.clone(), "idempotencyKey", "new")).refused("NOT_FOUND");
    let poor = served.with_key(&alice.home.key("poor", "secrets", &["--identity", "alice"]));
    poor.call(FETCH, json!({ "url": again["url"], "offset": 1 })).refused("NOT_FOUND");

    alice.home.shift_clocks(8 * DAY_MS, 8 * DAY_MS);
    let _next_server = alice.client();
    eventually("the files are gone", || !files.iter().any(|file| Path::new(text(file)).exists()));
    far.call(FETCH, again).refused("NOT_FOUND");
    assert_eq!(alice.node.chain().visits.len(), 4);
    assert_eq!(alice.node.paid_to(SELLER), 2 * PRICE);
}

#[test]
fn a_bridge_carries_an_image_and_a_piece() {
    let (alice, _) = buyer();
    let add = ["agent", "add", "far", "--identity", "alice", "--scopes", "wallet,secrets"];
    let (agent, served, elsewhere) = (alice.home.json(&add), alice.home.serve(&[]), empty_home());
    let mut bridge = (elsewhere.mcp())
        .args(&["--connect", &format!("http://{}", served.address)])
        .env("ABADGE_AGENT_ID", text(&agent["agentId"]))
        .env("ABADGE_PRIVATE_KEY_PATH", text(&agent["privateKeyPath"]))
        .start();
    let (order, picture) = (alice.order_of("picture?20000"), goods("picture?20000"));
    assert!(call_for_image(&mut bridge, order.clone()).1.as_ref() == Some(&picture));
    assert!(piece_of(&bridge.call(FETCH, with(order, "offset", 15_000)).ok()) == picture[15_000..]);
    assert_eq!(alice.node.paid_to(SELLER), PRICE);
}

#[test]
fn an_answer_that_the_first_release_kept_is_still_given() {
    let (alice, mut client) = buyer();
    let id = text(&client.call(FETCH, alice.order()).ok()["payment"]["paymentId"]).to_owned();
    client.close();
    let dir = Home::at(alice.home.path()).find(Some("alice")).unwrap();
    let goods = Connection::open(dir.file("store/purchases.db")).unwrap();
    let request: String =
        goods.query_row("DELETE FROM purchases RETURNING request", [], |row| row.get(0)).unwrap();

    let words = dir.open_keystore(&Passphrase::from(PASSPHRASE.to_owned())).unwrap();
    let answer = json!({ "status": 200, "headers": {}, "body": "as of old", "truncated": false, "untrusted": true });
    let sealed = seal(&Keys::derive(&words).unwrap(), &format!("answers/{id}"), &(request, answer));
    let table = "CREATE TABLE answers (name TEXT PRIMARY KEY, at INTEGER, sealed BLOB)";
    let mut answers = Database::open(&dir.file("store/answers.db"), &[table]).unwrap();
    let row = (id, sealed.unwrap());
    answers.write(|db| Ok(db.execute("INSERT INTO answers VALUES (?, 0, ?)", row)?)).unwrap();
    assert_eq!(alice.client().call(FETCH, alice.order()).ok()["body"], "as of old");
}

#[test]
fn a_secret_is_taken_out_of_long_and_binary_goods_here_and_at_a_broker() {
    let (alice, local) = buyer();
    let shop = format!("{}/shop", alice.node.url());
    // A short field that is never sent matches by chance, and must be left alone.
    let fields = json!({ "key": SECRET, "region": "eu" }).to_string();
    Ran::of(alice.home.command("sovr").args(["secret", "add", "token", "--fields"]), &fields);
    let agent = alice.home.json(&["agent", "add", "far", "--scopes", "secrets"]);
    for who in ["alice", "far"] {
        alice.home.ok(&["secret", "grant", "token", "--field", "key", "--to", who, "--url", &shop]);
    }
    let served = alice.home.serve(&[]);
    let brokered = (alice.home.mcp())
        .env("ABADGE_API_URL", format!("http://{}", served.address))
        .env("ABADGE_AGENT_ID", text(&agent["agentId"]))
        .env("ABADGE_PRIVATE_KEY_PATH", text(&agent["privateKeyPath"]))
        .start();
    for (mut client, key) in [(local, "here"), (brokered, "there")] {
        for item in ["noise?20000", "prose?56000"] {
            let order = with(alice.order_of(item), "idempotencyKey", format!("{key} {item}"));
            let result = client.call(FETCH, with(order, "secret", "token")).ok();
            assert!(
                file_of(&result) == MockEvm::goods(item, "Bearer [REDACTED]").1,
                "{key} {item}"
            );
            assert_eq!((&result["redacted"], result.get("incomplete")), (&json!(1), None));
        }
    }
    let has_it = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).contains(SECRET);
    assert!(!alice.home.files().values().any(has_it));
}

#[test]
fn a_bought_token_arrives_unless_an_oauth_request_asked_for_it() {
    let (alice, mut client) = buyer();
    Ran::of(alice.home.command("sovr").args(["secret", "add", "api"]), SECRET);
    alice.home.ok(&["secret", "grant", "api", "--url", &format!("{}/shop", alice.node.url())]);
    for (item, token) in [("pass", "bought"), ("pass?grant_type=password", "[WITHHELD]")] {
        let order = with(with(alice.order_of(item), "secret", "api"), "idempotencyKey", item);
        let result = client.call(FETCH, order).ok();
        assert_eq!(result["body"], json!({ "access_token": token }).to_string());
    }
}

#[test]
fn reading_on_in_goods_gives_no_piece_of_a_later_unpaid_answer() {
    let (alice, mut client) = buyer();
    let (order, whole) = (alice.order_of("prose?2000"), goods("prose?2000"));
    let offset = client.call(FETCH, order.clone()).ok()["nextOffset"].as_u64().unwrap();
    let rest_is_bought = |client: &mut Client, call: &Value| {
        let piece = piece_of(&client.call(FETCH, with(call.clone(), "offset", offset)).ok());
        !piece.is_empty() && whole[offset as usize..].starts_with(&piece)
    };
    alice.node.chain().plea = "Pay first. ".repeat(4000);
    let mut unpaid = order.clone();
    unpaid.as_object_mut().unwrap().remove("maxPrice");
    assert_eq!(client.call(FETCH, unpaid.clone()).ok()["status"], 402);
    assert!(rest_is_bought(&mut client, &order) && !rest_is_bought(&mut client, &unpaid));
    assert_eq!(client.call(FETCH, with(unpaid.clone(), "offset", 0)).ok()["status"], 200);
    assert!(rest_is_bought(&mut client, &unpaid));
}

#[test]
fn a_wipe_removes_what_that_identity_bought() {
    let (alice, mut client) = buyer();
    let file = client.call(FETCH, alice.order_of("prose?2000")).ok()["file"].take();
    alice.home.init("bob");
    let wipe = |name| alice.home.ok(&["freeze", name, "--wipe", "--yes"]);
    wipe("bob");
    alice.home.ok(&["backup", "alice", "--out", alice.home.scratch("alice.age").to_str().unwrap()]);
    alice.home.ok(&["freeze", "alice", "--wipe"]);
    assert!(Path::new(text(&file)).exists());
    wipe("alice");
    let is_plain = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).contains("Zoë said");
    assert!(!alice.home.files().values().any(is_plain));
}

#[test]
fn a_paid_redirect_is_a_delivery() {
    let (alice, mut client) = buyer();
    let result = client.call(FETCH, alice.order_of("moved")).ok();
    assert_eq!((&result["status"], &result["headers"]["location"]), (&json!(303), &json!("/done")));
    assert!(result["payment"]["delivered"] == true && result["payment"]["txid"].is_string());
}

#[test]
fn a_sellers_listing_is_readable_and_its_header_is_left_to_programs() {
    let (alice, mut client) = buyer();
    let ask = json!({ "url": alice.order()["url"] });
    let result = client.call(FETCH, ask.clone()).ok();
    let listing = &result["payment"]["seller"];
    assert_eq!(
        (text(&listing["description"]), &listing["untrusted"]),
        ("Today's weather", &json!(true))
    );
    assert_eq!(listing["inputSchema"]["properties"]["queryParams"]["required"][0], "city");
    assert_eq!(result["headers"].get("payment-required"), None);
    assert_eq!(result["omittedHeaders"], json!(["payment-required"]));
    let raw = client.call(FETCH, with(ask, "maxBytes", MIB)).ok();
    assert!(raw["headers"]["payment-required"].is_string());
}

#[test]
fn a_free_answer_that_is_no_text_keeps_its_bytes_and_a_long_one_comes_in_pieces() {
    let (alice, mut client) = buyer();
    let result = client.call(FETCH, alice.order_of("free-noise?5000")).ok();
    assert!(piece_of(&result) == goods("noise?5000") && result["truncated"] == false);
    for item in ["free-noise?30000", "free-prose?2000"] {
        let whole = read_all(|arguments| client.call(FETCH, arguments), &alice.order_of(item));
        assert!(whole == goods(item), "{item}");
    }
    assert_eq!(alice.node.chain().visits.len(), 3);
    let (_, image) = call_for_image(&mut client, alice.order_of("free-picture?5000"));
    assert!(image == Some(goods("picture?5000")));
}

#[test]
fn goods_for_which_no_file_can_be_made_are_kept_without_one() {
    let (alice, _) = buyer();
    let mut client = alice.faulty_client("fail:purchase.file");
    let order = with(alice.order_of("noise?30000"), "maxBytes", MIB);
    let result = client.call(FETCH, order).ok();
    assert!(piece_of(&result) == goods("noise?30000") && result.get("file").is_none());
}

#[test]
fn an_answer_that_breaks_off_or_never_ends_says_so() {
    let (alice, mut client) = buyer();
    let ask = json!({ "url": alice.order()["url"], "maxBytes": MIB });
    let demand = text(&client.call(FETCH, ask).ok()["headers"]["payment-required"]).to_owned();
    let seller = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", seller.local_addr().unwrap());
    let spending = json!({ "spending": { "daily_max": { "usdc": "1" }, "sellers": [url] } });
    alice.home.write_policy(&alice.address, &spending.to_string());
    std::thread::spawn(move || {
        for mut buyer in seller.incoming().flatten().take(4) {
            let mut request = vec![0; 8192];
            let count = buyer.read(&mut request).unwrap();
            let request = String::from_utf8_lossy(&request[..count]);
            let reply = match (request.contains("payment-signature"), request.contains("/endless"))
            {
                (false, _) => {
                    format!("402 Pay\r\nconnection: close\r\npayment-required: {demand}\r\n\r\n")
                }
                (true, false) => "200 OK\r\ncontent-length: 9\r\n\r\nhalf".to_owned(),
                (true, true) => "200 OK\r\n\r\n".to_owned(),
            };
            write!(buyer, "HTTP/1.1 {reply}").unwrap();
            while reply == "200 OK\r\n\r\n" && buyer.write_all(&[0; 1 << 16]).is_ok() {}
        }
    });
    for (path, why, size, named) in
        [("broken", "brokeOff", 4, "broke off"), ("endless", "tooLong", 100 * MIB, "100 MiB")]
    {
        let result = client.call(FETCH, with(alice.order(), "url", format!("{url}/{path}"))).ok();
        assert_eq!((text(&result["incomplete"]), &result["size"]), (why, &json!(size)));
        assert_eq!(result["truncated"], true);
        assert_mentions(&result["note"], named);
    }
}
