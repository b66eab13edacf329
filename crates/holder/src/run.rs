//! `sovr run`: a jail around a client, whose only way to the keys is MCP.

mod folders;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sovr_agent::Unlocking;
use sovr_agent::secrets::Place;
use sovr_core::text::{printable, quoted};
use sovr_core::{Code, Error, Result};
use sovr_home::consoles::USUAL_ADDRESS;
use sovr_home::{IdentityDir, block_on, files, sockets};
use sovr_jail::{Access, Changes, Ended, Jail, Plan, Project, programs};
use sovr_owner::clients::seed;
use sovr_owner::custody::Prompt;
use sovr_server::ToolGroups;
use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;
use tokio::time::sleep;

use self::folders::RunFolder;
pub use self::folders::Unreported;
use crate::Program;
use crate::forward::{Servers, forward};
use crate::mcp::Greeting;
use crate::protocol::{self, Client, Connection, Crashed, Request, answer, ask};
use crate::settings::Claim;

const RETRY: Duration = Duration::from_millis(500);

/// A connection that keeps a holder running. It outlasts the runtime that it was made in.
type Lease = std::os::unix::net::UnixStream;

pub struct Options {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub tools: ToolGroups,
    pub access: Access,
    /// Whether what was saved for the project is dropped.
    pub forget: bool,
    pub save: bool,
}

/// A jail that is ready to start.
pub struct Run {
    pub project: PathBuf,
    /// What was saved for the project before this run.
    pub saved: Access,
    /// The jail's home, if this run made it, and the settings that were left out of it.
    pub new_home: Option<(PathBuf, Vec<String>)>,
    access: Access,
    client: sovr_jail::Client,
    door: Door,
    folder: RunFolder,
    lease: Option<Lease>,
}

pub struct Outcome {
    pub ended: Ended,
    pub changes: Changes,
    pub unreported: Unreported,
}

/// All that the jail's MCP socket leads to. It is fixed before the client starts.
struct Door {
    dir: IdentityDir,
    claim: Claim,
    tools: ToolGroups,
    jail: Jail,
}

impl Run {
    /// Asks for no passphrase, so that a mistake shows before the owner has typed one.
    pub fn plan(program: &Program, dir: IdentityDir, options: Options) -> Result<Self> {
        let home = dir.home();
        let user_home =
            std::env::home_dir().and_then(|it| it.canonicalize().ok()).ok_or_else(|| {
                Error::not_configured(
                    "This user has no home folder.",
                    "Set HOME to one that exists.",
                )
            })?;
        let directory = std::env::current_dir().map_err(files::failed("find", ".".as_ref()))?;
        let project = Project::around(&directory, &user_home);
        let client = programs::find(&options.program, &directory).ok_or_else(|| {
            let message =
                format!("There is no program {}.", quoted(&options.program.to_string_lossy()));
            Error::not_found(message, "Name one on PATH, or its path: `sovr run -- claude`.")
        })?;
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
            client: &client,
            sockets,
        };
        let jail = Jail::plan(&plan)?;
        if options.save || options.forget {
            let kept = if options.save { &access } else { &saved };
            folders::save_access(home, &project.root, kept)?;
        }
        access.variables.extend(seed::key_variables(&client));
        let (private_home, purchases) = (
            folders::private_home(user_home, &dir, &project.root),
            sovr_agent::bought_files_folder(&dir),
        );
        let left_out = seed::create(&private_home, &dir, &project.root)?;
        files::create_dir(&purchases)?;
        Ok(Self {
            project: project.root,
            saved,
            new_home: left_out.map(|servers| (private_home.clone(), servers)),
            access,
            client: sovr_jail::Client {
                program: client,
                args: options.args,
                directory,
                home: private_home,
                purchases,
                proxy_password: hex::encode(sovr_keys::random::<16>()?),
            },
            door: Door {
                claim: Claim::of_this_process(program, Some(home)),
                dir,
                tools: options.tools,
                jail,
            },
            folder,
            lease: None,
        })
    }

    /// Starts a holder for this run, unless the identity has one. A freeze does not stop the client,
    /// and is given back.
    pub fn unlock(&mut self, program: &Program, prompt: &dyn Prompt) -> Result<Option<Error>> {
        let door = &self.door;
        self.lease = match block_on(door.lease())? {
            None => {
                // A jail that cannot be built must not cost a passphrase first.
                sovr_jail::probe()?;
                match crate::unlock::start_for_run(program, &door.dir, prompt) {
                    Err(error) if error.code == Code::Frozen => return Ok(Some(error)),
                    Err(error) if error.code == Code::Locked => {
                        let hint =
                            format!("{} After `sovr unlock`, this asks for nothing.", error.hint);
                        return Err(Error { hint, ..error });
                    }
                    started => started?,
                }
                block_on(door.lease())?
            }
            lease => lease,
        };
        Ok(None)
    }

    /// Runs the client to its end. `warn` is first given what an earlier run could not report.
    pub fn start(self, warn: impl FnOnce(&Changes)) -> Result<Outcome> {
        let (unreported, door) =
            (Unreported::begin(self.door.dir.home(), &self.project)?, Arc::new(self.door));
        let earlier =
            unreported.earlier_start.as_ref().map(|start| door.jail.earlier_changes(start));
        if let Some(changes) = &earlier {
            warn(changes);
        }
        let ended = block_on(async {
            let listener = sockets::listen(&self.folder.path.join(sovr_jail::MCP_SOCKET))?;
            tokio::spawn(door.clone().keep_leased(self.lease));
            tokio::spawn(door.clone().serve(listener));
            sovr_jail::supervise(&door.jail, &self.access, &self.client).await
        })?;
        // A client that fills the screen hides the warning, so the report covers the earlier run too.
        let changes = match &unreported.earlier_start {
            Some(start) => door.jail.earlier_changes(start),
            None => door.jail.changes(&unreported.start),
        };
        Ok(Outcome { ended, changes, unreported })
    }
}

