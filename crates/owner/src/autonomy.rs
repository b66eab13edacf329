//! Changing an identity's policy file.

use std::path::PathBuf;

use serde::Serialize;
use sovr_core::text::quoted;
use sovr_core::{Amount, Chain, Error, Result, Unit};
use sovr_gate::audit::Event;
use sovr_gate::policy::{Caps, Mode, POLICY_FILE};
use sovr_gate::{Gate, Policy};
use sovr_home::{IdentityDir, files};

use crate::{Authority, yaml};

/// The keys under `spending` that hold an amount for each chain.
pub const CAPS: [Cap; 5] = [
    Cap {
        key: "per_tx_max",
        unit: Chain::unit,
        get: |caps| caps.per_tx_max,
        set: |caps, amount| caps.per_tx_max = Some(amount),
    },
    Cap {
        key: "daily_max",
        unit: Chain::unit,
        get: |caps| caps.daily_max,
        set: |caps, amount| caps.daily_max = Some(amount),
    },
    Cap {
        key: "require_human_above",
        unit: Chain::unit,
        get: |caps| caps.require_human_above,
        set: |caps, amount| caps.require_human_above = Some(amount),
    },
    Cap {
        key: "fee_max",
        unit: Chain::fee_unit,
        get: |caps| Some(caps.fee_max),
        set: |caps, amount| caps.fee_max = amount,
    },
    Cap {
        key: "daily_fee_max",
        unit: Chain::fee_unit,
        get: |caps| Some(caps.daily_fee_max),
        set: |caps, amount| caps.daily_fee_max = amount,
    },
];

#[derive(Clone, Copy)]
pub struct Cap {
    pub key: &'static str,
    pub unit: fn(Chain) -> Unit,
    pub get: fn(&Caps) -> Option<Amount>,
    set: fn(&mut Caps, Amount),
}

#[derive(Clone, Copy)]
pub enum Setting {
    Mode(Mode),
    Cap(Chain, Cap, Amount),
    AutoFreezeDenials(u32),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Edit {
    pub file: PathBuf,
    /// The shared policy, if the file began as a copy of it just now.
    pub copied_from: Option<PathBuf>,
    pub changes: Vec<Change>,
    #[serde(skip)]
    pub policy: Policy,
}

#[derive(Serialize)]
pub struct Change {
    pub key: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// Makes all of the changes or none, in the identity's own file. That starts from the shared
/// policy if need be: a file with only the new keys would hide every other one.
pub fn set(dir: &IdentityDir, settings: &[Setting], authority: &Authority) -> Result<Edit> {
    let file = dir.file(POLICY_FILE);
    Gate::new(dir.clone()).commit(|commit| {
        // An edit by someone else must not be signed along with the owner's.
        let (source, mut text) =
            dir.honoured()?.file(POLICY_FILE)?.unwrap_or((file.clone(), String::new()));
        let mut policy = Policy::parse(&text, &source)?;
        let mut changes = Vec::new();
        for setting in settings {
            let (path, from) = (setting.path(), setting.value_in(&policy));
            setting.apply(&mut policy);
            let to = setting.value_in(&policy);
            text = yaml::set(&text, &path, to.as_deref().unwrap_or_default())?;
            changes.push(Change { key: path.join("."), from, to });
        }
        if Policy::parse(&text, &file).ok().as_ref() != Some(&policy) {
            return Err(yaml::cannot_edit(
                "other settings would change too, as YAML anchors can do",
            ));
        }
        for Change { key, from, to } in &changes {
            let event = Event::new("owner.set_autonomy").with("key", key.as_str());
            commit.audit(event.with("from", from.as_deref()).with("to", to.as_deref()))?;
        }
        let signing = authority.key(dir.home())?.zip(dir.signed_settings()?);
        files::replace(&file, text.as_bytes())?;
        if let Some((key, mut signed)) = signing {
            signed.files.insert(POLICY_FILE.to_owned(), text);
            dir.sign_settings(key, signed)?;
        }
        let copied_from = (source != file).then_some(source);
        Ok(Edit { file: file.clone(), copied_from, changes, policy })
    })
}

pub fn mode_name(mode: Mode) -> &'static str {
    match mode {
        Mode::Guardian => "guardian",
        Mode::Sovereign => "sovereign",
    }
}

impl Setting {
    pub fn cap(chain: &str, key: &str, value: &str) -> Result<Self> {
        let chain = chain.parse()?;
        let cap = CAPS.into_iter().find(|cap| cap.key.eq_ignore_ascii_case(key));
        let cap = cap.ok_or_else(|| {
            Error::invalid(
                format!("{} is not a cap.", quoted(key)),
                format!("Use one of: {}.", CAPS.map(|cap| cap.key).join(", ")),
            )
        })?;
        Ok(Self::Cap(chain, cap, (cap.unit)(chain).parse(value)?))
    }

    fn path(self) -> Vec<&'static str> {
        match self {
            Self::Mode(_) => vec!["autonomy", "mode"],
            Self::Cap(chain, cap, _) => vec!["spending", cap.key, chain.name()],
            Self::AutoFreezeDenials(_) => vec!["autonomy", "auto_freeze_denials"],
        }
    }

    fn value_in(self, policy: &Policy) -> Option<String> {
        match self {
            Self::Mode(_) => Some(mode_name(policy.mode).to_owned()),
            Self::Cap(chain, cap, _) => {
                (cap.get)(&policy.caps(chain)).map(|amount| (cap.unit)(chain).format(amount))
            }
            Self::AutoFreezeDenials(_) => Some(policy.auto_freeze_denials.to_string()),
        }
    }

    fn apply(self, policy: &mut Policy) {
        match self {
            Self::Mode(mode) => policy.mode = mode,
            Self::Cap(chain, cap, amount) => {
                let caps = policy.spending.entry(chain).or_insert_with(|| Caps::unset(chain));
                (cap.set)(caps, amount);
            }
            Self::AutoFreezeDenials(count) => policy.auto_freeze_denials = count,
        }
    }
}
