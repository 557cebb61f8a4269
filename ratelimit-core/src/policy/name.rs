//! Default policy names: the module path, the `Self` type without generics, and the function.
//!
//! The type comes from `type_name`, whose output differs between compilers. Only the type's last
//! segment is taken from it, because a name that changed would reset its counters.

/// Where a macro was used.
#[doc(hidden)]
#[derive(Debug)]
pub enum Site {
    /// Outside a function, where a policy always has a name.
    Elsewhere,
    /// A module path, a method's name, and its file and line. The owner is the name of `Self`.
    Method(&'static str, &'static str, &'static str),
    /// The same for a function without `self`. The owner is the path of an item inside the function,
    /// since a macro cannot tell whether such a function has a `Self`.
    Function(&'static str, &'static str, &'static str),
}

impl Site {
    pub(super) fn resolve(&self, owner: &str) -> String {
        let (module, self_type, function) = match *self {
            Self::Elsewhere => return String::new(),
            Self::Method(module, function, _) => (module, Some(owner), function),
            Self::Function(module, function, _) => {
                (module, enclosing_type(owner, module), function)
            }
        };
        let parts = [Some(module), self_type.map(last_segment), Some(function)];
        let name = parts.into_iter().flatten().collect::<Vec<_>>().join("::");
        name.replace("r#", "").replace(|c: char| !c.is_alphanumeric() && c != ':', "_")
    }
}

/// The type in a path like `app::Repo<_>::open::{{closure}}::__here`, if there is one.
fn enclosing_type<'a>(path: &'a str, module: &str) -> Option<&'a str> {
    let segments = split(
        path.strip_prefix(module).filter(|rest| rest.starts_with("::")).unwrap_or(path),
        "::",
    );
    let owner = segments.into_iter().rev().filter(|segment| !segment.starts_with('{')).nth(2)?;
    let Some(qualified) = owner.strip_prefix('<').and_then(|owner| owner.strip_suffix('>')) else {
        return owner.starts_with(char::is_uppercase).then_some(owner);
    };
    // `<Type as Trait>`, `<impl Type>` or `<impl Trait for Type>`
    let implementor = split(qualified.trim_start_matches("impl "), " for ").pop()?;
    split(implementor, " as ").first().copied()
}

/// Returns `app::Repo` for `&mut app::Repo<u8>` or `dyn app::Repo + Send`.
pub(super) fn type_path(type_name: &str) -> &str {
    let path = type_name.split(['<', '+']).next().unwrap_or(type_name).trim_end();
    path.rsplit([' ', '&']).next().unwrap_or(path)
}

fn last_segment(type_name: &str) -> &str {
    let path = type_path(type_name);
    path.rsplit(':').next().unwrap_or(path)
}

/// Splits at each `separator` outside angle brackets.
fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let depth = |text: &str| {
        text.matches('<').count() + text.matches("->").count() == text.matches('>').count()
    };
    let mut parts = Vec::new();
    let mut start = 0;
    for (at, _) in text.match_indices(separator).filter(|(at, _)| depth(&text[..*at])) {
        parts.push(&text[start..at]);
        start = at + separator.len();
    }
    parts.push(&text[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::Site;

    #[test]
    fn every_spelling_of_a_path_gives_the_same_name() {
        for path in [
            "app::m::Repo::open::{{closure}}::__here",
            "app::m::Repo<_>::open::{{closure}}::{{closure}}::__here",
            "app::m::Repo<fn() -> a::B>::open::{closure#0}::__here",
            "<app::other::Repo<T> as app::Open<u8>>::open::{{closure}}::__here",
            "app::m::<impl app::other::Repo<a::B>>::open::{{closure}}::__here",
            "app::m::<impl app::Open for app::other::Repo>::open::{{closure}}::__here",
        ] {
            assert_eq!(
                Site::Function("app::m", "open", "").resolve(path),
                "app::m::Repo::open",
                "{path}"
            );
        }
        for type_name in ["app::Repo", "&mut app::Repo<a::B>", "dyn app::Repo + core::marker::Send"]
        {
            assert_eq!(Site::Method("app::m", "open", "").resolve(type_name), "app::m::Repo::open");
        }
    }

    #[test]
    fn a_free_function_has_no_type_in_its_name() {
        for path in [
            "app::M::open::{{closure}}::__here",
            "app::M::outer::{{closure}}::open::{{closure}}::__here",
        ] {
            assert_eq!(Site::Function("app::M", "open", "").resolve(path), "app::M::open");
        }
    }
}
