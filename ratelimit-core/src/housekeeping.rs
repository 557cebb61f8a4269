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

struct Schedule {
    chores: Vec<Weak<dyn Chore>>,
    has_thread: bool,
}

static SCHEDULE: Mutex<Schedule> = Mutex::new(Schedule { chores: Vec::new(), has_thread: false });

/// Runs `chore` for as long as something else keeps it alive.
pub(crate) fn schedule(chore: &Arc<impl Chore>) {
    let mut schedule = SCHEDULE.lock();
    schedule.chores.push(Arc::downgrade(chore) as Weak<dyn Chore>);
    if !schedule.has_thread {
        match thread::Builder::new().name("ratelimit-chores".into()).spawn(work) {
            Ok(_) => schedule.has_thread = true,
            Err(error) => {
                crate::log::error!(
                    error = tracing::field::display(&error),
                    "cannot start the rate limiter's housekeeping thread"
                );
            }
        }
    }
}

fn work() {
    loop {
        thread::sleep(PERIOD);
        let mut schedule = SCHEDULE.lock();
        schedule.chores.retain(|chore| chore.strong_count() > 0);
        if schedule.chores.is_empty() {
            schedule.has_thread = false;
            return;
        }
        let chores = schedule.chores.clone();
        drop(schedule);
        chores.iter().filter_map(Weak::upgrade).for_each(|chore| chore.run());
    }
}
