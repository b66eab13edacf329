//! The `sovr://inbox` resource, by which a host can wake its agent without polling.

use std::sync::{Arc, Mutex};

use rmcp::model::{
    ReadResourceResult, Resource, ResourceContents, ResourceUpdatedNotificationParam,
};
use rmcp::service::SubscriptionContext;
use rmcp::{ErrorData, Peer, RoleServer};
use serde_json::json;
use sovr_agent::{Agent, InboxWatch};
use sovr_core::lock;
use tokio::task::JoinSet;

pub(crate) const URI: &str = "sovr://inbox";
const MIME_TYPE: &str = "application/json";

/// A connection's `resources/subscribe`, as revisions before 2026-07-28 have it.
#[derive(Clone, Default)]
pub(crate) struct Subscription(Arc<Mutex<JoinSet<()>>>);

pub(crate) fn listing() -> Resource {
    Resource::new(URI, "inbox")
        .with_description("How many texts and invoices have arrived, and when the last did.")
        .with_mime_type(MIME_TYPE)
}

pub(crate) async fn read(agent: &Agent) -> Result<ReadResourceResult, ErrorData> {
    let summary = async { agent.session().await?.inbox_summary().await }.await;
    let summary = summary
        .map_err(|error| ErrorData::internal_error(error.to_string(), Some(json!(error))))?;
    let contents = ResourceContents::text(json!(summary).to_string(), URI);
    Ok(ReadResourceResult::new(vec![contents.with_mime_type(MIME_TYPE)]))
}

/// One `subscriptions/listen`, until the client ends it.
pub(crate) async fn listen(agent: Arc<Agent>, context: SubscriptionContext) {
    if context.accepted().resource_subscriptions.iter().flatten().all(|uri| uri != URI) {
        return context.cancelled().await;
    }
    let notify = async {
        let mut watch = InboxWatch::start(agent).await;
        loop {
            watch.changed().await;
            if context.sink().notify_resource_updated(URI).await.is_err() {
                return;
            }
        }
    };
    tokio::select! {
        () = context.cancelled() => {}
        () = notify => {}
    }
}

impl Subscription {
    pub(crate) async fn start(&self, agent: Arc<Agent>, client: Peer<RoleServer>) {
        let (mut watch, mut task) = (InboxWatch::start(agent).await, JoinSet::new());
        task.spawn(async move {
            loop {
                watch.changed().await;
                let update = ResourceUpdatedNotificationParam::new(URI);
                if client.notify_resource_updated(update).await.is_err() {
                    return;
                }
            }
        });
        *lock(&self.0) = task;
    }

    pub(crate) fn stop(&self) {
        lock(&self.0).abort_all();
    }
}
