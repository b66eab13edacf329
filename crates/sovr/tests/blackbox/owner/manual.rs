//! The `sovr` commands of the README and the getting-started page, run as they are printed.

use std::fs;
use std::path::Path;

use serde_json::json;
use sovr_testkit::{MockEvm, MockLcd, Ran, TestHome};

use crate::support::{LARGE, SEND, assert_mentions, empty_home, request_approval, with};

/// The id that the getting-started page uses as an example.
const PRINTED_ID: &str = "51e5e62ab06b0f76";

#[test]
fn the_readme_works() {
    let home = empty_home();
    fs::write(home.scratch(".env"), "GITHUB_TOKEN=ghp_0123456789abcdef\n").unwrap();
    commands(include_str!("../../../../../README.md")).for_each(|line| run(&home, line));

    assert_mentions(&fs::read_to_string(home.scratch(".claude.json")).unwrap(), "mcpServers");
    let mut buyer = home.mcp().args(&["--identity", "buyer"]).start();
    assert_mentions(&buyer.call("list_items", json!({})).ok(), "api.github.com");
    assert_mentions(&buyer.call("sovr_wallet_balance", json!({ "chain": "btc" })).ok(), "0.01");
}

#[test]
fn getting_started_works() {
    let (mut home, lcd, evm) = (empty_home(), MockLcd::start(), MockEvm::start());
    home.set_env("SOVR_SCRT_LCD_URL", lcd.url());
    home.set_env("SOVR_USDC_RPC_URL", evm.url());
    let start = |name| home.mcp().args(&["--identity", name]).start();
    let mut lines = commands(include_str!("../../../../../docs/getting-started.md"));
    lines.by_ref().take_while(|line| *line != "sovr approvals").for_each(|line| run(&home, line));

    let shop = start("shop").call("sovr_wallet_addresses", json!({})).ok();
    let payment = json!({ "chain": "btc", "to": shop["btc"]["address"], "amount": LARGE });
    let mut shopper = start("shopper");
    let id = request_approval(&mut shopper, payment.clone());
    assert_mentions(&home.ok(&["approvals"]), &id);
    run(&home, &lines.next().unwrap().replace(PRINTED_ID, &id));
    shopper.call(SEND, with(payment.clone(), "approvalId", id)).ok();

    lines.for_each(|line| run(&home, line));
    shopper.call(SEND, payment).refused("FROZEN");
}

fn commands(page: &str) -> impl Iterator<Item = &str> {
    let blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.flat_map(str::lines).filter(|line| line.starts_with("sovr "))
}

fn run(home: &TestHome, line: &str) {
    let programs = Path::new(env!("CARGO_BIN_EXE_sovr")).parent().unwrap();
    let ran = Ran::of(home.command("/bin/sh").args(["-c", line]).env("PATH", programs), "");
    assert_eq!(ran.code, Some(0), "{line}: {ran:?}");
}
