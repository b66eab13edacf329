//! The owner's door: approving, caps, freezing and backups.
