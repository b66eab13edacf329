//! One run's jail: what it shows, and the commands that start something in it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sovr_core::text::printable;
use sovr_core::{Code, Error, Result};
use sovr_home::files;

use crate::changes::{Changes, Stamp, Watch};
use crate::survey::Survey;
use crate::tree::{Mount, Tree};
use crate::{
    Access, Project, bubblewrap, environment, init, programs, project, seatbelt, toolchains,
};

pub const MCP_SOCKET: &str = "mcp.sock";
/// Names the folder of sockets on macOS. On Linux its place is fixed, since clients filter variables.
pub const SOCKETS_VAR: &str = "SOVR_JAIL";
/// A copy of `PATH`, for login shells, which set their own.
pub const PATH_VAR: &str = "SOVR_JAIL_PATH";
/// Where a Linux jail has `sovr`, the sockets and the purchases.
pub(crate) const INSIDE: &str = "/run/sovr-jail";
/// Whether the jail has its own mounts and loopback.
pub const HAS_NAMESPACES: bool = cfg!(target_os = "linux");
/// Any would do. No common program wants this one.
const USUAL_PROXY_PORT: u16 = 47813;

/// What a jail is planned from.
pub struct Plan<'a> {
    pub project: &'a Project,
    pub access: &'a Access,
    pub user_home: &'a Path,
    /// sovr's own folders.
    pub private: &'a [PathBuf],
    pub client: &'a Path,
    /// An empty folder for this run, which no jail can write to.
    pub sockets: &'a Path,
}

/// A holder is given this, to run granted commands in a second jail like the client's.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Jail {
    pub(crate) tree: Tree,
    pub(crate) sockets: PathBuf,
    pub(crate) ports: BTreeSet<u16>,
    pub(crate) published: BTreeSet<u16>,
    /// Those on which the proxy answers.
    proxy_ports: BTreeSet<u16>,
    pub(crate) proxy_variables: BTreeMap<String, String>,
    /// The files that have a stand-in. Each is kept open, so that no new one gets its inode.
    #[serde(skip)]
    covered: Vec<(PathBuf, Option<Arc<File>>)>,
    #[serde(skip)]
    watch: Arc<Watch>,
}

/// A command, with the descriptors that must be open when it starts.
pub struct Launch {
    pub command: Command,
    pub descriptors: Vec<OwnedFd>,
}

/// What a jail has beside its tree, by their paths outside.
pub(crate) struct Folders<'a> {
    pub sockets: &'a Path,
    pub program: &'a Path,
    pub directory: &'a Path,
    /// Without one, the home is empty.
    pub home: Option<&'a Path>,
    pub purchases: Option<&'a Path>,
}

/// The supervisor's sockets, if this process is in a jail.
pub fn sockets_if_inside() -> Option<PathBuf> {
    match HAS_NAMESPACES {
        true => Some(Path::new(INSIDE).join("sockets")).filter(|folder| folder.exists()),
        false => std::env::var_os(SOCKETS_VAR).map(PathBuf::from),
    }
}

/// Builds a real jail, and runs a shell that does nothing in it.
pub fn probe() -> Result<()> {
    let scratch = files::private_temp_dir(&std::env::temp_dir())?;
    let (home, sockets) = (scratch.path().join("home"), scratch.path().join("sockets"));
    let project = home.join("project");
    [&project.join(".vscode"), &sockets].into_iter().try_for_each(|it| files::create_dir(it))?;
    let mut tree = Tree::new(&home, &[])?;
    tree.open(&project, Mount::Write)?;
    project::protect(&mut tree, &project, false);
    let jail = Jail::new(tree, sockets, &Access::default(), Watch::default());
    let mut launch = jail.granted(Path::new("/bin/sh"), &project, &[], &[])?;
    let output = launch.command.args(["-c", ":"]).stdin(Stdio::null()).output();
    let output = output.map_err(|cause| not_built(&cause.to_string()))?;
    let said = String::from_utf8_lossy(&output.stderr);
    if output.status.success() { Ok(()) } else { Err(not_built(said.trim())) }
}

impl From<Command> for Launch {
    fn from(command: Command) -> Self {
        Self { command, descriptors: Vec::new() }
    }
}

