//! Keeps the last good contents of a file.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use ratelimit_core::admin::WatchedFile;

const LOOK_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Reloading<T> {
    current: ArcSwap<T>,
    is_stale: AtomicBool,
}

/// What is wrong with a file, and on which line if it is on one.
pub(crate) struct Flaw {
    pub(super) line: Option<usize>,
    pub(super) problem: String,
}

impl<T: Send + Sync + 'static> Reloading<T> {
    /// Reads the file now, and again whenever it changes. `read` is given its text, and what it last made of it.
    pub(crate) fn start(
        name: &'static str,
        path: &Path,
        read: impl Fn(&str, Option<&T>) -> Result<T, Flaw> + Send + 'static,
    ) -> Result<Arc<Self>, String> {
        let ((mut file, text), path) = (WatchedFile::start(path), path.display().to_string());
        let read = move |text: Result<String, String>, old: Option<&T>| {
            let text = text.map_err(|problem| Flaw { line: None, problem });
            text.and_then(|text| read(text.trim_start_matches('\u{feff}'), old))
                .map_err(|flaw| flaw.describe(&path))
        };
        let reloading = Arc::new(Self {
            current: ArcSwap::from_pointee(read(text, None)?),
            is_stale: false.into(),
        });
        let (shared, gauge) = (
            Arc::clone(&reloading),
            metrics::gauge!("ratelimit_server_file_stale", "file" => name),
        );
        let watch = move || loop {
            std::thread::sleep(LOOK_EVERY);
            let Some(text) = file.look() else { continue };
            let stored =
                read(text, Some(&shared.get())).map(|new| shared.current.store(Arc::new(new)));
            shared.is_stale.store(stored.is_err(), Relaxed);
            gauge.set(u8::from(stored.is_err()));
            match stored {
                Ok(()) => tracing::info!("reloaded the {name}"),
                Err(problem) => tracing::error!("the last good {name} stay in use: {problem}"),
            }
        };
        let thread: std::io::Result<std::thread::JoinHandle<()>> =
            std::thread::Builder::new().name(name.into()).spawn(watch);
        thread.map(|_| reloading).map_err(|error| format!("cannot watch the {name}: {error}"))
    }

    pub(crate) fn get(&self) -> Guard<Arc<T>> {
        self.current.load()
    }

    /// Returns whether the file's latest contents were refused.
    pub(crate) fn is_stale(&self) -> bool {
        self.is_stale.load(Relaxed)
    }
}

impl Flaw {
    fn describe(self, path: &str) -> String {
        let line = self.line.map(|line| format!(", line {line}")).unwrap_or_default();
        // The problem can quote the file.
        format!("{path}{line}: {}", self.problem.trim_end().replace(char::is_control, " "))
    }
}
