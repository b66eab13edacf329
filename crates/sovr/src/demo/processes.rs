//! A temporary home, and real `sovr` processes that work in it.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use sovr_core::{Error, Result};
use sovr_keys::{PASSPHRASE_VAR, Passphrase};
use tempfile::TempDir;

use super::unexpected;

/// The home is deleted when this is dropped.
pub struct TempHome {
    folder: TempDir,
    program: PathBuf,
    passphrase: Passphrase,
}

/// An MCP client of one `sovr mcp` process. It shows no forms, so approvals go to the owner's
/// command line.
pub struct Client {
    server: Child,
    replies: BufReader<ChildStdout>,
    last_id: u64,
}

impl TempHome {
    pub fn new() -> Result<Self> {
        let folder = TempDir::with_prefix("sovr-demo-").map_err(|cause| {
            let message = format!("Cannot make a temporary folder: {cause}.");
            Error::unavailable(message, "Set TMPDIR to a folder that you can write to.")
        })?;
        let program = std::env::current_exe().map_err(Error::internal)?;
        Ok(Self { folder, program, passphrase: Passphrase::generate()? })
    }

    /// Runs one of the owner's commands, which must succeed.
    pub fn owner(&self, args: &[&str]) -> Result<Value> {
        let output = self.sovr().arg("--json").args(args).output().map_err(Error::internal)?;
        let result = serde_json::from_slice(&output.stdout).unwrap_or(Value::Null);
        if !output.status.success() {
            return Err(unexpected(&format!("`sovr {}` to succeed", args.join(" ")), &result));
        }
        Ok(result)
    }

    pub fn connect(&self, identity: &str) -> Result<Client> {
        let mut command = self.sovr();
        command.args(["mcp", "--identity", identity]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = command.spawn().map_err(Error::internal)?;
        let stdout = server.stdout.take().ok_or_else(|| Error::internal("no pipe"))?;
        let mut client = Client { server, replies: BufReader::new(stdout), last_id: 0 };
        let hello = json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "sovr-demo", "version": env!("CARGO_PKG_VERSION")},
        });
        client.request("initialize", hello)?;
        client.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
        Ok(client)
    }

    /// The user's own settings could point at a real home or a real network, so none is passed on.
    /// Without them, an identity in the sandbox is offline on every chain.
    fn sovr(&self) -> Command {
        let mut command = Command::new(&self.program);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"SOVR_") {
                command.env_remove(name);
            }
        }
        command.env(PASSPHRASE_VAR, self.passphrase.expose());
        command.env(sovr_home::HOME_VAR, self.folder.path());
        command
    }
}

impl Client {
    /// A tool's result or its refusal, as the model would read it.
    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<Value> {
        let result = self.request("tools/call", json!({"name": tool, "arguments": arguments}))?;
        let text = result["content"][0]["text"].as_str().unwrap_or_default();
        serde_json::from_str(text).map_err(|_| unexpected(&format!("JSON from {tool}"), &result))
    }

    fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        self.last_id += 1;
        let id = self.last_id;
        self.send(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))?;
        let expected = format!("an answer to {method}");
        for line in (&mut self.replies).lines() {
            let mut reply: Value =
                serde_json::from_str(&line.map_err(Error::internal)?).map_err(Error::internal)?;
            if reply["id"] == id {
                let result = reply.get_mut("result").map(Value::take);
                return result.ok_or_else(|| unexpected(&expected, &reply));
            }
        }
        Err(unexpected(&expected, &"the end of the server's output".into()))
    }

    fn send(&mut self, message: &Value) -> Result<()> {
        let stdin = self.server.stdin.as_mut().ok_or_else(|| Error::internal("no pipe"))?;
        stdin.write_all(format!("{message}\n").as_bytes()).map_err(Error::internal)
    }
}

impl Drop for Client {
    /// Waiting closes the server's stdin, which ends it.
    fn drop(&mut self) {
        let _ = self.server.wait();
    }
}
