//! The gate that a payment passes: caps, approvals, freezes and repeats.

mod approval_binding;
mod approval_link;
mod approval_prompt;
mod approval_routes;
mod caps;
mod clock;
mod damaged_files;
mod freeze;
mod recipients;
mod repeats;
