//! A refusal in a form that the client will show to whoever runs it.

use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use serde_json::json;
use sovr_core::{Code, Error};
use sovr_net::upstream::Body;

use crate::denied;

#[derive(Clone, Copy)]
pub enum Refuser {
    Text,
    Json,
    /// AWS's clients drop any other body.
    Xml,
}

impl Refuser {
    pub fn of(request: &HeaderMap) -> Self {
        let mut types =
            [ACCEPT, CONTENT_TYPE].into_iter().filter_map(|name| request.get(name)?.to_str().ok());
        match types.any(|it| it.contains("json")) {
            false if request.contains_key("x-amz-date") => Self::Xml,
            _ if request.contains_key("x-amz-content-sha256")
                && !request.contains_key("x-amz-target") =>
            {
                Self::Xml
            }
            true => Self::Json,
            false => Self::Text,
        }
    }

    pub fn no_grpc() -> Error {
        denied(
            "gRPC needs HTTP/2, and to a granted host the proxy speaks only HTTP/1.1.",
            "Use the client's REST transport.",
        )
    }

    pub fn refuse(self, error: &Error) -> Response<Body> {
        let (text, code) = (format!("sovr run: {error}"), json!(error.code));
        let code = code.as_str().unwrap_or_default();
        let (content_type, body) = match self {
            Self::Text => ("text/plain; charset=utf-8", format!("{text}\n")),
            Self::Json => {
                let mut details = json!(error);
                details["message"] = json!(text);
                ("application/json", json!({ "message": text, "error": details }).to_string())
            }
            Self::Xml => {
                let text = text.replace('&', "&amp;").replace('<', "&lt;");
                (
                    "application/xml",
                    format!("<Error><Code>{code}</Code><Message>{text}</Message></Error>"),
                )
            }
        };
        let mut response = Response::new(Body::from(body));
        *response.status_mut() = if error.code == Code::Unavailable {
            StatusCode::BAD_GATEWAY
        } else {
            StatusCode::FORBIDDEN
        };
        let approval = error.details.get("approvalId").and_then(|id| id.as_str());
        for (name, value) in [
            ("content-type", Some(content_type)),
            ("x-sovr-code", Some(code)),
            ("x-sovr-approval-id", approval),
        ] {
            if let Some(Ok(value)) = value.map(HeaderValue::from_str) {
                response.headers_mut().insert(name, value);
            }
        }
        response
    }
}
