//! Grants for well-known services, proposed or asked for by name.

use serde_json::{Value, json};
use sovr_testkit::TestHome;

use crate::support::project::plant;
use crate::support::secrets::{basic, home_with, reason_of, store};
use crate::support::site::Site;
use crate::support::terminal::Terminal;
use crate::support::{assert_mentions, id_in, text, with};

const FETCH: &str = "sovr_fetch";
const VARIABLES: &str = "OPENAI_API_KEY=planted-openai\nPORT=3000\nOUR_KEY=planted-own
STRIPE_SECRET_KEY=planted-stripe";

/// What the vault would do with this request. Nothing is sent.
fn verdict(home: &TestHome, label: &str, method: &str, url: &str) -> &'static str {
    let ran = home.run(&["--json", "secret", "explain", label, "--url", url, "--method", method]);
    let explained: Value = serde_json::from_str(&ran.stdout).unwrap();
    match (explained["allowed"].as_bool().unwrap(), explained["ask"] == true) {
        (false, _) => "denied",
        (true, true) => "asks",
        (true, false) => "allowed",
    }
}

fn proposed(printed: &str) -> Vec<String> {
    let result: Value = serde_json::from_str(printed).unwrap();
    result["proposals"].as_array().unwrap().iter().map(|it| text(&it["service"]).into()).collect()
}

#[test]
fn without_a_terminal_a_proposal_is_a_command_and_grants_nothing() {
    let home = home_with("FIRST=planted-first");
    assert_eq!(
        proposed(&store(&home, &["import", "-", "--json"], VARIABLES)),
        ["openai", "stripe"]
    );
    let printed = store(&home, &["import", "-", "--profile", "dev"], VARIABLES);
    assert_mentions(&printed, "secret grant dev/OPENAI_API_KEY --service openai");
    assert_mentions(&printed, "https://api.stripe.com, where each write asks you");
    assert!(!printed.contains("planted"), "{printed}");
    let added = store(&home, &["add", "ANTHROPIC_API_KEY", "--json"], "planted-anthropic");
    assert_eq!(proposed(&added), ["anthropic"]);
    assert_eq!(home.json(&["secret", "grants"])["grants"], json!([]));
}

#[test]
fn at_a_terminal_the_owner_accepts_each_and_what_is_granted_is_not_proposed_again() {
    let home = home_with("FIRST=planted-first");
    let file = plant(&home, ".env", VARIABLES);
    let mut terminal = Terminal::run(&home, &["secret", "import", file.to_str().unwrap()]);
    terminal.answer("[y/N]", "y");
    terminal.answer("[y/N]", "");
    assert_mentions(&terminal.finish(0), "secret grant STRIPE_SECRET_KEY --service stripe");
    let chat = "https://api.openai.com/v1/chat/completions";
    assert_eq!(verdict(&home, "OPENAI_API_KEY", "POST", chat), "allowed");
    assert_eq!(verdict(&home, "STRIPE_SECRET_KEY", "GET", "https://api.stripe.com/v1"), "denied");
    assert_eq!(proposed(&store(&home, &["import", "-", "--json"], VARIABLES)), ["stripe"]);
}

#[test]
fn a_service_is_granted_by_name_and_its_writes_ask_where_they_move_money_or_make_keys() {
    let home = home_with(VARIABLES);
    home.ok(&["secret", "grant", "STRIPE_SECRET_KEY", "--service", "stripe"]);
    home.ok(&["secret", "grant", "OUR_KEY", "--service", "OpenAI"]);
    for (label, method, url, expected) in [
        ("STRIPE_SECRET_KEY", "GET", "https://api.stripe.com/v1/charges", "allowed"),
        ("STRIPE_SECRET_KEY", "POST", "https://api.stripe.com/v1/refunds", "asks"),
        ("STRIPE_SECRET_KEY", "DELETE", "https://api.stripe.com/v1/customers/1", "asks"),
        ("STRIPE_SECRET_KEY", "GET", "https://api.openai.com/v1/models", "denied"),
        ("OUR_KEY", "POST", "https://api.openai.com/v1/responses", "allowed"),
        ("OUR_KEY", "POST", "https://api.openai.com/v1/organization/admin_api_keys", "asks"),
    ] {
        assert_eq!(verdict(&home, label, method, url), expected, "{method} {url}");
    }
    assert!(home.json(&["secret", "services"])["services"].as_array().unwrap().len() >= 30);
}

#[test]
fn with_a_url_the_service_is_granted_there_and_not_at_its_own_hosts() {
    let (home, site, label) = (home_with(VARIABLES), Site::start(), "STRIPE_SECRET_KEY");
    home.ok(&["secret", "grant", label, "--service", "stripe", "--url", &site.url("")]);
    for url in ["https://api.stripe.com/v1", "https://files.stripe.com/v1"] {
        assert_eq!(verdict(&home, label, "GET", url), "denied");
    }
    let (mut client, read) = (home.mcp().start(), json!({ "url": site.url("/v1/refunds") }));
    client.call(FETCH, read.clone()).ok();
    let either = ["Bearer planted-stripe".to_owned(), basic("planted-stripe:")];
    assert!(either.contains(&site.last().headers["authorization"]), "{:?}", site.last());

    let write = with(read, "method", "POST");
    let id = id_in(&client.call(FETCH, write.clone()).refused("APPROVAL_REQUIRED"));
    assert_eq!(site.seen().len(), 1);
    home.ok(&["approve", &id]);
    client.call(FETCH, with(write, "approvalId", id)).ok();
    assert_eq!(site.last().method, "POST");
}

#[test]
fn an_unknown_service_or_one_whose_second_value_is_missing_grants_nothing() {
    let home = home_with("TWILIO_AUTH_TOKEN=planted-twilio");
    let grant = |service| ["secret", "grant", "TWILIO_AUTH_TOKEN", "--service", service];
    assert_mentions(&reason_of(&home, &grant("twillio")), "twilio");
    assert_mentions(&reason_of(&home, &grant("twilio")), "TWILIO_ACCOUNT_SID");
    assert_eq!(home.json(&["secret", "grants"])["grants"], json!([]));
    store(&home, &["add", "TWILIO_ACCOUNT_SID"], "planted-account");
    home.ok(&grant("twilio"));
}
