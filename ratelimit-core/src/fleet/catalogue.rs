//! The policies that this process has used.

use std::collections::BTreeMap;

use super::published::Published;
use crate::policy::Call;
use crate::store::redis::lists::Line;

/// Beyond this many, policies are left out, as when each tenant's has a name of its own.
const MAX_POLICIES: usize = 1024;

/// Policies with one name and the same limits have one id, in every process.
#[derive(Default)]
pub(super) struct Catalogue {
    policies: BTreeMap<u64, Published>,
    /// How often it has changed.
    pub(super) edition: u64,
    is_full: bool,
}

impl Catalogue {
    /// Returns whether the call has told it anything new.
    pub(super) fn note(&mut self, call: &Call<'_>) -> bool {
        let limits = call.definition.limits.iter();
        let id = limits.fold(0, |id: u64, limit| id.rotate_left(1) ^ limit.digest);
        let has_room = self.policies.len() < MAX_POLICIES;
        let is_new = match self.policies.get_mut(&id) {
            Some(known) => known.merge(call),
            None if has_room => self.policies.insert(id, Published::of(call)).is_none(),
            None => {
                if !std::mem::replace(&mut self.is_full, true) {
                    crate::log::warning!(
                        "this process has used over {MAX_POLICIES} policies, so `ratelimit` will not \
                         know the rest: give policies fixed names, and put what varies in a field"
                    );
                }
                false
            }
        };
        self.edition += u64::from(is_new);
        is_new
    }

    pub(super) fn lines(&self, flag: Option<&str>) -> Vec<Line> {
        self.policies.iter().map(|(id, policy)| policy.line(*id, flag)).collect()
    }
}
