//! The two homes that every run starts from.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use serde_json::json;
use sovr_core::Asset;
use sovr_testkit::TestHome;
use sovr_wallet::{BTC, SCRT, USDC};

use super::run::Run;
use crate::simulation::{Node, Scenario, Setup, new_home};
use crate::support::terminal::Terminal;
use crate::support::text;

pub const BUYER: usize = 0;
pub const SELLER: usize = 1;

pub struct TwoHomes(pub [Party; 2]);

pub struct Party {
    pub name: &'static str,
    pub home: TestHome,
    pub identity: String,
    pub wallet: String,
    pub words: String,
    files: BTreeMap<PathBuf, Vec<u8>>,
}

impl Setup for TwoHomes {
    const NAME: &str = "two homes";
    const TURNS: Range<u64> = 1..3;

    fn new<N: Node>() -> Self {
        Self(["alice", "bob"].map(Party::new::<N>))
    }

    fn play<N: Node>(&mut self, scenario: &mut Scenario) {
        self.0.iter().for_each(Party::reset);
        Run::<N>::play(&mut self.0, scenario);
    }

    fn expected(chain: Asset) -> [Vec<&'static str>; 2] {
        let mut common = vec![
            "payments",
            "invoices settled",
            "invoices settled beside a twin",
            "invoices paid by hand",
            "evictions",
            "restores from an archive",
        ];
        let mut rare = vec![
            "owner's payments",
            "sweeps",
            "calls cancelled in time",
            "calls interrupted",
            "stuck payments",
            "restores from words",
            "balances after a restore",
            "invoices found paid after a restore",
            "power cuts",
            "deaths",
        ];
        match chain {
            SCRT => rare.extend(["prunings", "payments expired"]),
            _ => rare.extend(["reorganisations", "payments seen undone", "payments cancelled"]),
        }
        if [BTC, USDC].contains(&chain) {
            rare.extend(["fees raised", "bumps"]);
        }
        if chain == USDC {
            common.push("purchases delivered");
            rare.extend(["prunings", "deliveries under way", "refusals for want of gas"]);
        }
        [common, rare]
    }
}

impl Party {
    pub fn file(&self, name: &str) -> PathBuf {
        self.home.file(&self.identity, name)
    }

    /// Outside the home.
    pub fn archive(&self) -> String {
        self.home.scratch("archive").to_str().unwrap().to_owned()
    }

    fn new<N: Node>(name: &'static str) -> Self {
        let mut home = new_home();
        home.set_env("SOVR_TEST_DELIVERY_MS", "300");
        home.set_env("SOVR_TEST_FEWER_ADDRESSES", "4");
        let identity = home.init(name);
        let shown = Terminal::run(&home, &["backup", name]).finish(0);
        let words = shown.lines().filter(|line| line.starts_with("  ")).collect();
        let mut server = home.mcp().start();
        let addresses = server.call("sovr_wallet_addresses", json!({})).ok();
        server.close();
        let wallet = text(&addresses[N::CHAIN.name]["address"]).to_owned();
        Self { name, files: home.files(), home, identity, wallet, words }
    }

    fn reset(&self) {
        self.home.restore(&self.files);
        self.home.shift_clocks(0, 0);
        fs::remove_file(self.archive()).ok();
    }
}
