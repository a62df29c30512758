//! Pauses, pins, the fallback and the views of a fleet.
