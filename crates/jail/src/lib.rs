//! Runs a program where it sees one project and little else.
//!
//! A *supervisor* outside plans a [`Jail`] and starts it. Inside, `sovr` is the first process
//! ([`init`]), and starts the client. The two share a folder of sockets, which is the only way out.

mod access;
mod bubblewrap;
mod changes;
mod control;
mod environment;
#[cfg(target_os = "linux")]
mod filter;
mod git;
pub mod init;
mod jail;
pub mod listeners;
mod ports;
pub mod programs;
mod project;
mod seatbelt;
mod supervise;
mod survey;
mod terminal;
mod toolchains;
mod tree;
mod unjailed;

pub use access::Access;
pub use changes::Changes;
pub use control::Exit;
pub use environment::{git_variables, is_listed_variable, is_own_variable, variables_for_client};
pub use jail::{
    HAS_NAMESPACES, Jail, Launch, MCP_SOCKET, PATH_VAR, Plan, SOCKETS_VAR, probe, sockets_if_inside,
};
pub use project::Project;
pub use supervise::{Client, supervise};
pub use unjailed::run_unjailed;

/// Keeps descriptors that this process inherited from passing to its children.
pub fn withhold_inherited_descriptors() {
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
}
