//! Locking that a panic elsewhere cannot break.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes the lock even if it is poisoned: one panic must not fail every later request.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
