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
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use axum::{Router, middleware};
use futures_util::future::BoxFuture;
use sovr_core::{Error, Result, lock};
use sovr_home::Home;
use sovr_home::consoles::{Listing, USUAL_ADDRESS};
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
    running: Running,
}

/// Ends the logins when dropped, since open connections outlive the console.
struct Running {
    shared: Arc<Shared>,
    _listing: Listing,
}

/// Makes links that log in once.
pub struct Links(Arc<Shared>);

struct Shared {
    reader: HomeReader,
    logins: Logins,
    address: SocketAddr,
    /// The origin of the owner's proxy.
    public: Mutex<Option<String>>,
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
        let public = Mutex::new(public.map(origin).transpose()?);
        let failed = |cause| {
            let message = format!("Cannot listen on {listen}: {cause}.");
            Error::unavailable(message, "Give --listen a free port.")
        };
        let listener = TcpListener::bind(listen).await.map_err(failed)?;
        crate::logins::remove_abandoned(&home)?;
        let (address, logins) = (listener.local_addr().map_err(failed)?, Logins::new(home.clone()));
        let _listing = home.list_console(address)?;
        let shared = Arc::new(Shared { reader: HomeReader::new(home), logins, address, public });
        Ok(Self { listener, running: Running { shared, _listing } })
    }

    /// On the usual port or, if that is taken, on a free one.
    pub async fn bind_usual(home: &Home, public: Option<&str>) -> Result<Self> {
        match Self::bind(home.clone(), USUAL_ADDRESS, public).await {
            Err(_) => Self::bind(home.clone(), (USUAL_ADDRESS.ip(), 0).into(), public).await,
            bound => bound,
        }
    }

    pub fn links(&self) -> Links {
        Links(self.running.shared.clone())
    }

    /// Boxed, or each crate that awaits it would compile every route again.
    pub fn serve(self) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.run())
    }

    async fn run(self) -> Result<()> {
        let Self { listener, running } = self;
        let (shared, swept) = (running.shared.clone(), Arc::downgrade(&running.shared));
        tokio::spawn(async move {
            while swept.upgrade().map(|shared| shared.forget_ended_logins()).is_some() {
                tokio::time::sleep(SWEEP_INTERVAL).await;
            }
        });
        let asset = |kind: &'static str, text: &'static str| {
            get(async move || ([(CONTENT_TYPE, kind)], text))
        };
        let private = Router::new()
            .route("/", page(overview::page))
            .route("/parts/balances", part(overview::balances))
            .route("/parts/pending", part(pending::part))
            .route("/requests/{id}", page(pending::page))
            .route("/parts/requests/{id}", part(pending::part_of_one))
            .route("/agents/{agent}", page(agent_page::page))
            .route("/agents/{agent}/wallets", part(agent_page::wallets))
            .route("/agents/{agent}/grants", part(agent_page::grants))
            .route("/agents/{agent}/verification", part(agent_page::verification))
            .route("/agents/{agent}/unfreeze", page(unfreeze_page::page))
            .route("/logins", page(logins_page::page))
            .route("/do/{action}", post(actions::act))
            .route_layer(middleware::from_fn_with_state(shared.clone(), guard::logged_in));
        let routes = private
            .route("/login", get(logins::form).post(logins::submit))
            .route("/console.css", asset("text/css", include_str!("console/console.css")))
            .route("/console.js", asset("text/javascript", include_str!("console/console.js")))
            .route("/buttons.js", asset("text/javascript", include_str!("console/buttons.js")))
            .route("/requests.js", asset("text/javascript", include_str!("console/requests.js")))
            .route("/parts.js", asset("text/javascript", include_str!("console/parts.js")))
            .route("/icon.svg", asset("image/svg+xml", include_str!("console/icon.svg")))
            .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
            .layer(middleware::from_fn_with_state(shared.clone(), guard::same_site))
            .with_state(shared);
        axum::serve(listener, routes).await.map_err(Error::internal)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.logins.drop_all();
        self.shared.reader.lock();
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
        self.fresh_at(lock(&self.0.public).clone())
    }

    /// Through the proxy at `public`, which is admitted from now on, or else on loopback.
    pub fn fresh_through(&self, public: Option<&str>) -> Result<String> {
        let public = public.map(origin).transpose()?;
        if public.is_some() {
            lock(&self.0.public).clone_from(&public);
        }
        self.fresh_at(public)
    }

    pub fn has_logins(&self) -> bool {
        self.0.logins.any()
    }

    fn fresh_at(&self, origin: Option<String>) -> Result<String> {
        let origin = origin.unwrap_or_else(|| format!("http://{}", self.0.address));
        Ok(format!("{origin}/login?link={}", self.0.logins.new_link()?))
    }
}

/// The origin of a proxy's URL.
pub fn origin(text: &str) -> Result<String> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "https" && url.path() == "/");
    url.map(|url| url.origin().ascii_serialization()).ok_or_else(|| {
        Error::invalid("--url is not an https origin.", "Give it as https://HOST, with no path.")
    })
}
