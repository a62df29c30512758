//! The activator as a process, between plain sockets, so that every byte on either side is seen.

mod limits;
mod peer;
mod pods;
mod proxying;
