//! Waiting without the GIL, in steps that are short enough for Ctrl-C.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use polars_maxstorage::{Call, Progress, finish_clean_up};
use pyo3::exceptions::{PyException, PyKeyboardInterrupt};
use pyo3::prelude::*;

use crate::convert::OrRaise;

pub const STEP: Duration = Duration::from_millis(50);
/// With a step and the wait for an abort, this stays under a second.
const CLEAN_UP_PATIENCE: Duration = Duration::from_millis(250);

/// What a wait looks at between its steps.
#[derive(Default)]
pub struct Watch {
    /// For a wait that is not on the main thread, which alone hears signals.
    pub interrupted: AtomicBool,
    pub shown: Option<Arc<Progress>>,
}

impl Watch {
    pub fn showing(progress: &Arc<Progress>, wanted: bool) -> Self {
        Self {
            interrupted: AtomicBool::new(false),
            shown: wanted.then(|| progress.clone()),
        }
    }

    /// Waits for `call`. The caller has released the GIL.
    pub fn wait<T>(&self, mut call: Call<'_, T>) -> PyResult<T> {
        let interruption = loop {
            if let Some(value) = call.wait_for(STEP).or_raise()? {
                self.draw(false)?;
                return Ok(value);
            }
            if self.interrupted.load(Relaxed) {
                return Err(PyKeyboardInterrupt::new_err(()));
            }
            if let Err(error) = self
                .draw(false)
                .and_then(|()| Python::attach(|py| py.check_signals()))
            {
                break error;
            }
        };
        drop(call);
        finish_clean_up(CLEAN_UP_PATIENCE);
        Err(interruption)
    }

    /// Redraws the progress line through `sys.stderr`, which a notebook shows too.
    pub fn draw(&self, finished: bool) -> PyResult<()> {
        let Some(line) = self
            .shown
            .as_ref()
            .and_then(|progress| progress.redraw(finished))
        else {
            return Ok(());
        };
        let show = |py: Python<'_>| {
            let stderr = py.import("sys")?.getattr("stderr")?;
            stderr.call_method1("write", (line,))?;
            stderr.call_method0("flush").map(drop)
        };
        // A closed terminal must not fail the job. Ctrl-C is no `Exception`.
        Python::attach(|py| match show(py) {
            Err(error) if error.is_instance_of::<PyException>(py) => Ok(()),
            outcome => outcome,
        })
    }
}

/// The progress line, for sources and sinks that are written in Python.
#[pyclass(frozen, name = "Progress")]
pub struct ProgressLine(Watch);

#[pymethods]
impl ProgressLine {
    #[new]
    fn new(label: &str) -> Self {
        Self(Watch::showing(&Arc::new(Progress::new(label)), true))
    }

    fn add(&self, rows: usize, bytes: usize) {
        if let Some(progress) = &self.0.shown {
            progress.add(rows, bytes);
        }
    }

    fn draw(&self, finished: bool) -> PyResult<()> {
        self.0.draw(finished)
    }
}

/// Waits for `call` with the GIL released.
pub fn wait<T: Send>(py: Python<'_>, call: Call<'_, T>) -> PyResult<T> {
    py.detach(|| Watch::default().wait(call))
}

/// Call it without the GIL: the holder of the lock may be waiting for that.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
