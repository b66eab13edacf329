//! Reads the policy file. Every scalar is taken as text, so that no amount passes through a float
//! and quotes make no difference.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize, de};
use sovr_core::text::{printable, quoted};
use sovr_core::{Asset, DAY_MS, Error, MINUTE_MS, Result};

use super::{Cap, Mode, Policy, RateLimit, ReplyRule, Sellers};

const WINDOWS: [(&str, i64); 4] =
    [("second", 1000), ("minute", MINUTE_MS), ("hour", 60 * MINUTE_MS), ("day", DAY_MS)];
const MODES: [(&str, Mode); 2] = [("guardian", Mode::Guardian), ("sovereign", Mode::Sovereign)];
const REPLY_RULES: [(&str, ReplyRule); 2] =
    [("contact", ReplyRule::Contact), ("anyone", ReplyRule::Anyone)];
const BOOLEANS: [(&str, bool); 6] =
    [("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)];

/// A cause, which [`policy`] puts after the file's name.
type Parsed<T> = std::result::Result<T, String>;
type ByChain<T> = Option<BTreeMap<String, T>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<String>,
    spending: Option<Spending>,
    autonomy: Option<Autonomy>,
    messaging: Option<MessagingKeys>,
    approval: Option<Approval>,
    recovery: Option<Recovery>,
    audit: Option<Audit>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Spending {
    per_tx_max: ByChain<Option<String>>,
    daily_max: ByChain<Option<String>>,
    #[serde(default, deserialize_with = "valued")]
    require_human_above: ByChain<Option<String>>,
    #[serde(default, deserialize_with = "valued")]
    fee_max: ByChain<Option<String>>,
    #[serde(default, deserialize_with = "valued")]
    daily_fee_max: ByChain<Option<String>>,
    #[serde(default, deserialize_with = "valued")]
    payees: ByChain<Option<Vec<String>>>,
    sellers: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Autonomy {
    mode: Option<String>,
    #[serde(default, deserialize_with = "valued")]
    auto_freeze_denials: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct MessagingKeys {
    #[serde(default, deserialize_with = "valued")]
    allowlist_only: Option<String>,
    #[serde(default, deserialize_with = "valued")]
    rate_limit: Option<String>,
    auto_reply_requires: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Approval {
    #[serde(default, deserialize_with = "valued")]
    prompt: Option<String>,
    notify_url: Option<String>,
    console_url: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Recovery {
    guardian_responses: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Audit {
    enabled: Option<String>,
    sink: Option<String>,
}

pub(super) fn policy(text: &str, path: &Path) -> Result<Policy> {
    let options = serde_saphyr::options! { with_snippet: false };
    let file = serde_saphyr::from_str_with_options::<Option<File>>(text, options)
        .map_err(|cause| printable(&cause.to_string(), 400));
    file.and_then(|file| file.unwrap_or_default().into_policy()).map_err(|cause| {
        Error::corrupt(
            format!("{} is not a valid policy: {}.", path.display(), cause.trim_end_matches('.')),
            "Nothing is allowed until the owner corrects it. `sovr policy check` tests the file.",
        )
    })
}

impl File {
    fn into_policy(self) -> Parsed<Policy> {
        if let Some(version) = self.version.filter(|version| version != "1") {
            return Err(format!("it has format version {}; this sovr reads 1", quoted(&version)));
        }
        let mut policy = Policy::default();
        self.spending.unwrap_or_default().set_in(&mut policy)?;

        let Autonomy { mode, auto_freeze_denials } = self.autonomy.unwrap_or_default();
        choose(&mut policy.mode, "autonomy.mode", mode, &MODES)?;
        if let Some(text) = auto_freeze_denials {
            policy.auto_freeze_denials = whole_number("autonomy.auto_freeze_denials", &text)?;
        }

        let (to, given) = (&mut policy.messaging, self.messaging.unwrap_or_default());
        let (listed_only, reply) = (given.allowlist_only, given.auto_reply_requires);
        choose(&mut to.allowlist_only, "messaging.allowlist_only", listed_only, &BOOLEANS)?;
        to.rate_limit = given.rate_limit.map_or(Ok(to.rate_limit), |text| rate_limit(&text))?;
        choose(&mut to.auto_reply_requires, "messaging.auto_reply_requires", reply, &REPLY_RULES)?;

        let Approval { prompt, notify_url, console_url } = self.approval.unwrap_or_default();
        policy.prompt_is_stated = prompt.is_some();
        choose(&mut policy.approval_prompt, "approval.prompt", prompt, &BOOLEANS)?;

        let Audit { enabled, sink } = self.audit.unwrap_or_default();
        choose(&mut (), "audit.sink", sink, &[("file", ())])?;
        choose(&mut policy.audit_enabled, "audit.enabled", enabled, &BOOLEANS)?;
        let guardian_responses = self.recovery.unwrap_or_default().guardian_responses;
        Ok(Policy { notify_url, console_url, guardian_responses, ..policy })
    }
}

impl Spending {
    fn set_in(self, policy: &mut Policy) -> Parsed<()> {
        policy.sellers = Sellers::parse(&self.sellers.unwrap_or_default())?;
        let amounts = [
            (Cap::PerTx, self.per_tx_max),
            (Cap::Daily, self.daily_max),
            (Cap::HumanAbove, self.require_human_above),
            (Cap::Fee, self.fee_max),
            (Cap::DailyFee, self.daily_fee_max),
        ];

        for (cap, values) in amounts {
            let key = cap.key();
            for (chain, text) in by_chain(key, values)? {
                let amount = cap.unit(chain).parse(&text.unwrap_or_default());
                let amount = amount.map_err(|error| format!("spending.{key}.{chain}: {error}"))?;
                policy.caps_mut(chain).set(cap, amount);
            }
        }
        for (chain, payees) in by_chain("payees", self.payees)? {
            // A list whose entries were all removed allows nobody, not everybody.
            policy.caps_mut(chain).payees = Some(payees.unwrap_or_default());
        }
        Ok(())
    }
}

impl fmt::Display for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match WINDOWS.iter().find(|(_, ms)| *ms == self.window_ms) {
            Some((name, _)) => write!(f, "{}/{name}", self.count),
            None => write!(f, "{}/{} ms", self.count, self.window_ms),
        }
    }
}

impl Serialize for RateLimit {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Refuses a key without a value, since its default may be looser than the value that the owner
/// deleted.
fn valued<'de, T: Deserialize<'de>, D: Deserializer<'de>>(key: D) -> Result<Option<T>, D::Error> {
    let value = Option::deserialize(key)?;
    value.map(Some).ok_or_else(|| de::Error::custom("give a value to the empty key, or remove it,"))
}

fn by_chain<T>(key: &str, values: ByChain<T>) -> Parsed<Vec<(Asset, T)>> {
    let mut seen = BTreeSet::new();
    let entry = |(name, value): (String, T)| match name.parse::<Asset>() {
        Ok(chain) if seen.insert(chain) => Ok((chain, value)),
        Ok(chain) => Err(format!("spending.{key} names {chain} twice")),
        Err(error) => Err(format!("spending.{key}: {error}")),
    };
    values.unwrap_or_default().into_iter().map(entry).collect()
}

/// Sets `to` to the option that `text` names, if there is a text.
fn choose<T: Copy>(to: &mut T, key: &str, text: Option<String>, all: &[(&str, T)]) -> Parsed<()> {
    let Some(text) = text else { return Ok(()) };
    let found = all.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    found.map(|(_, value)| *to = *value).ok_or_else(|| {
        let names: Vec<_> = all.iter().map(|(name, _)| *name).collect();
        format!("{key} is {}, not one of: {}", quoted(&text), names.join(", "))
    })
}

fn whole_number(key: &str, text: &str) -> Parsed<u32> {
    text.trim().parse().map_err(|_| format!("{key} is {}, not a whole number", quoted(text)))
}

fn rate_limit(text: &str) -> Parsed<RateLimit> {
    let key = "messaging.rate_limit";
    let malformed = || format!("{key} is {}, not like 30/minute", quoted(text));
    let (count, window) = text.split_once('/').ok_or_else(malformed)?;
    let mut window_ms = 0;
    choose(&mut window_ms, key, Some(window.to_owned()), &WINDOWS)?;
    Ok(RateLimit { count: whole_number(key, count)?, window_ms })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use sovr_core::Amount;

    use super::*;
    use crate::fixtures::{asset, register};

    const CLEAN: &str = "spending:\n  per_tx_max:\n    { btc: 0.001, scrt: 10, xmr: 0.05 }\n  \
        daily_max: { btc: 0.002 }\nautonomy:\n  mode: sovereign\n  auto_freeze_denials: 5\n\
        audit:\n  enabled: false\n";

    fn parse(text: &str) -> Result<Policy> {
        register();
        policy(text, Path::new("sovr-policy.yaml"))
    }

    #[test]
    fn amounts_are_exact() {
        let policy = parse(CLEAN).unwrap();
        assert_eq!(policy.caps(asset("xmr")).per_tx_max, Some(Amount(50_000_000_000)));
        let fine = parse("spending: {fee_max: {usdc: 0.100000000000000001}}").unwrap();
        assert_eq!(fine.caps(asset("usdc")).fee_max, Amount(100_000_000_000_000_001));
    }

    #[test]
    fn a_file_as_people_save_it_means_the_same() {
        let saved = CLEAN
            .replace("btc", "BTC")
            .replace("0.001", "\"0.001\"")
            .replace(": 5", ": '5'")
            .replace("sovereign", "Sovereign")
            .replace("false", "\"False\"")
            .replace('\n', "\r\n\r\n");
        assert_eq!(parse(&format!("\u{feff}---\r\n{saved}")), parse(CLEAN));
        assert_eq!(parse("# nothing yet\n"), Ok(Policy::default()));
        assert_eq!(parse("spending:\nautonomy:\n"), Ok(Policy::default()));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, named) in [
            ("spending: {daily_mx: {btc: 1}}", "daily_mx"),
            ("spending: {daily_max: {btc: 1}, daily_max: {btc: 9}}", "daily_max"),
            ("spending: {daily_max: {btc: 1, btc: 9}}", "btc"),
            ("spending: {daily_max: {btc: 1, BTC: 9}}", "btc twice"),
            ("spending: {daily_max: {bct: 1}}", "bct"),
            ("spending: {daily_max: {btc: }}", "daily_max.btc"),
            ("spending: {daily_max: {btc: 0,5}}", "\"5\""),
            ("spending: {daily_max: {btc: 1e3}}", "1e3"),
            ("spending: {daily_max: {btc: 999999999999999999999}}", "too large"),
            ("spending: {sellers: [api.example]}", "spending.sellers"),
            ("autonomy: {mode: free}", "autonomy.mode"),
            ("messaging: {rate_limit: 30}", "rate_limit"),
            ("spending:\n  per_tx_max: {btc: 1}\n  payees:\n", "line 3"),
            ("spending: {require_human_above: }", "empty key"),
            ("approval: {prompt: }", "empty key"),
            ("version: 2", "version"),
            ("audit: {}\n---\nspending: {}", "document"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.message.contains(named), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn stray_text_gives_a_policy_or_a_one_line_error(at in 0..CLEAN.len(), stray in "\\PC{1,3}") {
            if let Err(error) = parse(&format!("{}{stray}{}", &CLEAN[..at], &CLEAN[at..])) {
                prop_assert!(error.message.starts_with("sovr-policy.yaml"));
                prop_assert!(!error.message.contains(char::is_control));
            }
        }
    }
}