impl Jail {
    /// Refuses rather than show less, or more, than was asked for.
    pub fn plan(plan: &Plan) -> Result<Self> {
        let Plan { project, access, .. } = plan;
        let builder = if HAS_NAMESPACES { bubblewrap::find()? } else { seatbelt::PROGRAM.into() };
        let mut tree = Tree::new(plan.user_home, plan.private)?;
        project.open(&mut tree)?;
        access.write.iter().try_for_each(|path| tree.open(path, Mount::Write))?;
        // Each is judged again, now that all that is writable is known.
        access.write.iter().try_for_each(|path| tree.open(path, Mount::Write))?;
        access.read.iter().try_for_each(|path| tree.open(path, Mount::Read))?;
        let program = own_program()?;
        let on_path = programs::find("sovr".as_ref(), &project.root);
        if let Some(exposed) =
            [&builder, &program].into_iter().chain(&on_path).find(|it| tree.can_replace(it))
        {
            return Err(Error::invalid(
                format!("The jail could replace {}, which runs outside it.", exposed.display()),
                "Install that program outside the project, and run it from there.",
            ));
        }
        // The client's own settings name sovr by this path.
        tree.offer(&program);
        toolchains::offer_all(&mut tree);
        toolchains::offer_program(&mut tree, plan.client);
        let writable =
            project.folders().chain(&access.write).filter_map(|it| it.canonicalize().ok());
        let (writable, mut named) =
            (Vec::from_iter(writable), Vec::from_iter(project::linked_from_home(&tree)));
        for folder in &writable {
            named.extend(project::protect(&mut tree, folder, access.git_config));
        }
        let (watch, mut sockets) = Watch::start(writable, named);
        sockets.extend(Survey::quick(&Vec::from_iter(access.read.iter().cloned()), &[]).sockets);
        project::mask_sockets(&mut tree, sockets);
        // A holder is told the tree as JSON.
        serde_json::to_vec(&(&tree, plan.sockets)).map_err(|_| {
            let odd = tree.mounts().map(|(path, _)| path).find(|path| path.to_str().is_none());
            let odd = printable(&odd.unwrap_or(plan.sockets).to_string_lossy(), 500);
            Error::invalid(format!("A jail needs {odd}, whose name is not UTF-8."), "Rename it.")
        })?;
        Ok(Self::new(tree, plan.sockets.to_owned(), access, watch))
    }

    fn new(tree: Tree, sockets: PathBuf, access: &Access, watch: Watch) -> Self {
        let (ports, published) = (access.ports.clone(), access.published.clone());
        let (proxy_ports, proxy_variables, covered) = Default::default();
        Self {
            tree,
            sockets,
            ports,
            published,
            proxy_ports,
            proxy_variables,
            covered,
            watch: watch.into(),
        }
    }

    /// One for the proxy, on a jail's own loopback.
    pub fn free_port(&self, taken: &BTreeSet<u16>) -> u16 {
        let is_free =
            |port: &u16| [&self.ports, &self.published, taken].iter().all(|it| !it.contains(port));
        (USUAL_PROXY_PORT..).find(is_free).unwrap_or(USUAL_PROXY_PORT)
    }

    /// `sites` are ports of this machine that the jail reaches through the proxy, unless it publishes them.
    pub fn use_proxy(
        &mut self,
        port: u16,
        sites: BTreeSet<u16>,
        variables: BTreeMap<String, String>,
    ) {
        let sites = sites.difference(&self.published).copied().filter(|_| HAS_NAMESPACES);
        (self.proxy_ports, self.proxy_variables) = (sites.chain([port]).collect(), variables);
        self.ports.retain(|port| !self.proxy_ports.contains(port));
    }

    pub fn shows(&self, path: &Path) -> bool {
        self.tree.shows(path)
    }

    /// The jail sees `stand_in` at `path`, and can neither change nor move it.
    pub fn show_in_place_of(&mut self, path: &Path, stand_in: PathBuf) {
        self.covered.push((path.to_owned(), File::open(path).ok().map(Arc::new)));
        self.tree.protect(path);
        self.tree.force(path, Mount::StandIn(stand_in));
    }

    /// The first file with a stand-in that has been replaced from outside.
    pub fn uncovered(&self) -> Option<&Path> {
        let is_replaced = |(path, original): &&(PathBuf, Option<Arc<File>>)| {
            let original = original.as_ref().and_then(|it| it.metadata().ok());
            original
                .zip(path.metadata().ok())
                .is_some_and(|(original, now)| original.ino() != now.ino())
        };
        self.covered.iter().find(is_replaced).map(|(path, _)| path.as_path())
    }

    pub(crate) fn covers_files(&self) -> bool {
        HAS_NAMESPACES && !self.covered.is_empty()
    }

    /// Where the jail finds the run's folder.
    pub fn sockets_inside(&self) -> PathBuf {
        if HAS_NAMESPACES { Path::new(INSIDE).join("sockets") } else { self.sockets.clone() }
    }

