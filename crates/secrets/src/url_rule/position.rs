//! Where in a request a secret goes.

use derive_more::Display;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Template, ValueRef};

pub(crate) const AUTHORIZATION: &str = "Authorization";

/// It prints without its fixed texts, into which an owner may have pasted a key.
#[derive(Debug, Display, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Position {
    #[display("the header {name}")]
    Header { name: String, value: Template },
    #[display("the query parameter {name}")]
    Query { name: String, value: Template },
    /// In place of the prefix's `{}`.
    #[display("the path")]
    Path,
    /// `USER:PASSWORD`, before it is encoded.
    #[display("Basic authentication")]
    Basic(Template),
    #[display("a bearer token from {}", _0.token_url)]
    #[serde(rename = "oauth")]
    OAuth(ClientCredentials),
    #[display("an AWS signature for {}/{}", _0.region, _0.service)]
    #[serde(rename = "sigv4")]
    SigV4(AwsSigning),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClientCredentials {
    pub token_url: Url,
    pub client_id: Template,
    pub secret: ValueRef,
    pub scope: Option<String>,
    pub audience: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct AwsSigning {
    pub region: String,
    pub service: String,
    pub key_id: Template,
    pub secret: ValueRef,
    pub session_token: Option<ValueRef>,
}

impl Position {
    pub fn authorization(scheme: &str) -> Self {
        Self::Header {
            name: AUTHORIZATION.into(),
            value: Template::around(&format!("{scheme} "), &ValueRef::Own, ""),
        }
    }

    pub fn values(&self) -> Vec<&ValueRef> {
        match self {
            Self::Header { value, .. } | Self::Query { value, .. } | Self::Basic(value) => {
                value.values().collect()
            }
            Self::Path => vec![&ValueRef::Own],
            Self::OAuth(it) => it.client_id.values().chain([&it.secret]).collect(),
            Self::SigV4(it) => {
                it.key_id.values().chain([&it.secret]).chain(&it.session_token).collect()
            }
        }
    }

    /// The header that it fills, if any.
    pub fn header(&self) -> Option<&str> {
        match self {
            Self::Header { name, .. } => Some(name),
            Self::Query { .. } | Self::Path => None,
            Self::Basic(_) | Self::OAuth(_) | Self::SigV4(_) => Some(AUTHORIZATION),
        }
    }

    /// Whether one request cannot have both.
    pub fn collides_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Query { name, .. }, Self::Query { name: other, .. }) => name == other,
            (Self::Path, Self::Path) => true,
            _ => self
                .header()
                .zip(other.header())
                .is_some_and(|(one, other)| one.eq_ignore_ascii_case(other)),
        }
    }
}

impl AwsSigning {
    /// It hands back files as they were stored, and signs a path as it is.
    pub fn is_s3(&self) -> bool {
        self.service == "s3"
    }
}
