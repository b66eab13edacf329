//! The client of a broker that runs elsewhere: `sovr serve`, or anything with abadge's REST routes.

mod link;
mod reply;
mod schedule;
mod session;
mod settings;

use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sovr_core::{Error, Result};

use self::link::Call;
pub use self::reply::RemoteReply;
use self::session::Session;
pub use self::settings::RemoteSettings;
use crate::{Content, Download, DownloadRequest, FetchRequest, FetchResponse, Payload};

/// Room for the broker to wait for an approval, and then for a slow site.
const CALL_LIMIT: Duration = Duration::from_secs(90);
const PAGE_SIZE: u32 = 100;
const MAX_PAGES: usize = 100;

/// A keypair agent's session. It is kept fresh until the last clone is dropped.
///
/// The broker's refusals are passed on with their own code, message, hint and `meta`.
#[derive(Clone)]
pub struct Remote(Arc<Session>);

/// What to ask of a `use` grant.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Item(&'a str),
    Profile(&'a str),
}

/// A value that has left the broker.
pub struct Delivered {
    pub item_id: String,
    pub label: String,
    pub content: Content,
}

impl Remote {
    /// Starts the first exchange on the current runtime, and does not wait for it.
    pub fn start(settings: RemoteSettings) -> Self {
        Self(Session::start(settings))
    }

    /// `{items}`: all that this agent has a grant for.
    pub async fn list_items(&self) -> Result<Value> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page {
            items: Vec<Value>,
            next_cursor: Option<Value>,
        }
        let (mut items, mut cursor) = (Vec::new(), Value::Null);
        for _ in 0..MAX_PAGES {
            let query = [("limit", PAGE_SIZE.into()), ("cursor", cursor)];
            let page: Page = self.get(&["v1", "items"], &query).await?.json().await?;
            items.extend(page.items);
            let Some(next) = page.next_cursor else { return Ok(json!({ "items": items })) };
            cursor = next;
        }
        Ok(json!({ "items": items, "truncated": true }))
    }

    /// `{entries, nextCursor}`, newest first.
    pub async fn audit(
        &self,
        item: Option<&str>,
        limit: Option<u32>,
        cursor: Option<u64>,
    ) -> Result<Value> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page {
            entries: Vec<Value>,
            next_cursor: Option<Value>,
        }
        let query = [("itemId", item.into()), ("limit", limit.into()), ("cursor", cursor.into())];
        let page: Page = self.get(&["v1", "audit"], &query).await?.json().await?;
        Ok(json!({ "entries": page.entries, "nextCursor": page.next_cursor }))
    }

    /// The cheapest call that needs a good session.
    pub async fn check_standing(&self) -> Result<()> {
        self.get(&["v1", "items"], &[("limit", 1.into())]).await?.json::<Value>().await.map(drop)
    }

    /// Has the broker make a request under a `--url` grant.
    pub async fn fetch(&self, request: &FetchRequest) -> Result<FetchResponse> {
        let reply = self.post(&["v1", "access", "fetch"], request).await?;
        reply.json_if_routed().await?.ok_or_else(|| {
            Error::unavailable(
                format!("The broker at {} does not fetch.", self.0.link.url),
                "Only `sovr serve` does. With this broker, call use_secret.",
            )
        })
    }

    /// As [`Self::fetch`], for an answer that may be slow and long.
    pub async fn download(&self, request: FetchRequest, to: Download) -> Result<FetchResponse> {
        let asked = DownloadRequest { request, wait_ms: to.wait.as_millis() as u64 };
        let call = Call::post(&["v1", "access", "download"], &asked)?;
        self.0.send(&call.within(to.time_limit() + CALL_LIMIT)).await?.download(to).await
    }

    /// Has the broker run a command under a `--run` grant. `None` if it has no such route.
    pub async fn run<T: DeserializeOwned>(
        &self,
        item: &str,
        request: &impl Serialize,
    ) -> Result<Option<T>> {
        // Only the broker knows the grant's time limit.
        let call = Call::post(&["v1", "access", item, "run"], request)?;
        self.0.send(&call).await?.json_if_routed().await
    }

    /// Has the broker write a file for a `--run` grant's command. `None` if it has no such route.
    pub async fn mount<T: DeserializeOwned>(
        &self,
        item: &str,
        request: &impl Serialize,
    ) -> Result<Option<T>> {
        self.post(&["v1", "access", item, "mount"], request).await?.json_if_routed().await
    }

    /// Removes a file that [`Self::mount`] made.
    pub async fn release(&self, mount_id: &str) -> Result<()> {
        let call = Call::new(Method::DELETE, &["v1", "access", "mounts", mount_id])?;
        self.0.send(&call.within(CALL_LIMIT)).await?.json_if_routed::<Value>().await.map(drop)
    }

    /// Reserves and redeems under a `use` grant. `request` is the body of the `use` route:
    /// `delivery` (`env` or `file`), and perhaps `field`, `envVarName`, `purpose`, `approvalId`.
    pub async fn deliver(
        &self,
        source: Source<'_>,
        request: &impl Serialize,
    ) -> Result<Vec<Delivered>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Handle {
            mount_id: String,
        }
        #[derive(Deserialize)]
        struct Handles {
            items: Vec<Handle>,
        }
        let handles = match source {
            Source::Item(item) => {
                vec![self.post(&["v1", "access", item, "use"], request).await?.json().await?]
            }
            Source::Profile(profile) => {
                let path = ["v1", "profiles", profile, "access", "use"];
                self.post(&path, request).await?.json::<Handles>().await?.items
            }
        };
        let mut delivered = Vec::new();
        for Handle { mount_id } in handles {
            delivered.push(self.redeem(&mount_id).await?);
        }
        Ok(delivered)
    }

    /// Sends one message to `POST /mcp`. The answer may take as long as it likes.
    pub async fn post_mcp(
        &self,
        headers: Vec<(&'static str, String)>,
        message: &impl Serialize,
    ) -> Result<RemoteReply> {
        let mut call = Call::post(&["mcp"], message)?;
        call.headers = headers;
        self.0.send(&call).await
    }

    async fn redeem(&self, mount_id: &str) -> Result<Delivered> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Redeemed {
            item_id: String,
            label: String,
            payload: Option<Payload>,
            #[serde(default)]
            encrypted_item_key: String,
            #[serde(default)]
            ciphertext: String,
        }
        let reply = self.post(&["v1", "access", "mounts", mount_id, "redeem"], &json!({})).await?;
        let Redeemed { item_id, label, payload, encrypted_item_key, ciphertext } =
            reply.json().await?;
        let sealed = Content::ZeroKnowledge { encrypted_item_key, ciphertext };
        Ok(Delivered { item_id, label, content: payload.map_or(sealed, Content::ServerManaged) })
    }

    async fn get(&self, path: &[&str], query: &[(&'static str, Value)]) -> Result<RemoteReply> {
        self.0.send(&Call::new(Method::GET, path)?.with_query(query).within(CALL_LIMIT)).await
    }

    async fn post(&self, path: &[&str], body: &impl Serialize) -> Result<RemoteReply> {
        self.0.send(&Call::post(path, body)?.within(CALL_LIMIT)).await
    }
}
