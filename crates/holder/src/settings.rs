//! Whether a client would get from the holder what it would get from a server of its own.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sovr_core::text::printable;
use sovr_core::{Code, Error, Result};
use sovr_home::settings::{POLICY_FILE, all_given_variables, credential_variables};
use sovr_home::{Home, IdentityDir, hooks};

use crate::Program;

/// Those that name a broker. Its keys are left out, like every credential.
const BROKER_VARIABLES: [&str; 3] = ["ABADGE_API_URL", "ABADGE_AGENT_ID", "ABADGE_MCP_AGENT_ID"];
const GAS_KEY: &str = "ARKIV_PRIVATE_KEY";
const DATABASE: &str = "database";

/// What a process was started with. It is compared, and never put into effect.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub version: String,
    pub variables: BTreeMap<String, String>,
    /// The names of the endpoints' logins and keys that are set.
    pub credentials: BTreeSet<String>,
}

/// All that a server reads only at its start, by name.
pub(crate) struct Settings {
    version: String,
    values: BTreeMap<String, String>,
    credentials: BTreeSet<String>,
}

impl Claim {
    /// In a jail there is no home.
    pub fn of_this_process(program: &Program, home: Option<&Home>) -> Self {
        let broker =
            BROKER_VARIABLES.map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
        let database =
            home.and_then(Home::database).map(|it| (DATABASE.to_owned(), it.to_string()));
        let all = all_given_variables().chain(broker.into_iter().flatten()).chain(database);
        let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        Self {
            version: hooks::setting("SOVR_TEST_VERSION").unwrap_or_else(|| program.version.clone()),
            variables: all.filter(|(_, value)| !value.is_empty()).collect(),
            credentials: credential_variables()
                .chain([GAS_KEY])
                .filter(is_set)
                .map(Into::into)
                .collect(),
        }
    }
}

impl Settings {
    /// Those of a server that started now, with this claim.
    pub fn read(dir: &IdentityDir, claim: &Claim) -> Result<Self> {
        let mut values = BTreeMap::new();
        for scope in [dir, &dir.home().dir()] {
            values.extend(scope.signed_settings()?.unwrap_or_default().variables);
            // The policy is read again for every action.
            for name in scope.settings_files().filter(|name| *name != POLICY_FILE) {
                let file = scope.settings_file(name)?;
                values
                    .extend(file.map(|(_, text)| (format!("{name} for {}", scope.scope()), text)));
            }
        }
        values.extend(claim.variables.clone());
        Ok(Self { version: claim.version.clone(), values, credentials: claim.credentials.clone() })
    }

    pub fn ensure_version(&self, version: &str) -> Result<()> {
        if version == self.version {
            return Ok(());
        }
        let (held, asking) = (&self.version, printable(version, 100));
        Err(Error::new(
            Code::Locked,
            format!("The keys are held by sovr {held}, and this is sovr {asking}."),
            "Ask the owner to run `sovr unlock` with this version, or to restart the client.",
        ))
    }

    /// The error names no value, since a URL may hold a key.
    pub fn ensure_same_for(&self, dir: &IdentityDir, claim: &Claim) -> Result<()> {
        self.ensure_version(&claim.version)?;
        let theirs = Self::read(dir, claim)?.values;
        let mut names = self.values.keys().chain(theirs.keys());
        let differing = names.find(|name| self.values.get(*name) != theirs.get(*name));
        let Some(name) = differing.or(claim.credentials.difference(&self.credentials).next())
        else {
            return Ok(());
        };
        Err(Error::new(
            Code::Locked,
            format!(
                "The keys were unlocked with another {} than applies here.",
                printable(name, 200)
            ),
            "Ask the owner to run `sovr unlock` again, with the same variables as this client has.",
        ))
    }
}
