//! `sovr run`: a jail around a client, whose only ways to the keys are MCP and the proxy.

mod door;
mod folders;
mod keys;
mod proxy;
mod secrets;
mod unjailed;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sovr_core::text::{printable, quoted};
use sovr_core::{Code, Error, Result};
use sovr_home::consoles::USUAL_ADDRESS;
use sovr_home::{Home, IdentityDir, block_on, files, sockets};
use sovr_jail::{Access, Changes, Exit, HAS_NAMESPACES, Jail, Plan, Project, programs};
use sovr_owner::clients::seed;
use sovr_owner::custody::Prompt;
use sovr_owner::secrets::imported::{EnvFile, profiles_of_project};
pub use sovr_proxy::Refused;
use sovr_proxy::{Proxy, Settings, loopback_ports};
use sovr_secrets::proxy::{Network, Placeholders, ProxyClient};
use sovr_server::ToolGroups;

use self::door::Door;
use self::folders::RunFolder;
pub use self::folders::Unreported;
use self::keys::{HolderLink, Lease};
use self::secrets::placeholders_for_run;
use self::unjailed::Wrapping;
pub use self::unjailed::{Unjailed, become_server};
use crate::Program;

/// A program that was found, with its arguments.
pub struct Target {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    directory: PathBuf,
}

pub struct Options {
    pub target: Target,
    pub tools: ToolGroups,
    pub access: Access,
    /// The one whose secrets and plain values the client gets.
    pub profile: Option<String>,
    /// Whether what was saved for the project is dropped.
    pub forget: bool,
    pub save: bool,
}

/// A jail that is planned.
pub struct Run {
    pub project: PathBuf,
    /// What was saved for the project before this run.
    pub saved: Access,
    /// The jail's home, if this run made it, and the settings that were left out of it.
    pub new_home: Option<(PathBuf, Vec<String>)>,
    access: Access,
    profile: Option<String>,
    client: sovr_jail::Client,
    door: Door,
    folder: RunFolder,
}

/// A jail that is ready to start.
pub struct Ready {
    run: Run,
    lease: Option<Lease>,
    proxy: Arc<Proxy>,
}

/// What the owner should know before the client starts.
pub enum Notice {
    /// Why the client has no placeholders.
    NoSecrets(Error),
    /// Variables that several profiles could fill.
    Ambiguous(Vec<String>),
    /// A `.env` file is shown with placeholders. Some have no grant, or stand for no value in the vault.
    EnvFile { path: PathBuf, ungranted: Vec<String>, unknown: Vec<String> },
    /// An imported one is shown empty, for this cause.
    UnreadEnvFile(PathBuf, String),
    /// The client's own key, from the owner's environment, gives way to a placeholder.
    ReplacedKey(String),
    /// Settings of wrapped MCP servers that may hold a key.
    LeftOut(Vec<String>),
}

pub struct Outcome {
    pub exit: Exit,
    pub refused: Refused,
    /// The `.env` file whose replacement has ended the run.
    pub uncovered: Option<PathBuf>,
    pub changes: Changes,
    pub unreported: Unreported,
}

impl Target {
    pub fn find(command: Vec<OsString>) -> Result<Self> {
        let directory = std::env::current_dir().map_err(files::failed("find", ".".as_ref()))?;
        let mut words = command.into_iter();
        let name = words.next().unwrap_or_default();
        let program = programs::find(&name, &directory).ok_or_else(|| {
            let message = format!("There is no program {}.", quoted(&name.to_string_lossy()));
            Error::not_found(message, "Name one on PATH, or its path, after --.")
        })?;
        Ok(Self { program, args: words.collect(), directory })
    }

    /// The folder that an agent under `sovr run` could write to, around this one, the program, or a
    /// path among the arguments.
    pub fn agents_folder(&self, home: &Home) -> Result<Option<PathBuf>> {
        let (project, args) =
            (self.project()?, Vec::from_iter(self.args.iter().map(|it| it.to_string_lossy())));
        let words =
            args.iter().flat_map(|arg| arg.split(['=', ' ', ';', '"', '\'']).chain([&**arg]));
        let own = [self.directory.clone(), self.program.clone(), project.root.join(".git")];
        let paths =
            own.into_iter().chain(project.folders().cloned()).chain(words.map(PathBuf::from));
        let mut real = paths.filter_map(|path| path.canonicalize().ok());
        Ok(real.find_map(|path| {
            path.ancestors().find(|it| folders::was_used(home, it)).map(Path::to_owned)
        }))
    }

