//! The spending rules, as a pure function.

use sovr_core::{Amount, Asset, Code, Error, Network};

use super::{Cap, Caps, Mode, Policy};
use crate::Transfer;

/// What counts against the daily caps, on all the networks that share a budget.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub amounts: Amount,
    pub fees: Amount,
}

#[must_use]
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Allow,
    AskOwner,
    Deny(Denial),
}

#[derive(Debug, PartialEq)]
pub struct Denial {
    pub error: Error,
    /// Whether it counts towards auto-freeze. A high network fee is not the agent's fault.
    pub counts_towards_freeze: bool,
}

impl Policy {
    /// `is_recipient` says whether an entry of the payee list spells the transfer's recipient.
    pub fn judge(
        &self,
        transfer: &Transfer,
        fee: Amount,
        used: Usage,
        is_recipient: impl Fn(&str) -> bool,
    ) -> Verdict {
        let Transfer { network, to, amount, .. } = transfer;
        let chain = network.asset;
        let caps = self.caps(chain);
        let coins = |amount| chain.unit.label(amount);
        let fees = |amount| chain.fee_unit.label(amount);

        if let Some(key) = caps.missing_on(network) {
            let message =
                format!("Spending on {network} is denied: spending.{key} has no {chain}.");
            return deny(chain, key, message);
        }
        if let Some(Err(error)) = transfer.purchase.as_ref().map(|it| self.judge_seller(&it.url)) {
            return Verdict::Deny(Denial { error, counts_towards_freeze: true });
        }
        if caps.payees.is_some_and(|payees| !payees.iter().any(|payee| is_recipient(payee))) {
            let message = format!("{to} is not in spending.payees for {chain}.");
            let hint = "Only the owner can add a payee, in sovr-policy.yaml.";
            let error = Error::new(Code::PolicyDenied, message, hint).with("rule", "payees");
            return Verdict::Deny(Denial { error, counts_towards_freeze: true });
        }
        if let Some(cap) = caps.per_tx_max.filter(|cap| amount > cap) {
            let message = format!("{} is over per_tx_max of {}.", coins(*amount), coins(cap));
            return deny(chain, "per_tx_max", message);
        }
        if let Some(cap) = caps.daily_max.filter(|cap| exceeds(used.amounts, *amount, *cap)) {
            let message = format!(
                "{} is over daily_max of {}: {} went in the last 24 hours, which leaves {}.",
                coins(*amount),
                coins(cap),
                coins(used.amounts),
                coins(cap.minus(used.amounts)),
            );
            return deny(chain, "daily_max", message);
        }
        if fee > caps.fee_max {
            let message =
                format!("The fee of {} is over fee_max of {}.", fees(fee), fees(caps.fee_max));
            return deny(chain, "fee_max", message);
        }
        if exceeds(used.fees, fee, caps.daily_fee_max) {
            let message = format!(
                "The fee of {} is over daily_fee_max of {}: fees took {} in the last 24 hours.",
                fees(fee),
                fees(caps.daily_fee_max),
                fees(used.fees),
            );
            return deny(chain, "daily_fee_max", message);
        }
        match caps.require_human_above {
            Some(rung) if self.mode == Mode::Guardian && *amount >= rung => Verdict::AskOwner,
            _ => Verdict::Allow,
        }
    }

    pub(crate) fn judge_seller(&self, url: &str) -> Result<(), Error> {
        if self.sellers.include(url) {
            return Ok(());
        }
        let hint = "Only the owner can add a seller, in sovr-policy.yaml.";
        let error = Error::new(Code::PolicyDenied, "This URL is not in spending.sellers.", hint);
        Err(error.with("rule", "sellers"))
    }
}

impl Caps {
    /// The cap whose absence denies all spending: a mainnet needs both, a test network either.
    pub fn missing_on(&self, network: &Network) -> Option<&'static str> {
        let has_neither = self.per_tx_max.or(self.daily_max).is_none();
        self.first_unset().filter(|_| network.mainnet || has_neither)
    }

    pub(super) fn first_unset(&self) -> Option<&'static str> {
        [Cap::PerTx, Cap::Daily].into_iter().find(|cap| self.get(*cap).is_none()).map(Cap::key)
    }
}

fn exceeds(used: Amount, more: Amount, cap: Amount) -> bool {
    used.0.checked_add(more.0).is_none_or(|total| total > cap.0)
}

