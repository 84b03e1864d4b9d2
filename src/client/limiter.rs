//! Caps on the requests in flight, for one call and for the whole process.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::settings::variable;
use crate::error::Result;
use crate::options::check_range;
use crate::report::note;
use crate::runtime::{cores, lock};

/// What the service grants one tenant.
pub(crate) const TENANT_CONNECTIONS: usize = 1000;
const DEFAULT_PROCESS_CONNECTIONS: usize = 256;
/// Refusals that come this close together answer the same burst, and count once.
const THROTTLE_ECHO: Duration = Duration::from_millis(100);

pub(super) static PROCESS: LazyLock<Arc<Limiter>> = LazyLock::new(|| {
    let stated = variable("POLARS_MAXSTORAGE_MAX_CONNECTIONS").and_then(|text| text.parse().ok());
    let cap: usize = stated.unwrap_or(DEFAULT_PROCESS_CONNECTIONS);
    Limiter::new(cap.clamp(1, TENANT_CONNECTIONS))
});

/// Caps the requests that all scans and sinks of this process have in flight together.
///
/// The default is 256, or `POLARS_MAXSTORAGE_MAX_CONNECTIONS`. Returns the previous cap.
///
/// ```
/// let before = polars_maxstorage::set_process_connections(100)?;
/// polars_maxstorage::set_process_connections(before)?;
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
pub fn set_process_connections(cap: usize) -> Result<usize> {
    check_range(
        "the process's connections",
        Some(cap),
        1..=TENANT_CONNECTIONS,
    )?;
    let mut state = lock(&PROCESS.state);
    PROCESS.set_limit(&mut state, cap);
    Ok(std::mem::replace(&mut state.cap, cap))
}

/// At 10 MB/s each, enough connections to keep this machine's cores busy.
pub(super) fn default_connections() -> usize {
    (cores() * 8).clamp(96, 128)
}

/// A fair semaphore whose size halves under throttling and then creeps back.
pub(super) struct Limiter {
    permits: Semaphore,
    state: Mutex<State>,
}

struct State {
    cap: usize,
    limit: usize,
    /// Permits that are in use and will not be handed out again.
    excess: usize,
    successes: usize,
    lowered: Option<Instant>,
}

pub(super) struct Permit(Arc<Limiter>);

impl Limiter {
    pub fn new(cap: usize) -> Arc<Self> {
        Arc::new(Self {
            permits: Semaphore::new(cap),
            state: Mutex::new(State {
                cap,
                limit: cap,
                excess: 0,
                successes: 0,
                lowered: None,
            }),
        })
    }

    pub fn cap(&self) -> usize {
        lock(&self.state).cap
    }

    pub async fn acquire(self: &Arc<Self>) -> Permit {
        let permit = self.permits.acquire().await;
        permit.expect("the semaphore is never closed").forget();
        Permit(self.clone())
    }

    pub fn throttled(&self) {
        let mut state = lock(&self.state);
        if state.lowered.is_none_or(|at| at.elapsed() > THROTTLE_ECHO) {
            let in_use = state.limit.saturating_sub(self.permits.available_permits());
            self.set_limit(&mut state, (in_use / 2).max(1));
            state.lowered = Some(Instant::now());
            note!("throttled: down to {} connections", state.limit);
        }
    }

    pub fn succeeded(&self) {
        let mut state = lock(&self.state);
        state.successes += 1;
        if state.limit < state.cap && state.successes >= state.limit {
            let raised = state.limit + 1;
            self.set_limit(&mut state, raised);
        }
    }

    fn set_limit(&self, state: &mut State, limit: usize) {
        let existing = state.limit + state.excess;
        self.permits.add_permits(limit.saturating_sub(existing));
        let surplus = existing.saturating_sub(limit);
        state.excess = surplus - self.permits.forget_permits(surplus);
        state.limit = limit;
        state.successes = 0;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        match state.excess {
            0 => self.0.permits.add_permits(1),
            _ => state.excess -= 1,
        }
    }
}
