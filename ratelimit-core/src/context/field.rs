//! The names of fields.

use super::packed::PackedValue;
use super::value::FieldValue;

/// The fields that every context has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Builtin {
    ClientId,
    Ip,
    Namespace,
    Project,
    User,
}

impl Builtin {
    pub(super) const ALL: [Self; 5] =
        [Self::ClientId, Self::Ip, Self::Namespace, Self::Project, Self::User];

    pub(super) const fn name(self) -> &'static str {
        match self {
            Self::ClientId => "client_id",
            Self::Ip => "ip",
            Self::Namespace => "namespace",
            Self::Project => "project",
            Self::User => "user",
        }
    }

    #[inline]
    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|builtin| builtin.name() == name)
    }
}

/// A field that a limit uses, with its name looked up once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    name: Box<str>,
    pub(super) place: Place,
}

/// Where a context keeps a field: in its own place, or among the others under this name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Builtin(Builtin),
    Extra(PackedValue),
}

impl Field {
    pub(crate) fn new(name: &str) -> Self {
        let place = Builtin::named(name)
            .map_or_else(|| Place::Extra(name.to_value().packed), Place::Builtin);
        Self { name: name.into(), place }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn builtin(&self) -> Option<Builtin> {
        match self.place {
            Place::Builtin(builtin) => Some(builtin),
            Place::Extra(_) => None,
        }
    }
}
