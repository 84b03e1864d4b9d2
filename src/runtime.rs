//! The threads on which I/O and decoding run, and the way to wait for them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::error::{Error, Result};

struct Threads {
    io: tokio::runtime::Runtime,
    /// Apart from Polars' pool, whose threads may all be waiting for us.
    cpu: rayon::ThreadPool,
    clean_ups: TaskTracker,
    process: u32,
}

fn threads() -> Result<&'static Threads> {
    static THREADS: OnceLock<Result<Threads>> = OnceLock::new();
    let started = THREADS.get_or_init(|| {
        Ok(Threads {
            io: tokio::runtime::Builder::new_multi_thread()
                .worker_threads(cores().div_ceil(4).clamp(2, 8))
                .thread_name("maxstorage-io")
                .enable_all()
                .build()
                .map_err(Error::local)?,
            cpu: rayon::ThreadPoolBuilder::new()
                .num_threads(cores())
                .thread_name(|index| format!("maxstorage-cpu-{index}"))
                .build()
                .map_err(Error::local)?,
            clean_ups: TaskTracker::new(),
            process: std::process::id(),
        })
    });
    match started {
        Ok(threads) if threads.process == std::process::id() => Ok(threads),
        Ok(_) => Err(Error::unsupported(
            "this process was forked from one that had used polars-maxstorage, and threads do not \
             survive a fork. Start worker processes with the \"spawn\" method",
        )),
        Err(error) => Err(error.clone()),
    }
}

/// Fails in a forked child, before it can wait for a lock or thread of its parent.
pub(crate) fn ensure_usable() -> Result<()> {
    threads().map(drop)
}

pub(crate) fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(2, usize::from))
}

/// An operation that has not run yet: `.await` it on any executor, or [`wait`](Self::wait) for it.
///
/// ```no_run
/// # use polars_maxstorage::Client;
/// # async fn both() -> polars_maxstorage::Result<()> {
/// let table = Client::from_env()?.table("dw.orders")?;
/// let blocking = table.count_rows().wait()?;
/// let asynchronous = table.count_rows().await?;
/// # Ok(()) }
/// ```
#[must_use = "a call does nothing until it is awaited or waited for"]
pub struct Call<'a, T>(BoxFuture<'a, Result<T>>);

impl<'a, T> Call<'a, T> {
    /// Wraps any future, so that it can be waited for and runs against this crate's I/O threads.
    pub fn new(future: impl Future<Output = Result<T>> + Send + 'a) -> Self {
        // A blocking wait inside someone's task must not be paused by that task's time slice.
        Self(Box::pin(tokio::task::unconstrained(future)))
    }

    /// Blocks this thread until the operation ends.
    pub fn wait(self) -> Result<T> {
        // Unlike that of `futures`, this one may run inside another executor.
        pollster::block_on(self)
    }

    /// Blocks this thread for at most `limit`. `None` means that the call can be waited for again.
    pub fn wait_for(&mut self, limit: Duration) -> Result<Option<T>> {
        Call::new(async { tokio::time::timeout(limit, self).await.ok().transpose() }).wait()
    }
}

impl<T> Future for Call<'_, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        // Sockets and timers then belong to our runtime, whoever polls.
        let _entered = threads()?.io.enter();
        self.0.as_mut().poll(context)
    }
}

/// Starts `future` now, and stops it if the returned future is dropped.
pub(crate) fn spawn<T: Send + 'static>(
    future: impl Future<Output = Result<T>> + Send + 'static,
) -> BoxFuture<'static, Result<T>> {
    let task = threads().map(|threads| AbortOnDropHandle::new(threads.io.spawn(future)));
    Box::pin(async move { task?.await.map_err(Error::local)? })
}

/// Runs clean-up that its caller does not wait for.
pub(crate) fn spawn_clean_up(future: impl Future<Output = ()> + Send + 'static) {
    if let Ok(threads) = threads() {
        threads.io.spawn(threads.clean_ups.track_future(future));
    }
}

/// Runs `work`, which is told if this future is dropped, and may then go on to tidy up.
pub(crate) async fn with_clean_up<T: Send + 'static, F>(
    work: impl FnOnce(CancellationToken) -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>> + Send + 'static,
{
    let stop = CancellationToken::new();
    let _stop_on_drop = stop.clone().drop_guard();
    let (sender, outcome) = tokio::sync::oneshot::channel();
    let work = work(stop);
    spawn_clean_up(async move { drop(sender.send(work.await)) });
    outcome.await.map_err(Error::local)?
}

/// Waits, for at most `limit`, until dropped operations have told the service so.
///
/// Dropping a write aborts its session, and dropping a running statement cancels it, both in the
/// background. Call this before the process exits, so that those requests go out.
///
/// ```
/// polars_maxstorage::finish_clean_up(std::time::Duration::from_secs(1));
/// ```
pub fn finish_clean_up(limit: Duration) {
    if let Ok(threads) = threads() {
        threads.clean_ups.close();
        let mut idle = Call::new(threads.clean_ups.wait().map(Ok));
        drop(idle.wait_for(limit));
    }
}

/// Runs `work` on the CPU pool, unless the caller has lost interest by then.
pub(crate) async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    threads()?.cpu.spawn_fifo(move || {
        if !sender.is_closed()
            && let Ok(result) = catch_unwind(AssertUnwindSafe(work))
        {
            drop(sender.send(result));
        }
    });
    let panicked = |_| Error::local("a worker thread panicked; please report this as a bug");
    receiver.await.map_err(panicked)?
}

/// Locks a mutex whose contents stay valid even if a holder panicked.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
