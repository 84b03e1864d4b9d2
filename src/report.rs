//! What a user can watch: log lines, counters and the progress line.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::runtime::lock;

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const BAR_WIDTH: usize = 24;

/// Logs a decision to `tracing`, and to standard error under `POLARS_VERBOSE=1`.
macro_rules! note {
    ($($format:tt)*) => { $crate::report::log(format_args!($($format)*)) };
}
pub(crate) use note;

pub(crate) fn log(message: std::fmt::Arguments<'_>) {
    tracing::debug!(target: "polars_maxstorage", "{message}");
    if std::env::var_os("POLARS_VERBOSE").is_some_and(|value| value == "1") {
        eprintln!("[maxstorage] {message}");
    }
}

/// The running totals of one scan or write.
#[derive(Debug)]
pub struct Progress {
    label: String,
    started: Instant,
    drawn: Mutex<Instant>,
    rows: AtomicU64,
    expected_rows: AtomicU64,
    bytes: AtomicU64,
}

impl Progress {
    /// Totals of zero, for a line that begins with `label`.
    pub fn new(label: impl ToString) -> Self {
        Self {
            label: label.to_string(),
            started: Instant::now(),
            drawn: Mutex::new(Instant::now()),
            rows: AtomicU64::new(0),
            expected_rows: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
        }
    }

    /// Rows delivered by a scan, or accepted by the service in a write.
    pub fn rows(&self) -> u64 {
        self.rows.load(Relaxed)
    }

    /// Bytes of table data on the wire, after compression.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// States how many rows there will be, which gives the progress line its bar, and lets a write
    /// end sooner.
    pub fn expect_rows(&self, rows: u64) {
        self.expected_rows.store(rows, Relaxed);
    }

    pub(crate) fn expected_rows(&self) -> Option<u64> {
        Some(self.expected_rows.load(Relaxed)).filter(|rows| *rows > 0)
    }

    /// Counts more rows and bytes.
    pub fn add(&self, rows: usize, bytes: usize) {
        self.rows.fetch_add(rows as u64, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    /// The text that redraws the progress line, if a redraw is due or the work is `finished`.
    pub fn redraw(&self, finished: bool) -> Option<String> {
        let mut drawn = lock(&self.drawn);
        if !finished && drawn.elapsed() < REDRAW_INTERVAL {
            return None;
        }
        *drawn = Instant::now();
        let rows = self.rows();
        let share = match self.expected_rows() {
            None => finished.then_some(1.0),
            Some(expected) => Some((rows as f64 / expected as f64).min(1.0)),
        };
        let seconds = self.started.elapsed().as_secs_f64().max(1e-3);
        let bar = match share {
            Some(share) => "#".repeat((share * BAR_WIDTH as f64) as usize),
            None => " ".repeat((seconds * 5.0) as usize % (BAR_WIDTH - 2)) + "<=>",
        };
        Some(format!(
            "\r{} [{bar:<BAR_WIDTH$}] {rows} rows, {:.0} rows/s, {:.1} MB/s  {}",
            self.label,
            rows as f64 / seconds,
            self.bytes() as f64 / 1e6 / seconds,
            if finished { "\n" } else { "" },
        ))
    }
}
