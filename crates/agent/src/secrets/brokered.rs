//! A broker elsewhere. The owner's command runs there; under a grant for any command, the value is
//! delivered and the command runs here.

use serde_json::{Value, json};
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use sovr_home::Cancellation;
use sovr_secrets::{
    MountRequest, Mounted, Ran, Refusal, Released, Remote, RemoteReply, RemoteSettings, RunRequest,
    Source,
};

use super::Secrets;

/// A broker's MCP endpoint, without the routes at which it delivers values.
pub struct RemoteMcp(Remote);

impl RemoteMcp {
    pub fn start(settings: RemoteSettings) -> Self {
        Self(Remote::start(settings))
    }

    pub async fn post(
        &self,
        headers: Vec<(&'static str, String)>,
        message: &Value,
    ) -> Result<RemoteReply> {
        self.0.post_mcp(headers, message).await
    }
}

impl Secrets {
    pub(super) async fn run_by(&self, remote: Remote, request: RunRequest) -> Result<Ran> {
        let request = RunRequest { or_deliver: true, ..request };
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
        self.runner.run_delivered(request, values).await
    }

    pub(super) async fn mount_by(&self, remote: Remote, request: MountRequest) -> Result<Mounted> {
        let request = MountRequest { or_deliver: true, ..request };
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
        self.runner.mount_delivered(request, value).await
    }

    pub(super) async fn release_by(&self, remote: &Remote, mount_id: &str) -> Result<Released> {
        if let Some(released) = self.runner.release_delivered(mount_id).await {
            return Ok(released);
        }
        remote.release(mount_id).await?;
        Ok(Released { released: true, mount_id: printable(mount_id, 64) })
    }
}

/// `None` if the broker leaves this use to our machine.
fn unless_for_delivery<T>(answer: Result<Option<T>>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.is(Refusal::InvalidCapability) => Ok(None),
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
