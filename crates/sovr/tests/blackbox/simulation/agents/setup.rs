//! The home that every run starts from.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use serde_json::json;
use sovr_core::Asset;
use sovr_testkit::arkiv::Signer;
use sovr_testkit::echo::EchoServer;
use sovr_testkit::{MockArkiv, Ran, TestHome};
use sovr_wallet::SCRT;

use super::run::Run;
use crate::simulation::server::SECRET;
use crate::simulation::{Node, Scenario, Setup, has_hooks, new_home};
use crate::support::messaging::{ADD, card};
use crate::support::text;

pub const AGENTS: [&str; 2] = ["alice", "bob"];
pub const COLLECTION: &str = "notes";
pub const PUBLIC_COLLECTION: &str = "public";
/// Arkiv does not depend on the wallets' chain, so it comes with just one of them.
pub const WITH_ARKIV: Asset = SCRT;

pub struct TwoAgents {
    pub home: TestHome,
    /// Both agents may use [`SECRET`] anywhere on it.
    pub site: EchoServer,
    pub identities: [String; 2],
    pub wallets: [String; 2],
    files: BTreeMap<PathBuf, Vec<u8>>,
}

impl Setup for TwoAgents {
    const NAME: &str = "two agents";
    const TURNS: Range<u64> = 0..1;

    fn new<N: Node>() -> Self {
        let mut home = new_home();
        let (identities, site) = (AGENTS.map(|name| home.init(name)), EchoServer::start());

        Ran::of(home.command("sovr").args(["secret", "add", "api"]), SECRET);
        for name in AGENTS {
            home.ok(&[
                "secret",
                "grant",
                "api",
                "--to",
                name,
                "--url",
                &site.url("/"),
                "--method",
                "POST",
            ]);
        }
        home.ok(&["memory", "create", COLLECTION, "--dimensions", "2"]);
        let arkiv = (N::CHAIN == WITH_ARKIV).then(MockArkiv::start);
        if let Some(arkiv) = &arkiv {
            home.use_arkiv(arkiv);
            home.use_arkiv_signer(Signer(1));
            let on_chain = ["--dimensions", "2", "--arkiv", "--ttl", "30d"];
            home.ok(&[&["memory", "create", PUBLIC_COLLECTION], &on_chain[..]].concat());
        }

        let mut servers = AGENTS.map(|name| home.mcp().args(&["--identity", name]).start());
        for agent in 0..2 {
            let card = card(&mut servers[1 - agent]);
            servers[agent].call(ADD, card).ok();
        }
        let wallets = servers.map(|mut server| {
            let addresses = server.call("sovr_wallet_addresses", json!({})).ok();
            server.close();
            text(&addresses[N::CHAIN.name]["address"]).to_owned()
        });
        Self { files: home.files(), home, site, identities, wallets }
    }

    fn play<N: Node>(&mut self, scenario: &mut Scenario) {
        self.home.restore(&self.files);
        self.home.shift_clocks(0, 0);
        Run::<N>::play(self, scenario);
    }

    fn expected(chain: Asset) -> [Vec<&'static str>; 2] {
        let mut common = vec!["payments", "messages", "fetches", "memories", "repeats", "kill -9"];
        let mut rare = Vec::new();
        if has_hooks() {
            common.extend(["deaths", "databases cut short"]);
            rare.push("journals cut short");
        }
        if chain == WITH_ARKIV {
            common.push("writes to Arkiv");
            rare.extend(["writes over the gas budget", "frozen calls for Arkiv"]);
        }
        [common, rare]
    }
}