    fn project(&self) -> Result<Project> {
        Ok(Project::around(&self.directory, &user_home()?))
    }
}

impl Run {
    /// Asks for no passphrase, so that a mistake shows before the owner has typed one.
    pub fn plan(program: &Program, dir: IdentityDir, options: Options) -> Result<Self> {
        let Options { target, tools, profile, .. } = options;
        let (home, user_home, project) = (dir.home(), user_home()?, target.project()?);
        let saved = if options.forget {
            Access::default()
        } else {
            folders::saved_access(home, &project.root)?
        };
        let mut access = saved.clone();
        access.add(options.access);
        check(&access)?;

        let (folder, private) =
            (RunFolder::new(home)?, [home.root().into(), folders::private_homes(&user_home)]);
        let (user_home, sockets) = (&user_home, &folder.path);
        let plan = Plan {
            project: &project,
            access: &access,
            user_home,
            private: &private,
            client: &target.program,
            sockets,
        };
        let jail = Jail::plan(&plan)?;
        if options.save || options.forget {
            let kept = if options.save { &access } else { &saved };
            folders::save_access(home, &project.root, kept)?;
        }
        folders::mark_used(home, project.folders().chain(&access.write))?;
        let (private_home, purchases) = (
            folders::private_home(user_home, &dir, &project.root),
            sovr_agent::bought_files_folder(&dir),
        );
        let left_out = seed::create(&private_home, &dir, &project.root)?;
        files::create_dir(&purchases)?;
        let Target { program: client, args, directory } = target;
        Ok(Self {
            project: project.root,
            saved,
            new_home: left_out.map(|servers| (private_home.clone(), servers)),
            access,
            profile,
            client: sovr_jail::Client {
                program: client,
                args,
                directory,
                home: private_home,
                purchases,
                variables: Default::default(),
                git_file: None,
            },
            door: Door { holder: HolderLink::new(program, dir), tools, jail },
            folder,
        })
    }

    /// Starts a holder for this run, unless the identity has one, and the proxy. A freeze does not stop
    /// the client, and is among the notices.
    pub fn unlock(
        mut self,
        program: &Program,
        prompt: &dyn Prompt,
    ) -> Result<(Ready, Vec<Notice>)> {
        let (holder, mut notices) = (self.door.holder.clone(), Vec::new());
        // A jail that cannot be built must not cost a passphrase first.
        let (lease, frozen) = unless_frozen(holder.unlock(program, prompt, sovr_jail::probe))?;
        let usual = [&self.project, &self.client.directory];
        let env_files = EnvFile::all(holder.dir.home(), &usual, |path| self.door.jail.shows(path))?;
        let imported = profiles_of_project(
            holder.dir.home(),
            (&self.project, &self.client.directory),
            &env_files,
        )?;
        let mut placeholders = placeholders_for_run(
            &holder,
            self.profile.take(),
            (&env_files, imported),
            frozen,
            &mut notices,
        )?;
        let has_vault = !notices.iter().any(|it| matches!(it, Notice::NoSecrets(_)));
        placeholders.withdraw_grants(|_| self.door.tools.has_secrets());
        for (count, file) in env_files.into_iter().enumerate() {
            let Some(mut shown) = file.with(&placeholders)? else { continue };
            let stand_in = self.folder.path.join(format!("{count}.env"));
            put(&stand_in, &shown.text)?;
            shown.unknown.retain(|_| has_vault);
            self.door.jail.show_in_place_of(&file.path, stand_in);
            notices.push(match file.failure() {
                Some(cause) => Notice::UnreadEnvFile(file.path.clone(), cause.to_owned()),
                None => Notice::EnvFile {
                    path: file.path,
                    ungranted: shown.ungranted,
                    unknown: shown.unknown,
                },
            });
        }
        let left_out = seed::offer_wrapped_servers(&self.folder.path, &self.project)?;
        notices.extend((!left_out.is_empty()).then_some(Notice::LeftOut(left_out)));
        let (mut variables, _) = placeholders.variables();
        variables.retain(|name, _| {
            !(self.access.variables.contains(name) && std::env::var_os(name).is_some())
        });
        self.access.variables.extend(seed::key_variables(&self.client.program));
        let own = sovr_jail::variables_for_client(&self.client.program, &self.access.variables);
        let is_key =
            |text: &String| placeholders.all.iter().any(|it| it.text == *text && !it.is_plain);
        let replaced = variables
            .iter()
            .filter(|(name, text)| own.contains_key(OsStr::new(name)) && is_key(text));
        notices.extend(replaced.map(|(name, _)| Notice::ReplacedKey(name.clone())));
        self.client.variables = variables;
        let proxy = self.start_proxy(&placeholders)?;
        Ok((Ready { run: self, lease, proxy }, notices))
    }

