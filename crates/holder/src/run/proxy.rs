//! One run's proxy. It has a thread of its own, so that no download delays the terminal or a signal.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;

use sovr_core::{Error, Result};
use sovr_home::{block_on, sockets};
use sovr_jail::listeners;
use sovr_proxy::Proxy;
use sovr_secrets::proxy::ProxyClient;

use super::keys::HolderLink;

/// It takes the listeners that a jail hands over at a socket in `folder`.
pub(super) fn start_for_jail(
    holder: &HolderLink,
    client: ProxyClient,
    folder: &Path,
) -> Result<Arc<Proxy>> {
    let socket = block_on(async {
        sockets::listen(&folder.join(listeners::SOCKET))?.into_std().map_err(Error::internal)
    })?;
    let proxy = new(holder, client, None)?;
    let serving = proxy.clone();
    in_thread(async move {
        listeners::serve_all(tokio::net::UnixListener::from_std(socket)?, move |it| {
            serving.clone().serve(it)
        })
        .await;
        Ok(())
    })?;
    Ok(proxy)
}

/// It also gives its port. Other users can dial that, so it has a password.
pub(super) fn start_on_loopback(
    holder: &HolderLink,
    client: ProxyClient,
) -> Result<(Arc<Proxy>, u16)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(Error::internal)?;
    let address = listener
        .set_nonblocking(true)
        .and_then(|()| listener.local_addr())
        .map_err(Error::internal)?;
    let proxy =
        new(holder, client, Some(format!("sovr:{}", hex::encode(sovr_keys::random::<16>()?))))?;
    let serving = proxy.clone();
    in_thread(async move {
        serving.serve(tokio::net::TcpListener::from_std(listener)?).await;
        Ok(())
    })?;
    Ok((proxy, address.port()))
}

fn new(holder: &HolderLink, client: ProxyClient, login: Option<String>) -> Result<Arc<Proxy>> {
    let holder = holder.clone();
    Proxy::new(client, Box::new(move |client| Box::pin(holder.clone().open_proxy(client))), login)
}

fn in_thread(serve: impl Future<Output = std::io::Result<()>> + Send + 'static) -> Result<()> {
    let run = || {
        if let Err(error) = block_on(async { serve.await.map_err(Error::internal) }) {
            tracing::warn!("The proxy has stopped. {error}");
        }
    };
    std::thread::Builder::new().name("proxy".into()).spawn(run).map(drop).map_err(Error::internal)
}
