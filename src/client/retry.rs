//! When to try again, and how long to wait first.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::settings::Settings;
use crate::error::{Error, ErrorKind, Result};
use crate::report::note;

const THROTTLED_TRIES_FACTOR: u32 = 4;
const LONGEST_DELAY_FACTOR: u32 = 100;

/// The retry budget of one logical call.
pub(crate) struct Retry {
    delays: ExponentialBackoff,
    max_retries: u32,
    failures: u32,
    refusals: u32,
    trace_id: uuid::Uuid,
    in_doubt: bool,
}

impl Retry {
    pub fn new(settings: &Settings) -> Self {
        Self {
            delays: doubling(
                settings.retry_delay,
                settings.retry_delay * LONGEST_DELAY_FACTOR,
            ),
            max_retries: settings.max_retries,
            failures: 0,
            refusals: 0,
            trace_id: uuid::Uuid::new_v4(),
            in_doubt: false,
        }
    }

    /// The number of the next try, from 0.
    pub fn attempt(&self) -> u32 {
        self.failures + self.refusals
    }

    pub fn trace_id(&self) -> uuid::Uuid {
        self.trace_id
    }

    /// Whether any failed try may have taken effect.
    pub fn in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// Waits until the next try is due, or gives `error` back if there is to be none.
    pub async fn pause(&mut self, error: Error) -> Result<()> {
        self.in_doubt |= !error.had_no_effect();
        if !error.is_transient() {
            return Err(error);
        }
        let (used, allowed) = match error.kind() {
            ErrorKind::Throttled => (
                &mut self.refusals,
                self.max_retries * THROTTLED_TRIES_FACTOR,
            ),
            _ => (&mut self.failures, self.max_retries),
        };
        if *used >= allowed {
            let tries = self.attempt() + 1;
            return Err(error
                .during(format_args!("gave up after {tries} tries"))
                .give_up());
        }
        *used += 1;
        let delay = self.delays.next().unwrap_or_default();
        note!("retry {} in {delay:.0?} after: {error}", self.attempt());
        tokio::time::sleep(delay).await;
        Ok(())
    }
}

/// The pauses between looks at something that is not ready yet.
pub(crate) struct Polling {
    delays: ExponentialBackoff,
    started: Instant,
    limit: Duration,
}

impl Polling {
    pub fn new(limit: Duration) -> Self {
        Self {
            delays: doubling(Duration::from_millis(10), Duration::from_secs(1)),
            started: Instant::now(),
            limit,
        }
    }

    /// Waits for the next look, or fails once the time is up.
    pub async fn pause(&mut self, awaited: impl std::fmt::Display) -> Result<()> {
        let Some(left) = self.limit.checked_sub(self.started.elapsed()) else {
            let message = format!(
                "waited {:.0?} for {awaited}; raise session_timeout to wait longer",
                self.limit
            );
            return Err(Error::new(ErrorKind::Service, message));
        };
        tokio::time::sleep(self.delays.next().unwrap_or_default().min(left)).await;
        Ok(())
    }
}

fn doubling(first: Duration, longest: Duration) -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(longest)
        .with_jitter()
        .without_max_times()
        .build()
}
