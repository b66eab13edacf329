//! A broker elsewhere. The owner's command runs there; under a grant for any command, the value is
//! delivered and the command runs here.

use std::sync::Arc;

use serde_json::{Value, json};
use sovr_core::text::printable;
use sovr_core::{Code, Error, Result};
use sovr_home::{Cancellation, Home};
use sovr_secrets::{MountRequest, Refusal, Remote, RunRequest, Runner, Source};

use super::to_value;
use crate::Agent;

#[derive(Clone)]
pub(super) struct Brokered {
    pub remote: Remote,
    pub runner: Runner,
    pub agent: Arc<Agent>,
    pub home: Home,
}

impl Brokered {
    /// The keypair is the proof, so no identity need be unlocked. A freeze here still counts.
    pub async fn remote(&self) -> Result<&Remote> {
        self.runner.ensure_not_frozen()?;
        match self.agent.session().await {
            Err(error) if error.code == Code::Frozen => Err(error),
            _ => Ok(&self.remote),
        }
    }

    pub async fn run(&self, request: RunRequest) -> Result<Value> {
        let (remote, request) = (self.remote().await?, RunRequest { or_deliver: true, ..request });
        let source = request.source()?;
        // Hanging up has the broker kill the command.
        let run_there = |item| Cancellation::unless_cancelled(remote.run(item, &request));
        // The broker does not know a file that is mounted here.
        if let Source::Item(item) = source
            && !self.runner.passes_delivered(&request.args)
            && let Some(ran) = unless_for_delivery(run_there(item).await)?
        {
            return Ok(ran);
        }
        let asked = without_nulls(json!({
            "delivery": "env",
            "field": request.field,
            "envVarName": request.env_var_name,
            "purpose": request.purpose,
            "approvalId": request.approval_id,
        }));
        let values = remote.deliver(source, &asked).await?;
        to_value(self.runner.run_delivered(request, values).await?)
    }

    pub async fn mount(&self, request: MountRequest) -> Result<Value> {
        let (remote, request) =
            (self.remote().await?, MountRequest { or_deliver: true, ..request });
        if let Some(mounted) = unless_for_delivery(remote.mount(&request.item_id, &request).await)?
        {
            return Ok(mounted);
        }
        let asked = without_nulls(json!({
            "delivery": "file",
            "field": request.field,
            "purpose": request.purpose,
            "approvalId": request.approval_id,
        }));
        let value = remote.deliver(Source::Item(&request.item_id), &asked).await?.pop();
        let value = value.ok_or_else(|| Error::internal("the broker delivered nothing"))?;
        to_value(self.runner.mount_delivered(request, value).await?)
    }

    pub async fn release(&self, mount_id: &str) -> Result<Value> {
        if let Some(released) = self.runner.release_delivered(mount_id).await {
            return to_value(released);
        }
        self.remote.release(mount_id).await?;
        Ok(json!({ "released": true, "mountId": printable(mount_id, 64) }))
    }
}

/// `None` if the broker leaves this use to our machine.
fn unless_for_delivery(answer: Result<Option<Value>>) -> Result<Option<Value>> {
    match answer {
        Err(error) if Refusal::of(&error) == Some(Refusal::InvalidCapability) => Ok(None),
        answer => answer,
    }
}

/// Other brokers take a missing field, but not a null one.
fn without_nulls(mut body: Value) -> Value {
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    body
}
