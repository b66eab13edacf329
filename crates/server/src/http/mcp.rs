//! `POST /mcp`: one message in, one answer out, and no session.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::StreamExt;
use rmcp::model::{
    ClientNotification, ClientRequest, ErrorCode, ErrorData, JsonRpcMessage, ServerJsonRpcMessage,
};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use sovr_core::Error;

use super::{ApiScope, Caller, Shared, problem};
use crate::connection::Connection;
use crate::groups::Group;
use crate::handler::Server;
use crate::wire::{Decoded, Frame};

const REVOCATION_POLL: Duration = Duration::from_millis(250);

pub(super) async fn answer(
    State(shared): State<Arc<Shared>>,
    Extension(caller): Extension<Caller>,
    mut head: Parts,
    body: Bytes,
) -> Response {
    let has_tools = Group::ALL.iter().any(|group| caller.has(group.scope));
    if let Some(error) = caller.require(ApiScope::Read).err().filter(|_| !has_tools) {
        return problem(error);
    }
    // Decoded as on stdio, for the same limits and exact amounts, and only then handed to rmcp.
    let mut frame = Frame::default();
    frame.feed(&body);
    let message = match frame.decode() {
        Decoded::Message(JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_)) => {
            return StatusCode::ACCEPTED.into_response();
        }
        Decoded::Message(message) => message,
        Decoded::Refused(answer) => return refusal(&answer),
        Decoded::Blank => {
            let error = ErrorData::parse_error("The body is empty. Send one JSON object.", None);
            return refusal(&ServerJsonRpcMessage::error(error, None));
        }
    };
    let body = match serde_json::to_vec(&message) {
        Ok(body) => Body::from(body),
        Err(cause) => return problem(Error::internal(cause)),
    };
    // Any other call may already have had its effect, and so must get its answer.
    let only_waits = matches!(&message, JsonRpcMessage::Request(asked) if matches!(
        &asked.request,
        ClientRequest::CallToolRequest(call) if call.params.name == "sovr_message_wait"
    ));
    let mut call = match message {
        JsonRpcMessage::Request(asked) => Some(shared.calls.begin(&caller, asked.id)),
        JsonRpcMessage::Notification(told) => {
            if let ClientNotification::CancelledNotification(cancelled) = told.notification
                && let Some(id) = cancelled.params.request_id
            {
                shared.calls.cancel(&caller, id);
            }
            None
        }
        _ => None,
    };
    // rmcp insists on both, which curl does not send.
    let accept = HeaderValue::from_static("application/json, text/event-stream");
    head.headers.insert(header::ACCEPT, accept);
    let revoked = revocation(Arc::clone(&shared), caller.clone(), head.clone());

    let cancelled = call.as_ref().map(|call| Arc::clone(&call.cancelled)).unwrap_or_default();
    let server =
        Server::new(Connection::Remote { shared: Arc::clone(&shared.services), caller }, cancelled);
    let sessions = Arc::new(NeverSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(server.clone()), sessions, transport());
    let mut revoked = Box::pin(revoked);
    let response = tokio::select! {
        response = service.handle(Request::from_parts(head, body)) => response.map(Body::new),
        error = &mut revoked, if only_waits => return problem(error),
    };
    call.iter_mut().for_each(|call| call.is_answered = true);
    if response.headers().get(header::CONTENT_TYPE).is_none_or(|label| label != "text/event-stream")
    {
        return response;
    }
    let connections = Arc::clone(&shared.connections);
    let ends = async move {
        tokio::select! {
            _ = revoked => {}
            () = connections.stopping() => {}
        }
    };
    response.map(|events| Body::from_stream(events.into_data_stream().take_until(ends)))
}

/// Ends once the key or session is no longer good, so that a long wait does not outlive it.
async fn revocation(shared: Arc<Shared>, caller: Caller, head: Parts) -> Error {
    loop {
        tokio::time::sleep(REVOCATION_POLL).await;
        let Ok(keys) = shared.keys.current().await else { continue };
        let now = shared.identify(keys.as_ref(), &head, caller.request_id.clone()).await;
        if let Err(error) = now.require_known() {
            return error;
        }
    }
}

/// Host, Origin and size are the guard's to check.
fn transport() -> StreamableHttpServerConfig {
    StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts()
        .disable_allowed_origins()
        .with_max_request_body_bytes(usize::MAX)
}

fn refusal(answer: &ServerJsonRpcMessage) -> Response {
    let mut answer = json!(answer);
    // Where there is no id, JSON-RPC wants a null.
    answer["id"] = answer["id"].take();
    let understood = answer["error"]["code"] == ErrorCode::INVALID_PARAMS.0;
    (if understood { StatusCode::OK } else { StatusCode::BAD_REQUEST }, Json(answer))
        .into_response()
}
