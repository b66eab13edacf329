//! Replaces the memory tools in a build without the `memory` feature.

pub(super) const TOOLS: &[super::Tool] = &[];
pub(super) const PUBLIC_WARNING: &str = "";
