//! What the owner opens for one project, beyond what every jail has.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sovr_core::text::shell_word;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Access {
    pub write: BTreeSet<PathBuf>,
    pub read: BTreeSet<PathBuf>,
    /// Of this machine's loopback, which the jail may dial.
    pub ports: BTreeSet<u16>,
    /// Of the jail's loopback, which this machine may dial.
    pub published: BTreeSet<u16>,
    /// Those that may have a private address. `*` is all.
    pub hosts: BTreeSet<String>,
    pub variables: BTreeSet<String>,
    pub git_config: bool,
}

impl Access {
    pub fn add(&mut self, more: Self) {
        self.write.extend(more.write);
        self.read.extend(more.read);
        self.ports.extend(more.ports);
        self.published.extend(more.published);
        self.hosts.extend(more.hosts);
        self.variables.extend(more.variables);
        self.git_config |= more.git_config;
    }

    /// As `sovr run` takes it.
    pub fn flags(&self) -> String {
        let mut words = Vec::new();
        let mut add = |flag, value: &str| words.push(format!("{flag} {}", shell_word(value)));
        self.write.iter().for_each(|path| add("--allow", &path.to_string_lossy()));
        self.read.iter().for_each(|path| add("--allow-read", &path.to_string_lossy()));
        self.ports.iter().for_each(|port| add("--allow-port", &port.to_string()));
        self.published.iter().for_each(|port| add("--publish", &port.to_string()));
        self.hosts.iter().for_each(|host| add("--allow-host", host));
        self.variables.iter().for_each(|name| add("--env", name));
        words.extend(self.git_config.then(|| "--allow-git-config".to_owned()));
        words.join(" ")
    }
}
