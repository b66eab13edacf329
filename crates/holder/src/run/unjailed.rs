//! The proxy alone: for `sovr run --no-jail`, and for a wrapped MCP server.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use serde::{Deserialize, Serialize};
use sovr_core::text::quoted;
use sovr_core::{Code, Error, Result};
use sovr_home::{HOME_VAR, IdentityDir, block_on, files};
use sovr_jail::{Exit, git_variables, run_unjailed};
use sovr_owner::custody::Prompt;
use sovr_owner::secrets::imported::{EnvFile, profiles_of_project};
use sovr_proxy::{Refused, Settings};
use sovr_secrets::proxy::{Network, Placeholders, ProxyClient, Wanted};

use super::folders::{self, RunFolder};
use super::keys::{HolderLink, Lease};
use super::secrets::placeholders_for_run;
use super::{Notice, Target, proxy};
use crate::Program;
use crate::start::withhold_passphrases;

/// In a run's folder.
const WRAPPING_FILE: &str = "wrapping.json";

pub struct Unjailed {
    target: Target,
    holder: HolderLink,
    /// `None` for one that does not keep the holder running.
    lease: Option<Option<Lease>>,
    placeholders: Placeholders,
}

/// The variables of each profile's wrapped servers in a jail. Some clients pass none of their own on.
#[derive(Serialize, Deserialize)]
pub(super) struct Wrapping {
    proxy: BTreeMap<String, String>,
    profiles: BTreeMap<String, BTreeMap<String, String>>,
}

impl Unjailed {
    /// For an agent. A freeze does not stop it, and is among the notices.
    pub fn for_agent(
        program: &Program,
        dir: IdentityDir,
        (target, profile): (Target, Option<String>),
        prompt: &dyn Prompt,
    ) -> Result<(Self, Vec<Notice>)> {
        let (holder, mut notices) = (HolderLink::new(program, dir), Vec::new());
        let (lease, frozen) = super::unless_frozen(holder.unlock(program, prompt, || Ok(())))?;
        let (home, project) = (holder.dir.home(), target.project()?);
        // Such a mark would count for every project of the owner's, and so warn of none.
        let user_home = super::user_home()?;
        folders::mark_used(home, project.folders().filter(|it| !user_home.starts_with(it)))?;
        let env_files = EnvFile::all(home, &[&project.root, &target.directory], |it| {
            it.starts_with(&project.root)
        })?;
        let imported = profiles_of_project(home, (&project.root, &target.directory), &env_files)?;
        let placeholders =
            placeholders_for_run(&holder, profile, (&env_files, imported), frozen, &mut notices)?;
        Ok((Self { target, holder, lease: Some(lease), placeholders }, notices))
    }

    /// For an MCP server, which gets only the secrets of its profile. Its client owns the terminal, so
    /// `prompt` must ask nothing.
    pub fn for_server(
        program: &Program,
        dir: IdentityDir,
        (target, profile): (Target, String),
        prompt: &dyn Prompt,
    ) -> Result<Self> {
        let holder = HolderLink { is_for_proxy: true, ..HolderLink::new(program, dir) };
        // A server may run for weeks, and must not keep open what the owner unlocked for one run.
        let unlocks_itself = holder.dir.profile()?.auto_unlock;
        let lease =
            unlocks_itself.then(|| holder.unlock(program, prompt, || Ok(()))).transpose()?;
        let wanted = Wanted { profile: Some(profile.clone()), labels: Vec::new() };
        let placeholders = block_on(holder.placeholders(&wanted))?.of_profile(&profile);
        if placeholders.origins().is_empty() {
            return Err(no_grant(&profile));
        }
        Ok(Self { target, holder, lease, placeholders })
    }

    pub fn start(self) -> Result<(Exit, Refused)> {
        let Self { target, holder, lease, placeholders } = self;
        let folder = RunFolder::new(holder.dir.home())?;
        let network = Network { is_unjailed: true, uses_proxy: true, ..Network::default() };
        let (proxy, port) = proxy::start_on_loopback(
            &holder,
            ProxyClient { placeholders: placeholders.clone(), network },
        )?;
        let settings = Settings {
            port,
            folder: &folder.path,
            folder_inside: &folder.path,
            has_own_loopback: false,
        };
        let mut command = Command::new(&target.program);
        withhold_passphrases(&mut command);
        command.args(&target.args).env(HOME_VAR, holder.dir.home().root());
        command.envs(placeholders.variables().0).envs(settings.variables(&proxy)?);
        if let Some(file) = settings.git_file(&placeholders, false)? {
            let given = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok());
            command.envs(git_variables(&[("include.path", &file)], given.unwrap_or(0)));
        }
        let exit = block_on(async {
            lease.into_iter().for_each(|it| drop(tokio::spawn(holder.clone().keep_leased(it))));
            run_unjailed(command).await
        })?;
        Ok((exit, proxy.refused()))
    }
}

impl Wrapping {
    pub fn write(
        folder: &Path,
        proxy: &BTreeMap<String, String>,
        placeholders: &Placeholders,
    ) -> Result<()> {
        let granted = placeholders.all.iter().filter(|it| !it.prefixes.is_empty());
        let profiles = BTreeSet::from_iter(granted.map(|it| &it.profile)).into_iter();
        let profiles = profiles
            .map(|name| (name.clone(), placeholders.of_profile(name).variables().0))
            .collect();
        super::put(
            &folder.join(WRAPPING_FILE),
            &files::print_json(&Self { proxy: proxy.clone(), profiles })?,
        )
    }
}

/// In a jail, whose supervisor has the proxy. The server takes the place of this process.
pub fn become_server(
    sockets: &Path,
    profile: &str,
    (program, args): (&OsString, &[OsString]),
) -> Result<()> {
    let wrapping =
        files::read_json::<Wrapping>(&sockets.join(WRAPPING_FILE), "Start `sovr run` again.")?;
    let found = wrapping.and_then(|mut it| Some((it.profiles.remove(profile)?, it.proxy)));
    let (placeholders, proxy) = found.ok_or_else(|| no_grant(profile))?;
    let cause = Command::new(program).args(args).envs(placeholders).envs(proxy).exec();
    let message = format!("Cannot start {}: {cause}.", quoted(&program.to_string_lossy()));
    Err(Error::unavailable(
        message,
        "If it lies outside the jail, name its folder with --allow-read.",
    ))
}

fn no_grant(profile: &str) -> Error {
    Error::new(
        Code::PolicyDenied,
        format!(
            "No secret of the profile {} was granted for a URL when this began.",
            quoted(profile)
        ),
        "The owner can grant one with `sovr secret grant`, and then restart the client.",
    )
}
