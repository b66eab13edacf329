//! What an agent asks of a [`super::Runner`] and hears back, through a tool or the broker.

use serde::{Deserialize, Serialize};

/// Exactly one of `item_id` and `profile_id` says which secrets. Either may be a name.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunRequest {
    pub item_id: Option<String>,
    pub profile_id: Option<String>,
    pub command: String,
    /// A `mountId` among them becomes its file's path.
    pub args: Vec<String>,
    pub field: Option<String>,
    pub env_var_name: Option<String>,
    pub purpose: Option<String>,
    pub approval_id: Option<String>,
    /// The most to give of each stream.
    pub max_bytes: Option<usize>,
    /// Set by a client that, under a grant for any command, asks for the value next.
    pub or_deliver: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ran {
    /// 1 for a command that was killed.
    pub exit_code: i32,
    pub duration_ms: u64,
    pub output_line_count: PerStream,
    pub truncated: bool,
    /// Only for the owner's own command.
    #[serde(flatten)]
    pub output: Option<Output>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timed_out: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub injected_count: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PerStream {
    pub stdout: usize,
    pub stderr: usize,
}

/// Scrubbed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
    pub untrusted: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MountRequest {
    /// An id or a label.
    pub item_id: String,
    pub field: Option<String>,
    pub filename: Option<String>,
    pub purpose: Option<String>,
    pub approval_id: Option<String>,
    /// As in [`RunRequest`].
    pub or_deliver: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mounted {
    pub mount_id: String,
    pub permissions: String,
    pub expires_in: String,
}

/// The same for a file that was already gone.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Released {
    pub released: bool,
    pub mount_id: String,
}
