//! An unlocked identity, and the use cases that span capabilities.
