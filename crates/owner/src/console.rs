//! The owner's web page. It is rendered here, and loads nothing from anywhere else.

mod actions;
mod agent_page;
mod guard;
mod layout;
mod logins;
mod logins_page;
mod outcome;
mod overview;
mod pending;
mod reader;
mod unfreeze_page;
mod visit;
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

use self::logins::Logins;
use self::reader::HomeReader;
use self::visit::{page, part};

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
    reader: HomeReader,
    logins: Logins,
    address: SocketAddr,
    /// The origin of the owner's proxy.
    public: Option<String>,
}

impl Console {
    /// `public` is the https URL of a proxy that leads here.
    pub async fn bind(home: Home, listen: SocketAddr, public: Option<&str>) -> Result<Self> {
        let ip = listen.ip();
        if !ip.is_loopback() {
            return Err(Error::invalid(
                format!("{ip} is not a loopback address, and the console speaks plain HTTP."),
                "Listen on 127.0.0.1, put a proxy with TLS in front, and name that with --url.",
            ));
        }
        let origin = |text: &str| {
            let url =
                Url::parse(text).ok().filter(|url| url.scheme() == "https" && url.path() == "/");
            url.map(|url| url.origin().ascii_serialization()).ok_or_else(|| {
                let message = "--url is not an https origin.";
                Error::invalid(message, "Give it as https://HOST, with no path.")
            })
        };
        let public = public.map(origin).transpose()?;
        let failed = |cause| {
            let message = format!("Cannot listen on {listen}: {cause}.");
            Error::unavailable(message, "Give --listen a free port.")
        };
        let listener = TcpListener::bind(listen).await.map_err(failed)?;
        crate::logins::remove_abandoned(&home)?;
        let (address, logins) = (listener.local_addr().map_err(failed)?, Logins::new(home.clone()));
        let shared = Arc::new(Shared { reader: HomeReader::new(home), logins, address, public });
        Ok(Self { listener, shared })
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
            .route("/", page(overview::page))
            .route("/parts/balances", part(overview::balances))
            .route("/parts/pending", part(pending::part))
            .route("/agents/{agent}", page(agent_page::page))
            .route("/agents/{agent}/wallets", part(agent_page::wallets))
            .route("/agents/{agent}/grants", part(agent_page::grants))
            .route("/agents/{agent}/verification", part(agent_page::verification))
            .route("/agents/{agent}/unfreeze", page(unfreeze_page::page))
            .route("/logins", page(logins_page::page))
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
    /// When any login ends, its owner key and all passphrases that were typed here are forgotten.
    fn forget_ended_logins(&self) {
        if self.logins.drop_ended() {
            self.reader.lock();
        }
    }
}

impl Links {
    /// A new link, which makes the previous one invalid.
    pub fn fresh(&self) -> Result<String> {
        let origin = self.0.public.clone().unwrap_or_else(|| format!("http://{}", self.0.address));
        Ok(format!("{origin}/login?link={}", self.0.logins.new_link()?))
    }
}
