//! A temporary home, and the real programs run against it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Launch, Ran};

/// The value of `SOVR_PASSPHRASE` in a new [`TestHome`].
pub const PASSPHRASE: &str = "planted walrus passphrase 7391";

/// Programs started here see none of the test's environment and reach nothing beyond loopback.
/// Bitcoin is the sandbox chain until a test says otherwise.
pub struct TestHome {
    program: PathBuf,
    scratch: TempDir,
    env: BTreeMap<String, OsString>,
    dead_end_visits: Arc<AtomicUsize>,
}

impl TestHome {
    /// `program` is the `sovr` binary; the other programs are found beside it.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        let mut home = Self {
            program: program.into(),
            scratch: TempDir::new().unwrap(),
            env: BTreeMap::new(),
            dead_end_visits: Arc::default(),
        };
        let dead_end = format!("http://{}", hang_up(Arc::clone(&home.dead_end_visits)));
        let no_bus = format!("unix:path={}", home.scratch("no-bus").display());
        home.set_env("HOME", home.scratch(""));
        home.set_env("DBUS_SESSION_BUS_ADDRESS", no_bus);
        home.set_env("SOVR_MCP_HOME", home.path());
        home.set_env("SOVR_PASSPHRASE", PASSPHRASE);
        home.set_env("SOVR_TEST_FAST_KDF", "1");
        home.set_env("SOVR_TEST_CLOCK", home.scratch("clock"));
        home.set_env("SOVR_SCRT_LCD_URL", &dead_end);
        home.set_env("SOVR_USDC_RPC_URL", &dead_end);
        home.set_env("HF_ENDPOINT", &dead_end);
        home.use_esplora("sandbox", &dead_end);
        home
    }

    /// Runs this in place of `sovr` from now on.
    pub fn use_program(&mut self, program: impl Into<PathBuf>) {
        self.program = program.into();
    }

    /// Sets a variable for every program started from now on.
    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.insert(name.to_owned(), value.as_ref().to_owned());
    }

    pub fn environment(&self) -> BTreeMap<String, OsString> {
        self.env.clone()
    }

    pub fn unset_env(&mut self, name: &str) {
        self.env.remove(name);
    }

    pub fn use_esplora(&mut self, network: &str, url: &str) {
        self.set_env("SOVR_BTC_NETWORK", network);
        self.set_env("SOVR_BTC_ESPLORA_URL", url);
    }

    /// Connections to the listener that stands in for every endpoint a test has not replaced.
    pub fn dead_end_visits(&self) -> usize {
        self.dead_end_visits.load(Ordering::SeqCst)
    }

    pub fn path(&self) -> PathBuf {
        self.scratch("home")
    }

    /// A path outside the home, removed with it.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// A path in one identity's folder.
    pub fn file(&self, address: &str, name: &str) -> PathBuf {
        self.path().join("identities").join(address).join(name)
    }

    /// The content of every file in the home.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        files_under(self.path())
    }

    /// Makes the home a copy of this folder.
    pub fn restore_from(&self, folder: &Path) {
        let moved = |path: PathBuf| self.path().join(path.strip_prefix(folder).unwrap());
        let files = files_under(folder.to_owned()).into_iter();
        self.restore(&files.map(|(path, content)| (moved(path), content)).collect());
    }

    /// Makes the home hold just these files, as [`Self::files`] gave them.
    pub fn restore(&self, files: &BTreeMap<PathBuf, Vec<u8>>) {
        fs::remove_dir_all(self.path()).ok();
        for (path, content) in files {
            DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap()).unwrap();
            let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
            file.unwrap().write_all(content).unwrap();
        }
    }

    /// Takes back what programs under `SOVR_TEST_POWER_CUTS` wrote and never synced. None of them
    /// may still run. `kept` says how many of a file's unsynced bytes had reached the disk anyway.
    /// Gives the files that lost any.
    pub fn cut_power(&self, mut kept: impl FnMut(u64) -> u64) -> Vec<PathBuf> {
        let changed = |path: &Path| fs::metadata(path).unwrap().modified().unwrap();
        let mut shortened = Vec::new();
        for path in paths_under(self.path()) {
            let name = path.to_str().unwrap();
            if let Some(file) = name.strip_suffix(".unsynced") {
                let database = file.strip_suffix("-wal").map(Path::new);
                if database.is_none_or(|database| changed(database) < changed(&path))
                    && let Ok(synced) = fs::read_to_string(&path).unwrap().parse::<u64>()
                    && let Ok(opened) = OpenOptions::new().write(true).open(file)
                {
                    let unsynced = opened.metadata().unwrap().len().saturating_sub(synced);
                    let kept = kept(unsynced);
                    if kept < unsynced {
                        opened.set_len(synced + kept).unwrap();
                        shortened.push(file.into());
                    }
                }
                fs::remove_file(&path).unwrap();
            } else if name.ends_with(".db-shm") {
                fs::remove_file(&path).unwrap();
            }
        }
        shortened
    }

    /// Replaces one identity's policy in a single step, as a careful editor would.
    pub fn write_policy(&self, address: &str, yaml: &str) {
        self.replace(&self.file(address, "sovr-policy.yaml"), yaml);
    }

    /// Sets how far both clocks are from the real ones, in running programs too.
    pub fn shift_clocks(&self, wall_ms: i64, monotonic_ms: i64) {
        self.replace(&self.scratch("clock"), &format!("{wall_ms} {monotonic_ms}"));
    }

    /// One of the programs, such as `sovr-mcp-approve`, ready for its arguments.
    pub fn command(&self, program: &str) -> Command {
        let path = if program == "sovr" {
            self.program.clone()
        } else {
            self.program.with_file_name(program)
        };
        let mut command = Command::new(path);
        command.env_clear().envs(&self.env).current_dir(self.scratch.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs `sovr`, whatever comes of it.
    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(self.command("sovr").args(args), "")
    }

    /// Runs `sovr`, which must succeed, and gives its output.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        let ran = self.run(args);
        assert_eq!(ran.code, Some(0), "sovr {args:?}: {ran:?}");
        ran.stdout
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[&["--json"], args].concat())).unwrap()
    }

    /// Makes a self-unlocking identity and gives its address.
    #[track_caller]
    pub fn init(&self, name: &str) -> String {
        let made = self.json(&["init", "--name", name, "--custody", "env"]);
        made["address"].as_str().unwrap().to_owned()
    }

    /// Prepares `sovr mcp`.
    pub fn mcp(&self) -> Launch {
        let mut command = self.command("sovr");
        command.arg("mcp");
        Launch::new(command)
    }

    fn replace(&self, path: &Path, text: &str) {
        let draft = self.scratch("draft");
        fs::write(&draft, text).unwrap();
        fs::rename(draft, path).unwrap();
    }
}

/// A holder would end by itself once the home is gone, but might write there again first.
impl Drop for TestHome {
    fn drop(&mut self) {
        let mut entries = fs::read_dir(self.path().join("run")).into_iter().flatten().flatten();
        if entries.any(|entry| entry.path().extension().is_some_and(|it| it == "holder")) {
            self.command("sovr").arg("lock").output().ok();
        }
    }
}

fn files_under(folder: PathBuf) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| fs::read(&path).ok().map(|content| (path, content));
    paths_under(folder).into_iter().filter_map(read).collect()
}

/// All but the folders, in order.
fn paths_under(folder: PathBuf) -> BTreeSet<PathBuf> {
    let (mut paths, mut unvisited) = (BTreeSet::new(), vec![folder]);
    while let Some(path) = unvisited.pop() {
        if let Ok(entries) = fs::read_dir(&path) {
            unvisited.extend(entries.map(|entry| entry.unwrap().path()));
        } else {
            paths.insert(path);
        }
    }
    paths
}

/// Listens on loopback, and counts and closes each connection.
fn hang_up(visits: Arc<AtomicUsize>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for _connection in listener.incoming() {
            visits.fetch_add(1, Ordering::SeqCst);
        }
    });
    address
}
