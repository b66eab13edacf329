//! Questions to several chains at once.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use serde_json::json;
use sovr_testkit::TestHome;

use crate::support::{POLICY, World, assert_mentions, empty_home};

const HISTORY: &str = "sovr_payment_history";
const ENDPOINTS: [&str; 3] =
    ["SOVR_BTC_ESPLORA_URL", "SOVR_SCRT_LCD_URL", "SOVR_XMR_WALLET_RPC_URL"];
/// Under every time limit of the program, so that no request is given up before its node answers.
const PATIENCE: Duration = Duration::from_secs(9);

/// One node for each chain, none of which answers until all have been asked.
#[derive(Default)]
struct Barrier {
    arrivals: Mutex<Arrivals>,
    changed: Condvar,
}

#[derive(Default)]
struct Arrivals {
    asked: [bool; ENDPOINTS.len()],
    waited_in_vain: bool,
}

impl Barrier {
    fn start() -> (TestHome, Arc<Self>) {
        let (mut home, barrier) = (empty_home(), Arc::new(Self::default()));
        home.init("alice");
        home.set_env("SOVR_BTC_NETWORK", "regtest");
        for (index, variable) in ENDPOINTS.iter().enumerate() {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            home.set_env(variable, format!("http://{}", listener.local_addr().unwrap()));
            let barrier = Arc::clone(&barrier);
            std::thread::spawn(move || {
                for mut stream in listener.incoming().flatten() {
                    let head = BufReader::new(&stream).lines().map_while(Result::ok);
                    head.take_while(|line| !line.is_empty()).for_each(drop);
                    barrier.arrive(index);
                    stream.write_all(b"HTTP/1.1 503 Down\r\nConnection: close\r\n\r\n").ok();
                }
            });
        }
        (home, barrier)
    }

    fn arrive(&self, index: usize) {
        let mut arrivals = self.arrivals.lock().unwrap();
        arrivals.asked[index] = true;
        self.changed.notify_all();
        let absent = |it: &mut Arrivals| it.asked.contains(&false) && !it.waited_in_vain;
        let (mut arrivals, wait) =
            self.changed.wait_timeout_while(arrivals, PATIENCE, absent).unwrap();
        arrivals.waited_in_vain |= wait.timed_out();
    }

    #[track_caller]
    fn assert_all_met(&self) {
        let arrivals = self.arrivals.lock().unwrap();
        assert_eq!((arrivals.asked, arrivals.waited_in_vain), ([true; 3], false));
    }
}

#[test]
fn history_asks_the_chains_side_by_side() {
    let (home, barrier) = Barrier::start();
    let history = home.mcp().start().call(HISTORY, json!({})).ok();
    barrier.assert_all_met();
    for chain in ["btc", "scrt", "xmr"] {
        assert_eq!(history[chain]["error"]["code"], "UNAVAILABLE", "{history}");
    }
}

#[test]
fn status_and_doctor_ask_the_chains_side_by_side() {
    for command in ["status", "doctor"] {
        let (home, barrier) = Barrier::start();
        home.run(&[command]);
        barrier.assert_all_met();
    }
}

#[test]
fn an_unreachable_or_unconfigured_chain_has_its_error_in_its_own_place() {
    let world = World::new(POLICY);
    let mut client = world.client();
    let history = client.call(HISTORY, json!({})).ok();
    assert_eq!(history["btc"]["records"][0]["amount"], "1");
    assert_eq!(history["scrt"]["error"]["code"], "UNAVAILABLE");
    assert_mentions(&history["xmr"]["skipped"], "not in use");
    let history = client.call(HISTORY, json!({ "chain": "xmr" })).ok();
    assert_eq!(history["xmr"]["error"]["code"], "NOT_CONFIGURED");
    assert_mentions(&history["xmr"]["error"], "walletRpcUrl");
}

#[test]
fn status_shows_every_chain_and_asks_only_those_that_are_named() {
    let mut home = empty_home();
    let node = sovr_testkit::MockEsplora::start();
    home.use_esplora("regtest", node.url());
    let address = home.init("alice");
    let wallets = || home.json(&["status"])["identities"][0]["wallets"].take();
    let [btc, scrt, xmr] = [0, 1, 2];

    let before = wallets();
    assert_eq!(before[btc]["balance"]["confirmed"], "0");
    assert_eq!(before[scrt]["error"]["code"], "UNAVAILABLE", "a variable names it");
    assert!(before[xmr]["address"].is_string() && before[xmr]["skipped"].is_string());
    assert_mentions(&home.ok(&["status"]), "mainnet address and no backup");

    home.write_policy(&address, "spending: { per_tx_max: { xmr: 1 } }");
    assert_eq!(wallets()[xmr]["error"]["code"], "NOT_CONFIGURED");
}
