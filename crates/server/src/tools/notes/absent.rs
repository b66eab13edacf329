//! Replaces the tools for notes in a build without the `memory` feature.

pub(super) const TOOLS: &[super::Tool] = &[];
