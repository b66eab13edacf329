//! The groups of tools that `--tools` chooses among.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sovr_core::text::quoted;
use sovr_core::{Error, Result};

use crate::api_keys::ApiScope;

/// The groups that a server offers. The default is all of them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(try_from = "String", into = "String")]
#[display("{}", Vec::from_iter(self.0.iter().map(|group| group.name)).join(","))]
pub struct ToolGroups(Vec<Group>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Group {
    pub(crate) name: &'static str,
    /// The least that a key needs for any tool of this group.
    pub(crate) scope: ApiScope,
}

impl ToolGroups {
    pub(crate) fn contains(&self, group: Group) -> bool {
        self.0.contains(&group)
    }

    pub fn has_secrets(&self) -> bool {
        self.contains(Group::SECRETS)
    }

    /// Those that are in both.
    pub fn within(mut self, limit: &Self) -> Self {
        self.0.retain(|group| limit.contains(*group));
        self
    }

    /// What a key needs for every tool of these groups.
    pub fn scopes(&self) -> Vec<ApiScope> {
        let widest = |scope| if scope == ApiScope::Read { ApiScope::Write } else { scope };
        self.0.iter().map(|group| widest(group.scope)).collect()
    }

    /// Whether a key with these scopes lists these groups, and no other.
    pub fn are_listed_by(&self, scopes: &[ApiScope]) -> bool {
        let is_listed = |group: Group| scopes.iter().any(|scope| scope.covers(group.scope));
        Group::ALL.into_iter().all(|group| self.contains(group) == is_listed(group))
    }
}

impl Default for ToolGroups {
    fn default() -> Self {
        Self(Group::ALL.to_vec())
    }
}

impl FromStr for ToolGroups {
    type Err = Error;

    /// Reads names separated by commas, such as `identity,wallet`.
    fn from_str(text: &str) -> Result<Self> {
        let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
        let groups = names.map(Group::named).collect::<Result<Vec<_>>>()?;
        if groups.is_empty() {
            return Err(Error::invalid("The list of tool groups is empty.", Group::choices()));
        }
        if cfg!(not(feature = "memory")) && groups.contains(&Group::MEMORY) {
            return Err(Error::missing_feature("memory", "that group of tools"));
        }
        Ok(Self(groups))
    }
}

impl TryFrom<String> for ToolGroups {
    type Error = Error;

    /// Reads only what [`Self::to_string`] wrote, so that every build has each name.
    fn try_from(text: String) -> Result<Self> {
        text.split_terminator(',').map(Group::named).collect::<Result<_>>().map(Self)
    }
}

impl From<ToolGroups> for String {
    fn from(groups: ToolGroups) -> Self {
        groups.to_string()
    }
}

impl Group {
    pub(crate) const IDENTITY: Self = Self { name: "identity", scope: ApiScope::Identity };
    pub(crate) const CONTACTS: Self = Self { name: "contacts", scope: ApiScope::Contacts };
    pub(crate) const MESSAGING: Self = Self { name: "messaging", scope: ApiScope::Messaging };
    pub(crate) const WALLET: Self = Self { name: "wallet", scope: ApiScope::Wallet };
    pub(crate) const SECRETS: Self = Self { name: "secrets", scope: ApiScope::Secrets };
    pub(crate) const MEMORY: Self = Self { name: "memory", scope: ApiScope::Read };
    pub(crate) const ALL: [Self; 6] = [
        Self::IDENTITY,
        Self::CONTACTS,
        Self::MESSAGING,
        Self::WALLET,
        Self::SECRETS,
        Self::MEMORY,
    ];

    fn named(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|group| group.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::invalid(format!("{} is not a tool group.", quoted(name)), Self::choices())
        })
    }

    fn choices() -> String {
        let names = Self::ALL.map(|group| group.name).join(", ");
        format!("Choose from {names}, separated by commas.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_lists_as_people_type_them() {
        assert_eq!(" Wallet, memory,".parse(), Ok(ToolGroups(vec![Group::WALLET, Group::MEMORY])));
        let all = "identity,contacts,messaging,wallet,secrets,memory";
        assert_eq!(all.parse(), Ok(ToolGroups::default()));
    }

    #[test]
    fn a_mistake_never_means_every_tool() {
        assert!("walet".parse::<ToolGroups>().unwrap_err().message.contains("walet"));
        assert!(" , ".parse::<ToolGroups>().unwrap_err().message.contains("empty"));
    }
}
