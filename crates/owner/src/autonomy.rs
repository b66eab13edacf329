//! Changing an identity's policy file.

use std::path::PathBuf;

use serde::Serialize;
use sovr_core::text::quoted;
use sovr_core::{Amount, Asset, Error, Result};
use sovr_gate::audit::Event;
use sovr_gate::policy::{Cap, Mode, POLICY_FILE};
use sovr_gate::{Gate, Policy};
use sovr_home::{Authority, IdentityDir, files};

use crate::yaml;

#[derive(Clone, Copy)]
pub enum Setting {
    Mode(Mode),
    Cap(Asset, Cap, Amount),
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
            dir.verified_settings()?.file(POLICY_FILE)?.unwrap_or((file.clone(), String::new()));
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
        let cap = Cap::ALL.into_iter().find(|cap| cap.key().eq_ignore_ascii_case(key));
        let cap = cap.ok_or_else(|| {
            let message = format!("{} is not a cap.", quoted(key));
            Error::invalid(message, format!("Use one of: {}.", Cap::ALL.map(Cap::key).join(", ")))
        })?;
        Ok(Self::Cap(chain, cap, cap.unit(chain).parse(value)?))
    }

    fn path(self) -> Vec<&'static str> {
        match self {
            Self::Mode(_) => vec!["autonomy", "mode"],
            Self::Cap(chain, cap, _) => vec!["spending", cap.key(), chain.0.name],
            Self::AutoFreezeDenials(_) => vec!["autonomy", "auto_freeze_denials"],
        }
    }

    fn value_in(self, policy: &Policy) -> Option<String> {
        match self {
            Self::Mode(_) => Some(mode_name(policy.mode).to_owned()),
            Self::Cap(chain, cap, _) => {
                policy.caps(chain).get(cap).map(|amount| cap.unit(chain).format(amount))
            }
            Self::AutoFreezeDenials(_) => Some(policy.auto_freeze_denials.to_string()),
        }
    }

    fn apply(self, policy: &mut Policy) {
        match self {
            Self::Mode(mode) => policy.mode = mode,
            Self::Cap(chain, cap, amount) => policy.caps_mut(chain).set(cap, amount),
            Self::AutoFreezeDenials(count) => policy.auto_freeze_denials = count,
        }
    }
}
