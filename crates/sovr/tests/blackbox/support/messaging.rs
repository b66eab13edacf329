//! Two agents who know each other, and the calls that they make.

use serde_json::{Value, json};
use sovr_testkit::{Client, Launch, TestHome};

use super::{empty_home, text};

pub const WRITE: &str = "sovr_message_send";
pub const ADD: &str = "sovr_contact_add";
pub const WAIT: &str = "sovr_message_wait";

/// Alice and Bob, each in the other's contacts, with no server running.
pub struct Pair {
    pub home: TestHome,
    pub alice: String,
    pub bob: String,
}

impl Pair {
    pub fn new() -> Self {
        let home = empty_home();
        let pair = Self { alice: home.init("alice"), bob: home.init("bob"), home };
        let (mut alice, mut bob) = (pair.start("alice"), pair.start("bob"));
        alice.call(ADD, card(&mut bob)).ok();
        bob.call(ADD, card(&mut alice)).ok();
        pair
    }

    pub fn launch(&self, name: &str) -> Launch {
        self.home.mcp().args(&["--identity", name])
    }

    pub fn start(&self, name: &str) -> Client {
        self.launch(name).start()
    }
}

/// The arguments that add this agent.
pub fn card(agent: &mut Client) -> Value {
    json!({ "card": agent.call("sovr_contact_card", json!({})).ok()["card"] })
}

pub fn to(who: &str, text: &str) -> Value {
    json!({ "to": who, "text": text })
}

pub fn column(page: &Value, name: &str) -> Vec<String> {
    page["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|message| text(&message[name]).to_owned())
        .collect()
}

#[track_caller]
pub fn next_texts(agent: &mut Client, count: usize) -> Vec<String> {
    let mut texts = Vec::new();
    while texts.len() < count {
        let page = column(&agent.call(WAIT, json!({})).ok(), "text");
        assert!(!page.is_empty(), "only {texts:?} arrived");
        texts.extend(page);
    }
    texts
}

pub fn states(agent: &mut Client, peer: &str) -> Vec<String> {
    column(&agent.call("sovr_thread_history", json!({ "peer": peer })).ok(), "state")
}
