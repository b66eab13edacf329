//! Stand-in nodes for tests.
