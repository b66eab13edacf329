//! An identity's journals, read from their documented lines with none of the product's code.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;
use sovr_testkit::TestHome;

use crate::support::text;

/// One that was signed.
#[derive(Debug, Clone)]
pub struct Payment {
    pub id: String,
    pub transfer: Value,
    pub amount: u64,
    pub versions: Vec<Version>,
    /// The name of each step, oldest first.
    pub steps: Vec<String>,
    /// The cause, if it is stuck.
    pub stuck_by: Option<String>,
    /// The line that gave it a final state.
    pub end: Option<Value>,
    pub is_audited: bool,
}

#[derive(Debug, Clone)]
pub struct Version {
    /// For a purchase, its authorization's nonce.
    pub txid: String,
    pub fee: u64,
    pub cancels: bool,
    pub by_owner: bool,
}

impl Payment {
    pub fn has(&self, step: &str) -> bool {
        self.steps.iter().any(|it| it == step)
    }

    pub fn version(&self, txid: &str) -> Option<&Version> {
        self.versions.iter().find(|version| version.txid == txid)
    }

    pub fn is_purchase(&self) -> bool {
        self.transfer["purchase"].is_object()
    }
}

pub fn payments(home: &TestHome, identity: &str) -> Vec<Payment> {
    let ledger = lines(&home.file(identity, "spend-ledger.jsonl"));
    let audit = fs::read_to_string(home.file(identity, "audit.jsonl")).unwrap();
    let mut by_id = BTreeMap::<_, Vec<_>>::new();
    for line in &ledger {
        by_id.entry(line["id"].as_str().unwrap_or_default()).or_default().push(line);
    }
    let number = |value: &Value| text(value).parse::<u64>().unwrap();
    let payment = |reserved: &Value| {
        let own = || by_id[text(&reserved["id"])].iter().copied();
        let version = |line: &Value| Version {
            txid: text(&line["txid"]).to_owned(),
            fee: number(line.get("fee").unwrap_or(&reserved["fee"])),
            cancels: line["cancels"] == true,
            by_owner: line["byOwner"].as_bool().unwrap_or(reserved["by"].is_string()),
        };
        let is_end = |line: &&Value| {
            ["confirmed", "cancelled", "failed", "expired"].contains(&text(&line["step"]))
        };
        let state = own().rfind(|line| !["repeated", "attributed"].contains(&text(&line["step"])));
        Payment {
            id: text(&reserved["id"]).to_owned(),
            transfer: reserved["transfer"].clone(),
            amount: number(&reserved["transfer"]["amount"]),
            versions: own().filter(|line| line["sealed"].is_string()).map(version).collect(),
            steps: own().map(|line| text(&line["step"]).to_owned()).collect(),
            stuck_by: state.and_then(|line| line["cause"].as_str()).map(str::to_owned),
            end: own().find(is_end).cloned(),
            is_audited: audit.contains(&format!("\"paymentId\":{}", reserved["id"])),
        }
    };
    let all = ledger.iter().filter(|line| line["step"] == "reserved").map(payment);
    all.filter(|payment| !payment.versions.is_empty()).collect()
}

/// Without a last line that is torn, or still being written.
pub fn lines(journal: &Path) -> Vec<Value> {
    let all = fs::read_to_string(journal).unwrap_or_default();
    let mut lines = Vec::from_iter(all.lines().map(serde_json::from_str));
    lines.pop_if(|last| last.is_err());
    lines.into_iter().map(Result::unwrap).collect()
}