    /// A second jail, whose processes and home the agent cannot see, for a command that gets a
    /// secret. `files` are the mounted secrets that it is passed. Add its arguments and its secret.
    pub fn granted(
        &self,
        program: &Path,
        directory: &Path,
        search_path: &[PathBuf],
        files: &[&Path],
    ) -> Result<Launch> {
        if self.tree.can_replace(program) {
            return Err(Error::new(
                Code::PolicyDenied,
                format!("The jail can change {}, so it gets no secret.", program.display()),
                "The owner can grant a program that lies outside the project.",
            ));
        }
        let mut jail = self.clone();
        jail.published.clear();
        // The agent could also make one that is missing.
        let is_safe = |folder: &&PathBuf| folder.is_dir() && !self.tree.can_replace(folder);
        let search_path = Vec::from_iter(search_path.iter().filter(is_safe).cloned());
        toolchains::offer_folders(&mut jail.tree, &search_path);
        toolchains::offer_program(&mut jail.tree, program);
        jail.tree.offer(directory);
        files.iter().for_each(|file| jail.tree.force(file, Mount::Read));
        let real = directory.canonicalize().map_err(files::failed("find", directory))?;
        if !jail.tree.shows(&real) && !jail.tree.user_home.starts_with(&real) {
            return Err(Error::new(
                Code::PolicyDenied,
                format!("A jail cannot have {}, where this command runs.", directory.display()),
                "The owner can grant it with another --dir.",
            ));
        }
        let (sockets, own) = (&self.sockets, &own_program()?);
        let folders =
            Folders { sockets, program: own, directory: &real, home: None, purchases: None };
        let mut launch = jail.launch(&folders, false)?;
        // An empty `PATH` would mean the folder that it runs in.
        let path = std::env::join_paths(if search_path.is_empty() {
            vec!["/usr/bin".into()]
        } else {
            search_path
        });
        launch.command.env("PATH", path.map_err(Error::internal)?).envs(environment::for_git(None));
        launch
            .command
            .envs(&self.proxy_variables)
            .envs(HAS_NAMESPACES.then_some(("HOME", &self.tree.user_home)));
        launch.command.arg(program);
        Ok(launch)
    }

    /// Since `marker` was made, at the start of this run.
    pub fn changes(&self, marker: &Metadata) -> Changes {
        self.watch.changes_since(Stamp::of(marker))
    }

    /// Since `marker` was made, at the start of an earlier run.
    pub fn earlier_changes(&self, marker: &Metadata) -> Changes {
        self.watch.without_past().changes_since(Stamp::of(marker))
    }

    /// Where the jail finds the folder of purchases.
    pub fn purchases_inside(outside: &Path) -> PathBuf {
        if HAS_NAMESPACES { Path::new(INSIDE).join("purchases") } else { outside.to_owned() }
    }

    /// The path by which a client in any jail starts `sovr`.
    pub fn program_inside() -> Result<PathBuf> {
        if HAS_NAMESPACES { Ok(Path::new(INSIDE).join("bin/sovr")) } else { own_program() }
    }

    /// It lacks only the program to start.
    pub(crate) fn launch(&self, folders: &Folders, is_supervised: bool) -> Result<Launch> {
        let [ports, proxy_ports, published] = [&self.ports, &self.proxy_ports, &self.published]
            .map(|it| Vec::from_iter(it.iter().copied()));
        let sockets = self.sockets_inside();
        let (mut launch, setup) = if HAS_NAMESPACES {
            (
                bubblewrap::launch(&self.tree, folders)?,
                init::Setup { sockets, ports, proxy_ports, is_supervised },
            )
        } else {
            let setup =
                init::Setup { sockets, ports: Vec::new(), proxy_ports: Vec::new(), is_supervised };
            (
                seatbelt::launch(&self.tree, folders, &[ports, proxy_ports].concat(), &published),
                setup,
            )
        };
        let setup = serde_json::to_string(&setup).map_err(Error::internal)?;
        launch.command.env_clear().args([init::COMMAND, &setup, "--"].map(OsStr::new));
        Ok(launch)
    }
}

/// After an upgrade, Linux adds a mark to the path of a program that still runs.
pub(crate) fn own_program() -> Result<PathBuf> {
    let path = std::env::current_exe().map_err(Error::internal)?;
    Ok(path
        .to_str()
        .and_then(|it| it.strip_suffix(" (deleted)"))
        .map_or(path.clone(), PathBuf::from))
}

pub(crate) fn not_built(cause: &str) -> Error {
    let hint = match HAS_NAMESPACES {
        true => bubblewrap::remedy(),
        false => "The jail is untried on macOS. Use `sovr unlock`, and start the client yourself.",
    };
    let cause = printable(cause.trim_end_matches('.'), 500);
    Error::unavailable(format!("The jail cannot be built: {cause}."), hint)
}
