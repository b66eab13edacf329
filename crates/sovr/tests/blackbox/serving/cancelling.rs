//! A call that is cancelled before its commit has no effect. Payments on stdio are in `chains`.

use std::io::Write;
use std::net::TcpStream;
use std::{fs, thread};

use serde_json::json;
use sovr_home::FileLock;
use sovr_testkit::Ran;
use sovr_testkit::echo::EchoServer;

use crate::support::messaging::{ADD, WRITE, card};
use crate::support::{POLICY, SEND, SMALL, World, eventually, payment};

#[test]
fn over_http_a_notification_or_a_closed_connection_cancels_a_payment() {
    let mut world = World::new(POLICY);
    let (key, paused) =
        (world.home.key("k", "wallet", &["--identity", "alice"]), world.home.scratch("paused"));
    world.home.set_env("SOVR_TEST_FAULT", format!("pause:send.drafted:{}", paused.display()));
    let server = world.home.serve(&[]);
    let client = server.with_key(&key);
    // It leaves the call waiting for its commit, with the server free to hear.
    let held_at_its_commit = || {
        eventually("it is drafted", || paused.exists());
        let lock = FileLock::acquire(&world.home.file(&world.address, "commit.lock")).unwrap();
        fs::remove_file(&paused).unwrap();
        lock
    };

    thread::scope(|scope| {
        let call = scope.spawn(|| client.call(SEND, payment(SMALL)));
        let lock = held_at_its_commit();
        let notice = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
        assert_eq!(client.post("/mcp", notice).status, 202);
        drop(lock);
        call.join().unwrap().refused("UNAVAILABLE");
    });

    let params = json!({ "name": SEND, "arguments": payment(SMALL) });
    let body =
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params }).to_string();
    let (host, length) = (&server.address, body.len());
    let head = format!("host: {host}\r\nauthorization: Bearer {key}\r\ncontent-length: {length}");
    let mut connection = TcpStream::connect(host).unwrap();
    write!(
        connection,
        "POST /mcp HTTP/1.1\r\n{head}\r\ncontent-type: application/json\r\n\r\n{body}"
    )
    .unwrap();
    let lock = held_at_its_commit();
    connection.shutdown(std::net::Shutdown::Write).unwrap();
    std::io::copy(&mut connection, &mut std::io::sink()).ok();
    drop(lock);
    eventually("both have ended", || world.audited("payment.refused") == 2);
    assert_eq!((world.payments(), world.audited("payment.authorized")), (0, 0));
}

#[test]
fn a_cancelled_message_or_use_of_a_secret_does_not_leave() {
    let (world, site) = (World::new(POLICY), EchoServer::start());
    Ran::of(world.home.command("sovr").args(["secret", "add", "api"]), "planted-secret");
    world.home.ok(&["secret", "grant", "api", "--url", &site.url("/")]);
    world.home.init("bob");
    let [mut alice, mut bob] =
        ["alice", "bob"].map(|name| world.home.mcp().args(&["--identity", name]).start());
    alice.call(ADD, card(&mut bob)).ok();
    let calls = |word: &str| {
        let url = site.url(&format!("/{word}/echo"));
        [(WRITE, json!({ "to": "bob", "text": word })), ("sovr_fetch", json!({ "url": url }))]
    };

    let lock = FileLock::acquire(&world.home.file(&world.address, "commit.lock")).unwrap();
    for (tool, arguments) in calls("cancelled") {
        let call = alice.begin(tool, arguments);
        alice.cancel(call);
    }
    alice.tools();
    drop(lock);
    for (tool, arguments) in calls("wanted") {
        alice.call(tool, arguments).ok();
    }
    alice.close();
    assert_eq!((world.audited("message.sent"), site.seen().len()), (1, 1));
}
