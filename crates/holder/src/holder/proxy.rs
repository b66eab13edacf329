//! The thread on which the holder answers the proxies of runs, so that no download delays a tool.

use std::sync::OnceLock;

use sovr_agent::secrets::Secrets;
use sovr_core::{Error, Result};
use sovr_secrets::proxy::ProxyClient;
use tokio::net::UnixStream;
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinSet;

static THREAD: OnceLock<Handle> = OnceLock::new();

/// Dropping the future cuts the connection.
pub(super) async fn serve(
    secrets: Secrets,
    connection: UnixStream,
    client: ProxyClient,
) -> Result<()> {
    let (connection, mut task) = (connection.into_std().map_err(Error::internal)?, JoinSet::new());
    let serving = async move {
        secrets.serve_proxy(Box::new(UnixStream::from_std(connection)?), client).await;
        std::io::Result::Ok(())
    };
    task.spawn_on(serving, thread().map_err(Error::internal)?);
    task.join_next().await;
    Ok(())
}

fn thread() -> std::io::Result<&'static Handle> {
    if let Some(running) = THREAD.get() {
        return Ok(running);
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("proxy".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(THREAD.get_or_init(|| handle))
}