impl Door {
    /// `None` if there is no holder.
    async fn lease(&self) -> Result<Option<Lease>> {
        let granted = match ask::<()>(&self.dir, &Request::Lease(self.claim.clone())).await {
            Err(error) if error.is(Crashed) => None,
            Err(error) => {
                return Err(Error {
                    hint: "Run `sovr unlock` here, or `sovr lock`.".into(),
                    ..error
                });
            }
            Ok(granted) => granted,
        };
        granted.map(|((), it)| it.into_inner().into_std()).transpose().map_err(Error::internal)
    }

    /// A holder may be replaced while the run goes on.
    async fn keep_leased(self: Arc<Self>, mut lease: Option<Lease>) {
        loop {
            if let Some(Ok(mut lease)) = lease.map(tokio::net::UnixStream::from_std) {
                let _ = lease.read_u8().await;
            }
            sleep(RETRY).await;
            lease = self.lease().await.ok().flatten();
        }
    }

    async fn serve(self: Arc<Self>, listener: UnixListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(self.clone().attend(Connection::new(stream)))),
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    async fn attend(self: Arc<Self>, mut connection: Connection) -> Result<()> {
        let Ok(greeting) = protocol::receive(&mut connection).await else { return Ok(()) };
        let servers = self.servers_for(greeting);
        answer(&mut connection, &servers.as_ref().map(drop).map_err(Error::clone)).await;
        let (mut servers, gone) = (servers?, protocol::hung_up(&connection));
        let (holder, (input, output)) = (servers.holder().await, tokio::io::split(connection));
        forward(servers, holder, (Box::new(input), Box::new(output)), gone).await
    }

    fn servers_for(&self, Greeting { mut claim, identity, tools }: Greeting) -> Result<Servers> {
        if let Some(other) = identity.filter(|name| !self.dir.answers_to(name)) {
            return Err(Error::new(
                Code::PolicyDenied,
                format!("This jail acts as {}, and not as {}.", self.dir.address(), quoted(&other)),
                "The owner chooses that with `sovr run --identity`.",
            ));
        }
        claim.variables = self.claim.variables.clone().into_iter().chain(claim.variables).collect();
        claim.credentials.extend(self.claim.credentials.clone());
        let client = Client {
            tools: tools.within(&self.tools),
            place: Place::Jail(self.jail.clone().into()),
        };
        Ok(Servers::new(
            self.dir.home(),
            Some(self.dir.clone()),
            claim,
            client,
            Unlocking::OwnerOnly,
        ))
    }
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
