//! Keeps compiled policies, so that each is checked and compiled once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::collision;
use super::definition::Definition;
use super::name::Site;
use super::written::WrittenPolicy;
use crate::description::{Description, Flaw};

/// A thread that has built more different policies than this forgets them, and starts again.
const MOST_KEPT: usize = 1024;

thread_local! {
    static BUILT: RefCell<BTreeMap<Description, Arc<Definition>>> = const { RefCell::new(BTreeMap::new()) };
}

/// Checks and compiles a description that has a name, unless this thread has done so before.
pub(super) fn compile(description: &Description) -> Result<Arc<Definition>, Flaw> {
    if let Ok(Some(known)) = BUILT.try_with(|built| built.borrow().get(description).cloned()) {
        return Ok(known);
    }
    description.check()?;
    let name = description.name.as_deref().unwrap_or_default();
    let definition = Arc::new(Definition::new(name, description.clone()));
    _ = BUILT.try_with(|built| {
        let mut built = built.borrow_mut();
        if built.len() >= MOST_KEPT {
            built.clear();
        }
        built.insert(description.clone(), Arc::clone(&definition));
    });
    Ok(definition)
}

/// A description that a macro has checked and written into a `static`. It is compiled on first use.
#[doc(hidden)]
#[derive(Debug)]
pub struct StaticDefinition {
    site: Site,
    written: &'static WrittenPolicy,
    first: OnceLock<Compiled>,
}

/// A list with one definition for each `Self`, since types that share a method share its `static`.
#[derive(Debug)]
struct Compiled {
    owner: &'static str,
    definition: Arc<Definition>,
    next: Box<OnceLock<Compiled>>,
}

impl StaticDefinition {
    #[must_use]
    pub const fn new(site: Site, written: &'static WrittenPolicy) -> Self {
        Self { site, written, first: OnceLock::new() }
    }

    /// Returns the definition for `owner`, the `type_name` that a default name is made from.
    #[inline]
    pub fn get(&self, owner: &'static str) -> &Arc<Definition> {
        let mut cell = &self.first;
        loop {
            let compiled = cell.get_or_init(|| self.compile(owner));
            if std::ptr::eq(compiled.owner, owner) || compiled.owner == owner {
                return &compiled.definition;
            }
            cell = &compiled.next;
        }
    }

    #[cold]
    fn compile(&self, owner: &'static str) -> Compiled {
        let description = self.written.describe();
        let name = description.name.clone().unwrap_or_else(|| {
            let name = self.site.resolve(owner);
            collision::report(&name, &self.site, owner);
            name
        });
        let definition = Arc::new(Definition::new(&name, description));
        Compiled { owner, definition, next: Box::default() }
    }
}
