//! The groups of tools that `--tools` chooses among.

use std::fmt;
use std::str::FromStr;

use sovr_agent::access::Scope;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};

/// The groups that a server offers. The default is all of them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ToolGroups(Vec<Group>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Group {
    Identity,
    Contacts,
    Messaging,
    Wallet,
    Secrets,
    Memory,
}

impl ToolGroups {
    pub(crate) fn contains(&self, group: Group) -> bool {
        self.0.contains(&group)
    }

    /// What a key needs for every tool of these groups.
    pub fn scopes(&self) -> Vec<Scope> {
        let widest = |scope| if scope == Scope::Read { Scope::Write } else { scope };
        self.0.iter().map(|group| widest(group.scope())).collect()
    }

    /// Whether a key with these scopes lists these groups, and no other.
    pub fn are_listed_by(&self, scopes: &[Scope]) -> bool {
        let is_listed = |group: Group| scopes.iter().any(|scope| scope.covers(group.scope()));
        Group::ALL.into_iter().all(|group| self.contains(group) == is_listed(group))
    }
}

impl fmt::Display for ToolGroups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|group| group.name())).join(","))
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
        Ok(Self(groups))
    }
}

impl Group {
    pub(crate) const ALL: [Self; 6] = [
        Self::Identity,
        Self::Contacts,
        Self::Messaging,
        Self::Wallet,
        Self::Secrets,
        Self::Memory,
    ];

    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Contacts => "contacts",
            Self::Messaging => "messaging",
            Self::Wallet => "wallet",
            Self::Secrets => "secrets",
            Self::Memory => "memory",
        }
    }

    /// The least that a key needs for any tool of this group.
    pub(crate) const fn scope(self) -> Scope {
        match self {
            Self::Identity => Scope::Identity,
            Self::Contacts => Scope::Contacts,
            Self::Messaging => Scope::Messaging,
            Self::Wallet => Scope::Wallet,
            Self::Secrets => Scope::Secrets,
            Self::Memory => Scope::Read,
        }
    }

    fn named(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|group| group.name().eq_ignore_ascii_case(name)).ok_or_else(
            || Error::invalid(format!("{} is not a tool group.", quoted(name)), Self::choices()),
        )
    }

    fn choices() -> String {
        format!("Choose from {}, separated by commas.", Self::ALL.map(Self::name).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_lists_as_people_type_them() {
        assert_eq!(" Wallet, memory,".parse(), Ok(ToolGroups(vec![Group::Wallet, Group::Memory])));
        let all = "identity,contacts,messaging,wallet,secrets,memory";
        assert_eq!(all.parse(), Ok(ToolGroups::default()));
    }

    #[test]
    fn a_mistake_never_means_every_tool() {
        assert!("walet".parse::<ToolGroups>().unwrap_err().message.contains("walet"));
        assert!(" , ".parse::<ToolGroups>().unwrap_err().message.contains("empty"));
    }
}
