//! The only way out of a jail: an HTTP proxy that holds no secret.
//!
//! It tunnels TLS unread, except to a site that has a grant. There it ends TLS itself, and hands each
//! request to the holder, which has the keys.

mod authority;
mod grpc;
mod intercept;
mod proxy;
mod settings;

use authority::Authority;
pub use proxy::{Holder, Proxy, Refused};
pub use settings::{Settings, loopback_ports};
