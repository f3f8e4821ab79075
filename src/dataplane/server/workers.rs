//! The worker threads that serve callers.
//!
//! Each thread has its own single-threaded runtime and its own connections to the apiserver, so a request is
//! read, checked, forwarded and answered without waking another thread.

use std::{
    io,
    net::SocketAddr,
    num::NonZeroUsize,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use tokio::{net::TcpStream, runtime};
use tokio_util::task::TaskTracker;

use super::{
    connection::{Accepted, Shutdown},
    listener::{BindError, ConnectionErrors, Listener},
};
use crate::{
    dataplane::proxy::{Proxy, Worker},
    net::budget::Admission,
};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error("cannot start a worker thread")]
    Thread(#[from] io::Error),
}

struct Thread {
    runtime: runtime::Handle,
    worker: Arc<Worker>,
    /// The thread's open sockets. A tunnel is counted even after hyper has released it.
    connections: TaskTracker,
}

pub struct Server {
    threads: Vec<Thread>,
    proxy: Arc<Proxy>,
    shutdown: Arc<Shutdown>,
    errors: ConnectionErrors,
}

impl Server {
    pub fn start(
        address: SocketAddr,
        threads: NonZeroUsize,
        proxy: Arc<Proxy>,
        errors: ConnectionErrors,
    ) -> Result<Arc<Self>, StartError> {
        let threads =
            (0..threads.get()).map(|number| Thread::spawn(number, &proxy)).collect::<Result<_, _>>()?;
        let server = Arc::new(Self { threads, proxy, shutdown: Arc::default(), errors });
        let _on_the_first_thread = server.threads[0].runtime.enter();
        tokio::spawn(server.clone().accept(Listener::bind("proxy", address, &server.errors)?));
        Ok(server.clone())
    }

    /// Keeps serving, but closes HTTP/1 connections after each request so that their clients move to another
    /// replica.
    pub fn announce_shutdown(&self) {
        self.shutdown.is_announced.store(true, Relaxed);
    }

    /// Stops accepting connections, and returns when the last request and tunnel have finished.
    pub async fn drain(&self) {
        self.shutdown.draining.cancel();
        for thread in &self.threads {
            thread.connections.close();
            thread.connections.wait().await;
        }
    }

    async fn accept(self: Arc<Self>, listener: Listener) {
        while let Some((stream, address)) =
            self.shutdown.draining.run_until_cancelled(listener.accept()).await
        {
            self.dispatch(stream, address);
            self.proxy.budget.keep_pace().await;
        }
    }

    fn dispatch(&self, stream: TcpStream, address: SocketAddr) {
        let loads = self.threads.iter().map(|thread| thread.connections.len());

        let number = loads.enumerate().min_by_key(|&(_, load)| load).map_or(0, |(number, _)| number);
        let thread = &self.threads[number];
        let accepted = Accepted {
            address,
            admission: Admission::new(&self.proxy.budget),
            worker: thread.worker.clone(),
            shutdown: self.shutdown.clone(),
            errors: self.errors.clone(),
            permit: thread.connections.token(),
        };
        if number == 0 {
            tokio::spawn(accepted.serve(stream));
        } else if let Ok(unregistered) = stream.into_std() {
            thread.runtime.spawn(async move {
                match TcpStream::from_std(unregistered) {
                    Ok(stream) => accepted.serve(stream).await,
                    Err(_) => accepted.errors.count("accept"),
                }
            });
        }
    }
}

impl Thread {
    fn spawn(number: usize, proxy: &Arc<Proxy>) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let thread = std::thread::Builder::new().name(format!("worker-{number}"));
        thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(Self {
            runtime: handle,
            worker: Arc::new(Worker::new(proxy.clone())),
            connections: TaskTracker::new(),
        })
    }
}
