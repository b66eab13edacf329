//! The home that every run starts from.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use serde_json::json;
use sovr_testkit::echo::EchoServer;
use sovr_testkit::{Ran, TestHome};

use crate::chains::stand_in::StandIn;
use crate::messaging::{ADD, card};
use crate::world::text;

pub const AGENTS: [&str; 2] = ["alice", "bob"];
pub const SECRET: &str = "sk-planted-in-the-simulation";
pub const COLLECTION: &str = "notes";

pub struct Stage {
    pub home: TestHome,
    /// Both agents may use [`SECRET`] anywhere on it.
    pub site: EchoServer,
    pub identities: [String; 2],
    pub wallets: [String; 2],
    files: BTreeMap<PathBuf, Vec<u8>>,
}

impl Stage {
    pub fn new<N: StandIn>() -> Self {
        let program = env::var("SOVR_TEST_PROGRAM");
        let mut home = TestHome::new(program.as_deref().unwrap_or(env!("CARGO_BIN_EXE_sovr")));
        home.set_env("SOVR_BTC_NETWORK", "regtest");
        home.set_env("SOVR_TEST_OWNER_WAIT_MS", "0");
        home.set_env("SOVR_TEST_SCRT_WAIT_MS", "0");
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

        let mut servers = AGENTS.map(|name| home.mcp().args(&["--identity", name]).start());
        for agent in 0..2 {
            let card = card(&mut servers[1 - agent]);
            servers[agent].call(ADD, card).ok();
        }
        let wallets = servers.map(|mut server| {
            let addresses = server.call("sovr_wallet_addresses", json!({})).ok();
            server.close();
            text(&addresses[N::CHAIN.name()]["address"]).to_owned()
        });
        Self { files: home.files(), home, site, identities, wallets }
    }

    pub fn reset(&self) {
        self.home.restore(&self.files);
        self.home.shift_clocks(0, 0);
    }
}
