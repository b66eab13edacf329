//! Hash-chained JSON lines.