    fn start_proxy(&mut self, placeholders: &Placeholders) -> Result<Arc<Proxy>> {
        let (Door { holder, jail, .. }, folder) = (&mut self.door, &self.folder.path);
        let network = Network {
            hosts: self.access.hosts.clone(),
            ports: self.access.ports.clone(),
            is_unjailed: false,
            uses_proxy: true,
        };
        let (client, sites) = (
            ProxyClient { placeholders: placeholders.clone(), network },
            loopback_ports(placeholders),
        );
        let (proxy, port) = match HAS_NAMESPACES {
            true => (proxy::start_for_jail(holder, client, folder)?, jail.free_port(&sites)),
            false => proxy::start_on_loopback(holder, client)?,
        };
        let settings = Settings {
            port,
            folder,
            folder_inside: &jail.sockets_inside(),
            has_own_loopback: HAS_NAMESPACES,
        };
        let variables = settings.variables(&proxy)?;
        self.client.git_file = settings.git_file(placeholders, true)?;
        Wrapping::write(folder, &variables, placeholders)?;
        jail.use_proxy(port, sites, variables);
        Ok(proxy)
    }
}

impl Ready {
    /// Runs the client to its end. `warn` is first given what an earlier run could not report.
    pub fn start(self, warn: impl FnOnce(&Changes)) -> Result<Outcome> {
        let Self { run, lease, proxy } = self;
        let (unreported, door) =
            (Unreported::begin(run.door.holder.dir.home(), &run.project)?, Arc::new(run.door));
        if let Some(start) = &unreported.earlier_start {
            warn(&door.jail.earlier_changes(start));
        }
        let exit = block_on(async {
            let listener = sockets::listen(&run.folder.path.join(sovr_jail::MCP_SOCKET))?;
            tokio::spawn(door.holder.clone().keep_leased(lease));
            tokio::spawn(door.clone().serve(listener));
            sovr_jail::supervise(&door.jail, &run.access, &run.client).await
        })?;
        // A client that fills the screen hides the warning, so the report covers the earlier run too.
        let changes = match &unreported.earlier_start {
            Some(start) => door.jail.earlier_changes(start),
            None => door.jail.changes(&unreported.start),
        };
        Ok(Outcome {
            exit,
            refused: proxy.refused(),
            uncovered: door.jail.uncovered().map(Path::to_owned),
            changes,
            unreported,
        })
    }
}

fn unless_frozen(lease: Result<Option<Lease>>) -> Result<(Option<Lease>, Option<Error>)> {
    match lease {
        Err(error) if error.code == Code::Frozen => Ok((None, Some(error))),
        lease => Ok((lease?, None)),
    }
}

/// For a run's folder, which need not outlast a power cut.
fn put(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).map_err(files::failed("write", path))
}

fn user_home() -> Result<PathBuf> {
    let found = std::env::home_dir().and_then(|it| it.canonicalize().ok());
    found.ok_or_else(|| {
        Error::not_configured("This user has no home folder.", "Set HOME to one that exists.")
    })
}

fn check(access: &Access) -> Result<()> {
    let console = USUAL_ADDRESS.port();
    if let Some(name) = access
        .variables
        .iter()
        .find(|it| it.contains('=') || sovr_jail::is_own_variable(it.as_ref()))
    {
        let name = printable(name.split('=').next().unwrap_or_default(), 80);
        let hint = "--env takes the name of a variable that is set here, and is not sovr's own.";
        Err(Error::invalid(format!("{name} cannot be passed into a jail like that."), hint))
    } else if let Some(port) = access.ports.intersection(&access.published).next() {
        Err(Error::invalid(format!("Port {port} is both allowed and published."), "Choose one."))
    } else if let Some(port) = access.ports.iter().find(|port| **port < 1024) {
        Err(Error::invalid(format!("A jail cannot have port {port}."), "Use one from 1024 up."))
    } else if access.published.contains(&console) {
        let message = format!("On port {console} the jail could pose as the console.");
        Err(Error::invalid(message, "Publish another port."))
    } else {
        Ok(())
    }
}