fn deny(chain: Asset, key: &str, message: String) -> Verdict {
    let hint = format!(
        "No approval lifts a cap, so do not retry or split the payment. The owner can change it \
         with `sovr-mcp-approve set-autonomy --raise-cap {chain} {key} AMOUNT`."
    );
    let error = Error::new(Code::PolicyDenied, message, hint).with("rule", key);
    Verdict::Deny(Denial { error, counts_towards_freeze: key != Cap::Fee.key() })
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::fixtures::asset;

    const POLICY: &str = "spending:
  per_tx_max: { btc: 0.001, scrt: 10 }
  daily_max: { btc: 0.002 }
  require_human_above: { btc: 0.0005, scrt: 5, xmr: 1 }
";

    struct Case {
        policy: String,
        chain: Asset,
        mainnet: bool,
        amount: u128,
        fee: u128,
        used: Usage,
    }

    fn btc(amount: u128) -> Case {
        let (policy, used) = (POLICY.to_owned(), Usage::default());
        Case { policy, chain: asset("btc"), mainnet: true, amount, fee: 0, used }
    }

    fn used(amounts: u128, fees: u128) -> Usage {
        Usage { amounts: Amount(amounts), fees: Amount(fees) }
    }

    /// "allow", "ask", or the rule that denied.
    fn verdict(case: Case) -> String {
        let network = Network { asset: case.chain, name: "n".into(), mainnet: case.mainnet };
        let amount = Amount(case.amount);
        let transfer = Transfer::plain(network, "shop".into(), amount);
        let policy = Policy::parse(&case.policy, Path::new("p")).unwrap();
        match policy.judge(&transfer, Amount(case.fee), case.used, |payee| payee == "shop") {
            Verdict::Allow => "allow".into(),
            Verdict::AskOwner => "ask".into(),
            Verdict::Deny(denial) => denial.error.details["rule"].as_str().unwrap().into(),
        }
    }

    #[test]
    fn each_limit_holds_to_the_base_unit() {
        let around = |limit: u128, case: &dyn Fn(u128) -> Case| {
            [limit - 1, limit, limit + 1].map(|value| verdict(case(value)))
        };
        assert_eq!(around(50_000, &btc), ["allow", "ask", "ask"]);
        assert_eq!(around(100_000, &btc), ["ask", "ask", "per_tx_max"]);
        let after_spending = |amount| Case { used: used(190_000, 0), ..btc(amount) };
        assert_eq!(around(10_000, &after_spending), ["allow", "allow", "daily_max"]);
        assert_eq!(around(10_000, &|fee| Case { fee, ..btc(1) }), ["allow", "allow", "fee_max"]);
        let after_fees = |fee| Case { fee, used: used(0, 49_000), ..btc(1) };
        assert_eq!(around(1_000, &after_fees), ["allow", "allow", "daily_fee_max"]);
        assert_eq!(verdict(Case { used: used(u128::MAX, 0), ..btc(1) }), "daily_max");
    }

    #[test]
    fn a_missing_cap_denies_on_a_mainnet_and_no_cap_denies_everywhere() {
        assert_eq!(verdict(Case { chain: asset("scrt"), ..btc(1) }), "daily_max");
        assert_eq!(verdict(Case { chain: asset("scrt"), mainnet: false, ..btc(1) }), "allow");
        assert_eq!(verdict(Case { chain: asset("xmr"), mainnet: false, ..btc(1) }), "per_tx_max");
        assert_eq!(verdict(Case { policy: String::new(), mainnet: false, ..btc(1) }), "per_tx_max");
    }

    #[test]
    fn sovereign_mode_drops_the_approval_and_keeps_the_caps() {
        let sovereign = |amount| Case {
            policy: format!("{POLICY}autonomy: {{mode: sovereign}}"),
            ..btc(amount)
        };
        assert_eq!(verdict(sovereign(100_000)), "allow");
        assert_eq!(verdict(sovereign(100_001)), "per_tx_max");
    }

    #[test]
    fn a_payee_list_binds_only_its_chain_and_an_empty_one_allows_nobody() {
        for (payees, expected) in [
            ("btc: [shop]", "allow"),
            ("btc: [other]", "payees"),
            ("btc: ", "payees"),
            ("xmr: []", "allow"),
        ] {
            let policy = format!("{POLICY}  payees: {{ {payees} }}");
            assert_eq!(verdict(Case { policy, ..btc(1) }), expected, "{payees}");
        }
    }
}
