//! A connection to a granted site: TLS ends here, and each request goes to the holder.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::HOST;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use sovr_core::{Code, Error, Result};
use sovr_net::http::{bare_host, is_loopback, origin};
use sovr_net::upstream::{self, Body, Connection, Stream};
use sovr_secrets::proxy::{Forwarder, Refuser};
use tokio_rustls::TlsAcceptor;
use url::Url;

use crate::Proxy;

/// What TLS may have ready to write. Its own limit of 64 KiB would mean more system calls.
const TLS_BUFFER_BYTES: usize = 512 << 10;

/// For one client's connection.
pub(crate) struct Interceptor {
    proxy: Arc<Proxy>,
    holder: Option<Connection>,
    /// For while there is no holder.
    keyless: Forwarder,
}

impl Proxy {
    pub(crate) async fn intercept(self: Arc<Self>, site: Url, stream: Box<dyn Stream>) {
        let (stream, server_name): (Box<dyn Stream>, _) = match self.authority.server_for(&site) {
            Some(config) if site.scheme() == "https" => {
                let accept = TlsAcceptor::from(config)
                    .accept_with(stream, |it| it.set_buffer_limit(Some(TLS_BUFFER_BYTES)));
                let Ok(secured) = accept.await else { return };
                let session = secured.get_ref().1;
                if session.alpn_protocol() == Some(b"h2") {
                    self.note(|it| &mut it.grpc_hosts, &site);
                    return drop(crate::grpc::refuse(secured).await);
                }
                let name = session.server_name().map(str::to_owned);
                (Box::new(secured), name)
            }
            _ => (stream, None),
        };
        let interceptor = Arc::new(tokio::sync::Mutex::new(Interceptor::new(self.clone())));
        let service = service_fn(move |request: Request<Incoming>| {
            let (interceptor, refuser) = (interceptor.clone(), Refuser::of(request.headers()));
            let url = self.url_of(&site, server_name.as_deref(), &request);
            async move {
                let answer = async { interceptor.lock().await.forward(&url?, request).await };
                Ok::<_, Infallible>(answer.await.unwrap_or_else(|error| refuser.refuse(&error)))
            }
        });
        let _ = upstream::server()
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
            .await;
    }

    /// The tunnel's target, TLS's server name and `Host` must agree.
    fn url_of(
        &self,
        site: &Url,
        server_name: Option<&str>,
        request: &Request<Incoming>,
    ) -> Result<Url> {
        let host = request.headers().get(HOST).map(|it| it.to_str().unwrap_or_default());
        let named = host
            .map_or(Ok(site.clone()), |host| Url::parse(&format!("{}://{host}/", site.scheme())));
        // One port of this machine may be granted under several of its names.
        let is_alias = |it: &Url| {
            is_loopback(site) && is_loopback(it) && it.port() == site.port() && self.is_granted(it)
        };
        let named = named.ok().filter(|it| it.origin() == site.origin() || is_alias(it));
        let named = named.filter(|it| {
            server_name.is_none_or(|name| name == bare_host(it).trim_end_matches('.'))
        });
        let path =
            request.uri().path_and_query().map(|it| it.as_str()).filter(|it| it.starts_with('/'));
        named
            .zip(path)
            .and_then(|(named, path)| Url::parse(&(origin(&named) + path)).ok())
            .ok_or_else(|| {
                let message = format!(
                    "This connection is to {}, and the request names another host.",
                    origin(site)
                );
                Error::new(
                    Code::PolicyDenied,
                    message,
                    "Use the granted name, and leave Host as the URL has it.",
                )
            })
    }
}

impl Interceptor {
    pub fn new(proxy: Arc<Proxy>) -> Self {
        Self { keyless: Forwarder::new(proxy.client.clone()), holder: None, proxy }
    }

    pub async fn forward(
        &mut self,
        url: &Url,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>> {
        *request.uri_mut() = url.as_str().parse().map_err(|_| {
            Error::invalid("The URL is malformed.", "Percent-encode its odd characters.")
        })?;
        let holder = match self.holder().await {
            Ok(holder) => holder,
            Err(refusal) => return Ok(self.keyless.forward(Err(refusal), request).await),
        };
        holder.pass_on(request.map(Body::new)).await.map_err(|_| {
            let message = "The process that holds the keys ended, as at a freeze or a lock, before it had answered.";
            Error::unavailable(message, "The site may have acted on the request. Check that before sending it again.")
        })
    }

    async fn holder(&mut self) -> Result<&mut Connection> {
        let mut known = self.holder.take();
        if let Some(connection) = &mut known
            && !connection.is_usable().await
        {
            known = None;
        }
        let connection = match known {
            Some(connection) => connection,
            None => Connection::open((self.proxy.holder)(self.proxy.client.clone()).await?)
                .await
                .map_err(Error::internal)?,
        };
        Ok(self.holder.insert(connection))
    }
}
