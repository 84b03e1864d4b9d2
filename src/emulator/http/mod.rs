//! From a socket to a checked call, and from a reply back to the socket.

pub(super) mod auth;
pub(super) mod call;
mod damage;
mod exchange;
pub(super) mod log;
pub(super) mod reply;
pub(super) mod server;
mod transfer;
