//! Reports two functions that have one default name, and so share counters by accident.
//!
//! Neither is renamed, because a new name would reset its counters.

use std::collections::BTreeMap;
use std::fmt;

use parking_lot::Mutex;

use super::name::{Site, type_path};

/// The functions that have been called, by their default name.
static FUNCTIONS: Mutex<BTreeMap<String, Vec<Function>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
struct Function {
    /// The address of its `static`. Functions that one macro call writes have the same line.
    address: usize,
    /// The path of `Self` without generics, since a trait's default method has one `static` for all.
    self_type: Option<&'static str>,
    place: &'static str,
}

/// Notes that a function goes by the name `resolved`, and logs an error if another one does.
pub(super) fn report(resolved: &str, site: &Site, owner: &'static str) {
    let (self_type, place) = match *site {
        Site::Elsewhere => return,
        Site::Method(_, _, place) => (Some(type_path(owner)), place),
        Site::Function(_, _, place) => (None, place),
    };
    let function = Function { address: std::ptr::from_ref(site).addr(), self_type, place };
    let first = {
        let mut functions = FUNCTIONS.lock();
        let known = functions.entry(resolved.into()).or_default();
        if known.iter().any(|old| (old.address, old.self_type) == (function.address, self_type)) {
            return;
        }
        let first = known.first().copied();
        known.push(function);
        first
    };
    if let Some(first) = first {
        crate::log::error!(
            policy = resolved,
            "the functions at {first} and {function} have the same default policy name, so limits \
             with the same id share one budget: give each a `name`, the same one if they should share"
        );
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.place)?;
        self.self_type.map_or(Ok(()), |self_type| write!(f, " (on `{self_type}`)"))
    }
}
