//! One thread for the periodic work of every limiter in the process, so that none needs a runtime.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_millis(250);

pub(crate) trait Chore: Send + Sync + 'static {
    /// Called four times a second.
    fn run(&self);
}

struct Roster {
    chores: Vec<Weak<dyn Chore>>,
    has_thread: bool,
}

static ROSTER: Mutex<Roster> = Mutex::new(Roster { chores: Vec::new(), has_thread: false });

/// Runs `chore` for as long as something else keeps it alive.
pub(crate) fn schedule(chore: &Arc<impl Chore>) {
    let mut roster = ROSTER.lock();
    roster.chores.push(Arc::downgrade(chore) as Weak<dyn Chore>);
    if !roster.has_thread {
        match thread::Builder::new().name("ratelimit-chores".into()).spawn(work) {
            Ok(_) => roster.has_thread = true,
            Err(error) => {
                tracing::error!(%error, "cannot start the rate limiter's housekeeping thread");
            }
        }
    }
}

fn work() {
    loop {
        thread::sleep(PERIOD);
        let mut roster = ROSTER.lock();
        roster.chores.retain(|chore| chore.strong_count() > 0);
        if roster.chores.is_empty() {
            roster.has_thread = false;
            return;
        }
        let chores = roster.chores.clone();
        drop(roster);
        chores.iter().filter_map(Weak::upgrade).for_each(|chore| chore.run());
    }
}
