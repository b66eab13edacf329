//! The owner's web page. It is rendered here, and loads nothing from anywhere else.

mod actions;
mod agent_page;
mod desk;
mod guard;
mod layout;
mod logins;
mod logins_page;
mod outcome;
mod overview;
mod pending;
mod unfreeze_page;
mod widgets;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use axum::{Router, middleware};
use sovr_core::{Error, Result};
use sovr_home::Home;
use tokio::net::TcpListener;
use url::Url;

use self::desk::Desk;
use self::logins::Logins;

const MAX_FORM_BYTES: usize = 16 << 10;
/// How long an ended login's key may stay in memory.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

pub struct Console {
    listener: TcpListener,
    shared: Arc<Shared>,
}

/// Makes links that log in once.
pub struct Links(Arc<Shared>);

struct Shared {
    desk: Desk,
    logins: Logins,
    address: SocketAddr,
    /// The origin of the owner's proxy.
    public: Option<String>,
}

impl Console {
    /// `public` is the https URL of a proxy that leads here.
    pub async fn bind(home: Home, listen: SocketAddr, public: Option<&str>) -> Result<Self> {
        if !listen.ip().is_loopback() {
            return Err(Error::invalid(
                format!(
                    "{} is not a loopback address, and the console speaks plain HTTP.",
                    listen.ip()
                ),
                "Listen on 127.0.0.1, put a proxy with TLS in front, and name that with --url.",
            ));
        }
        let origin = |text: &str| {
            let url =
                Url::parse(text).ok().filter(|url| url.scheme() == "https" && url.path() == "/");
            url.map(|url| url.origin().ascii_serialization()).ok_or_else(|| {
                Error::invalid(
                    "--url is not an https origin.",
                    "Give it as https://HOST, with no path.",
                )
            })
        };
        let public = public.map(origin).transpose()?;
        let failed = |cause| {
            Error::unavailable(
                format!("Cannot listen on {listen}: {cause}."),
                "Give --listen a free port.",
            )
        };
        let listener = TcpListener::bind(listen).await.map_err(failed)?;
        crate::logins::remove_abandoned(&home)?;
        let (address, logins) = (listener.local_addr().map_err(failed)?, Logins::new(home.clone()));
        Ok(Self {
            listener,
            shared: Arc::new(Shared { desk: Desk::new(home), logins, address, public }),
        })
    }

    pub fn links(&self) -> Links {
        Links(self.shared.clone())
    }

    pub async fn serve(self) -> Result<()> {
        let shared = self.shared.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                shared.forget_ended_logins();
            }
        });
        let asset = |kind: &'static str, text: &'static str| {
            get(async move || ([(CONTENT_TYPE, kind)], text))
        };
        let private = Router::new()
            .route("/", get(overview::page))
            .route("/parts/balances", get(overview::balances))
            .route("/parts/pending", get(pending::part))
            .route("/agents/{agent}", get(agent_page::page))
            .route("/agents/{agent}/wallets", get(agent_page::wallets))
            .route("/agents/{agent}/grants", get(agent_page::grants))
            .route("/agents/{agent}/verification", get(agent_page::verification))
            .route("/agents/{agent}/unfreeze", get(unfreeze_page::page))
            .route("/logins", get(logins_page::page))
            .route("/do/{action}", post(actions::act))
            .route_layer(middleware::from_fn_with_state(self.shared.clone(), guard::logged_in));
        let routes = private
            .route("/login", get(logins::form).post(logins::submit))
            .route("/console.css", asset("text/css", include_str!("console/console.css")))
            .route("/console.js", asset("text/javascript", include_str!("console/console.js")))
            .route("/buttons.js", asset("text/javascript", include_str!("console/buttons.js")))
            .route("/requests.js", asset("text/javascript", include_str!("console/requests.js")))
            .route("/parts.js", asset("text/javascript", include_str!("console/parts.js")))
            .route("/icon.svg", asset("image/svg+xml", include_str!("console/icon.svg")))
            .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
            .layer(middleware::from_fn_with_state(self.shared.clone(), guard::same_site))
            .with_state(self.shared);
        axum::serve(self.listener, routes).await.map_err(Error::internal)
    }
}

impl Shared {
    /// With a login go its owner key and the passphrases that were typed here.
    fn forget_ended_logins(&self) {
        if self.logins.drop_ended() {
            self.desk.lock();
        }
    }
}

impl Links {
    /// It ends the one before it.
    pub fn fresh(&self) -> Result<String> {
        let origin = self.0.public.clone().unwrap_or_else(|| format!("http://{}", self.0.address));
        Ok(format!("{origin}/login?link={}", self.0.logins.new_link()?))
    }
}
