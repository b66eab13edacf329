//! `sovr console` over plain HTTP, and the notices that link to it.

use serde_json::json;
use sovr_testkit::echo::EchoServer;

use crate::support::console::Browser;
use crate::support::owner::{OWNER_PASSPHRASE, guarded};
use crate::support::{
    LARGE, PAYEE, POLICY, SEND, SMALL, World, approved_payment, assert_mentions, eventually,
    payment, request_approval, with,
};

const HOSTILE: &str = "<img src=x onerror=alert(1)>\u{1b}[2J";

#[test]
fn a_link_logs_in_once_and_with_the_owners_passphrase() {
    let world = guarded(POLICY);
    let mut browser = Browser::open(&world, &[]);
    for path in ["/", "/parts/pending", "/agents/alice", "/agents/alice/wallets"] {
        assert_eq!(browser.client.get(path).status, 401);
    }
    assert_eq!(browser.client.get(&format!("/login?link={}", browser.link)).status, 200);
    assert_eq!(
        [browser.log_in(""), browser.log_in(OWNER_PASSPHRASE), browser.log_in(OWNER_PASSPHRASE)],
        [403, 200, 403]
    );

    let mut client = world.client();
    let id = request_approval(&mut client, payment(LARGE));
    assert_eq!(browser.act("approve", &browser.approval(&id)).status, 303);
    client.call(SEND, approved_payment(&id)).ok();
    browser.act("logout", "");
    assert_eq!(browser.client.get("/").status, 401);

    let mut guesser = Browser::open(&world, &[]);
    (0..5).for_each(|_| assert_eq!(guesser.log_in("a guess"), 403));
    assert_eq!(guesser.log_in(OWNER_PASSPHRASE), 403);
    let mut late = Browser::open(&world, &[]);
    world.home.shift_clocks(16 * 60_000, 0);
    assert_eq!(late.log_in(OWNER_PASSPHRASE), 403);
}

#[test]
fn another_site_or_a_stolen_cookie_can_do_nothing() {
    let world = World::new(POLICY);
    let mut browser = Browser::open(&world, &["--url", "https://console.example"]);
    browser.log_in("");
    let id = request_approval(&mut world.client(), payment(LARGE));
    let form = format!("token={}&{}", browser.token, browser.approval(&id));
    for (name, value) in
        [("origin", "null"), ("origin", "http://127.0.0.1:1"), ("host", "rebound.example")]
    {
        assert_eq!(browser.client.header(name, value).post("/do/approve", &form).status, 403);
    }
    assert_eq!(browser.client.post("/do/approve", browser.approval(&id)).status, 403);
    assert_eq!(browser.act("approve", &format!("id={id}&shown=other")).status, 409);
    let page = browser.client.get("/");
    assert!(!page.text.contains(&browser.token) && page.text.contains(&id));
    assert_mentions(&page.headers["content-security-policy"], "default-src 'none'");

    let proxied = browser
        .client
        .header("host", "console.example")
        .header("origin", "https://console.example");
    assert_eq!(proxied.post("/do/deny", &form).status, 303);
    assert_eq!(world.audited("approval.denied"), 1);
    drop(browser.console);
    assert_mentions(&world.home.run(&["console", "--listen", "192.0.2.1:0"]).stderr, "loopback");
}

