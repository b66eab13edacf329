//! Helpers that several groups of tests share. Most start from a [`World`]: a funded agent, a
//! policy and a stand-in node.

pub mod chains;
pub mod console;
mod database;
pub mod holder;
#[cfg(target_os = "linux")]
pub mod jail;
pub mod memory;
pub mod messaging;
pub mod notes;
pub mod owner;
pub mod project;
pub mod proxied;
pub mod proxy;
pub mod relay;
pub mod secrets;
pub mod site;
pub mod terminal;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use sovr_testkit::esplora::MockEsplora;
use sovr_testkit::{Client, Form, TestHome};

pub const SEND: &str = "sovr_payment_send";
pub const STATUS: &str = "sovr_identity_status";

pub const PAYEE: &str = "bcrt1qw508d6qejxtdg4y5r3zarvary0c5xw7kygt080";
pub const OTHER_PAYEE: &str = "bcrt1qrp33g0q5c5txsp9arysrx4k6zdkfs4nce4xj0gdcccefvpysxf3qzf4jry";

pub const POLICY: &str = "\
spending:
  per_tx_max: { btc: 0.001 }
  daily_max: { btc: 0.002 }
  require_human_above: { btc: 0.0005 }
";
/// Under [`POLICY`], this goes through at once.
pub const SMALL: &str = "0.0001";
/// Under [`POLICY`], this needs the owner.
pub const LARGE: &str = "0.0006";

pub struct World {
    pub home: TestHome,
    pub node: MockEsplora,
    /// The identity, which is named `alice` and unlocks itself.
    pub address: String,
}

impl World {
    /// Alice holds one confirmed coin of 1 BTC, and no server is running.
    pub fn new(policy: &str) -> Self {
        let (mut home, node) = (empty_home(), MockEsplora::start());
        home.use_esplora("regtest", node.url());
        let address = home.init("alice");
        home.write_policy(&address, policy);
        let addresses = home.mcp().start().call("sovr_wallet_addresses", json!({})).ok();
        node.fund(text(&addresses["btc"]["address"]), 100_000_000);
        Self { home, node, address }
    }

    /// A server whose client shows no forms.
    pub fn client(&self) -> Client {
        self.home.mcp().start()
    }

    pub fn client_with_forms(&self, revision: &'static str) -> Client {
        self.home.mcp().revision(revision).forms().start()
    }

    /// How many transactions the node has taken.
    pub fn payments(&self) -> usize {
        self.node.accepted().len()
    }

    /// How many of alice's audit entries have this action.
    pub fn audited(&self, action: &str) -> usize {
        let log = fs::read_to_string(self.home.file(&self.address, "audit.jsonl")).unwrap();
        log.matches(&format!("\"action\":\"{action}\"")).count()
    }
}

pub fn empty_home() -> TestHome {
    let mut home = TestHome::new(env!("CARGO_BIN_EXE_sovr"));
    database::attach_if_asked(&mut home);
    home
}

/// Restores one fixed identity, and gives its address.
#[track_caller]
pub fn restore_from_words(home: &TestHome) -> String {
    let words = format!("{}wrong", "zoo ".repeat(11));
    let ran = sovr_testkit::Ran::of(home.command("sovr").args(["restore", "--json"]), &words);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    text(&serde_json::from_str::<Value>(&ran.stdout).unwrap()["address"]).to_owned()
}

/// The arguments of a payment to [`PAYEE`].
pub fn payment(amount: &str) -> Value {
    json!({ "chain": "btc", "to": PAYEE, "amount": amount })
}

/// The same arguments, with one added or replaced.
pub fn with(mut arguments: Value, name: &str, value: impl Into<Value>) -> Value {
    arguments[name] = value.into();
    arguments
}

/// A payment of [`LARGE`] that names an approval.
pub fn approved_payment(id: &str) -> Value {
    with(payment(LARGE), "approvalId", id)
}

/// Asks for a payment that needs the owner, where no form comes up, and gives its approval id.
#[track_caller]
pub fn request_approval(client: &mut Client, arguments: Value) -> String {
    text(&client.call(SEND, arguments).refused("APPROVAL_REQUIRED")["approvalId"]).to_owned()
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
pub fn assert_mentions(whole: &impl ToString, part: &str) {
    let whole = whole.to_string();
    assert!(whole.contains(part), "{part:?} is missing from: {whole}");
}

/// The Bitcoin part of `sovr_policy_status`.
#[track_caller]
pub fn budget(client: &mut Client) -> Value {
    client.call("sovr_policy_status", json!({})).ok()["spending"]["btc"].take()
}

/// Makes programs that start from now on stop at a fault point. The file that this gives exists
/// while one is stopped there, and removing it lets that program go on.
pub fn pause_at(home: &mut TestHome, point: &str) -> PathBuf {
    let paused = home.scratch("paused");
    home.set_env("SOVR_TEST_FAULT", format!("pause:{point}:{}", paused.display()));
    paused
}

/// Waits until a program has reached the point of [`pause_at`], and lets it go on.
#[track_caller]
pub fn await_and_resume(paused: &Path) {
    eventually("the fault point is reached", || paused.exists());
    fs::remove_file(paused).unwrap();
}

/// Waits for something that another process does in its own time.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    for _ in 0..9000 {
        if happened() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("gave up waiting until {what}");
}

pub fn has_ended(pid: &str) -> bool {
    let state = match fs::read_to_string(format!("/proc/{pid}/stat")) {
        Ok(stat) => return stat.contains(") Z "),
        Err(_) if Path::new("/proc/self").exists() => return true,
        Err(_) => Command::new("ps").args(["-o", "state=", "-p", pid]).output().unwrap().stdout,
    };
    matches!(state.trim_ascii(), [] | [b'Z', ..])
}

/// What Claude Code shows of a form in a window of 80 columns.
pub fn on_screen(form: &Form) -> String {
    let lines = form.message.lines().take(3).map(|line| String::from_iter(line.chars().take(74)));
    Vec::from_iter(lines).join("\n")
}

pub fn edit_json(path: &Path, edit: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    edit(&mut value);
    fs::write(path, value.to_string()).unwrap();
}

pub fn id_in(refusal: &Value) -> String {
    text(&refusal["approvalId"]).to_owned()
}
