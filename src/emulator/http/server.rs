//! The listener and the threads that serve it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use axum::extract::Request;
use axum::serve::ListenerExt;
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};

use super::exchange;
use crate::emulator::service::Service;
use crate::{Error, ErrorKind, Result};

/// Room for a tenant's whole allowance of connections to arrive at once.
const BACKLOG: u32 = 4096;

pub(in crate::emulator) struct Server {
    address: SocketAddr,
    _threads: Threads,
}

impl Server {
    pub fn start(port: u16, service: Arc<Service>) -> Result<Self> {
        Self::listen(port, service).map_err(|cause| {
            let message = format!("the emulator cannot listen on 127.0.0.1:{port}: {cause}");
            Error::new(ErrorKind::Configuration, message)
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn listen(port: u16, service: Arc<Service>) -> io::Result<Self> {
        let cores = thread::available_parallelism().map_or(2, usize::from);
        let runtime = Builder::new_multi_thread()
            .worker_threads(cores.min(4))
            .max_blocking_threads(cores.max(4))
            .thread_name("maxstorage-emulator")
            .enable_all()
            .build()?;
        let handle = runtime.handle().clone();
        let threads = Threads(Some(runtime));
        let _context = handle.enter();

        let socket = TcpSocket::new_v4()?;
        // On Windows this flag would let a second server take the same port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        let listener = listener.tap_io(|connection| {
            // This fails only on a connection that is already dead.
            let _ = connection.set_nodelay(true);
        });
        let routes = axum::Router::new()
            .fallback(move |request: Request| exchange::respond(service.clone(), address, request));
        handle.spawn(axum::serve(listener, routes).into_future());
        Ok(Self {
            address,
            _threads: threads,
        })
    }
}

/// A runtime that can be dropped anywhere, even inside another one.
struct Threads(Option<Runtime>);

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            let stop = move || runtime.shutdown_timeout(Duration::from_millis(500));
            let _ = thread::spawn(stop).join();
        }
    }
}