#[test]
fn the_pages_show_money_and_keep_a_memo_text() {
    let world = World::new(POLICY);
    let mut client = world.client();
    client.call(SEND, with(payment(SMALL), "memo", HOSTILE)).ok();
    request_approval(&mut client, with(payment(LARGE), "memo", HOSTILE));
    let mut browser = Browser::open(&world, &[]);
    browser.log_in("");
    let page = |path: &str| browser.client.get(path).text;
    let own = page("/agents/alice");
    assert_eq!(own.matches("&lt;img src=x").count(), 2, "{own}");
    assert!(!own.contains("<img src=x") && !own.contains('\u{1b}'));
    assert_mentions(&own, "<strong>0.0001</strong> of 0.002 BTC");
    assert_mentions(&page("/"), "0.0001 BTC in 14 days");
    assert_mentions(&page("/agents/alice/wallets"), "<svg class=\"qr\"");
    assert_mentions(&page("/parts/balances"), "0.9998");
    assert_mentions(&page("/agents/alice/verification"), "Intact");

    assert_eq!(browser.act("freeze-all", "").status, 303);
    client.call(SEND, payment("0.0002")).refused("FROZEN");
    browser.act("unfreeze", "agent=alice");
    world.client().call(SEND, payment("0.0002")).ok();
}

#[test]
fn a_withdrawal_is_final_and_is_not_held_against_the_agent() {
    let world = World::new(&format!("{POLICY}autonomy: {{ auto_freeze_denials: 1 }}\n"));
    let (mut client, mut browser) = (world.client(), Browser::open(&world, &[]));
    browser.log_in("");
    let id = request_approval(&mut client, payment(LARGE));
    browser.act("approve", &browser.approval(&id));
    assert_mentions(&browser.client.get("/").text, ">Withdraw<");
    assert_eq!(browser.act("deny", &format!("id={id}")).status, 303);
    assert_mentions(&browser.client.get("/").text, ">Withdrawn<");
    client.call("sovr_policy_status", json!({})).ok();
    client.call(SEND, approved_payment(&id)).refused("APPROVAL_DECLINED");
    assert_eq!(world.payments(), 0);
}

#[test]
fn an_approval_that_paid_is_never_called_withdrawn() {
    let world = World::new(POLICY);
    let (mut client, mut browser) = (world.client(), Browser::open(&world, &[]));
    browser.log_in("");
    let id = request_approval(&mut client, payment(LARGE));
    world.home.ok(&["approve", &id]);
    // As after a crash between the ledger's line and the approval's file.
    let file = world.home.file(&world.address, &format!("pending-approvals/{id}.json"));
    let unused = std::fs::read(&file).unwrap();
    client.call(SEND, approved_payment(&id)).ok();
    std::fs::write(&file, unused).unwrap();

    assert_mentions(&world.home.run(&["deny", &id]).stderr, "has been used");
    assert_mentions(&browser.client.get("/parts/pending").text, ">Used<");
}

#[test]
fn an_approval_and_an_auto_freeze_are_announced_without_authority() {
    let inbox = EchoServer::start();
    let policy = |url: &str| {
        format!(
            "{POLICY}autonomy: {{ auto_freeze_denials: 1 }}\napproval: {{ notify_url: '{url}', console_url: 'https://console.example/' }}\n"
        )
    };
    let world = World::new(&policy(&inbox.url("/topic")));
    let mut client = world.client();
    let id = request_approval(&mut client, with(payment(LARGE), "memo", HOSTILE));
    request_approval(&mut client, with(payment(LARGE), "memo", HOSTILE));
    eventually("it is announced", || !inbox.seen().is_empty());
    world.home.ok(&["deny", &id]);
    let [asked, frozen] = inbox.seen().try_into().ok().unwrap();
    assert_mentions(&asked.body, &format!("0.0006 BTC to {PAYEE}"));
    assert_eq!(asked.headers["click"], format!("https://console.example/requests/{id}"));
    assert!(!asked.body.contains("login") && !asked.body.contains("img"), "{}", asked.body);
    assert_eq!(frozen.headers["title"], "Frozen");

    world.home.ok(&["unfreeze"]);
    world.home.write_policy(&world.address, &policy(&inbox.url("/hang-up")));
    let mut client = world.client();
    let id = request_approval(&mut client, payment(LARGE));
    world.home.ok(&["approve", &id]);
    assert_eq!(client.call(SEND, approved_payment(&id)).ok()["duplicate"], json!(false));
}
