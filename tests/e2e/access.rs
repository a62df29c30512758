//! Sources behind credentials, and the fields that say how a source is read.
